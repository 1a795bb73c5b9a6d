package testserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

// PostgresPassword is that of [Account] and of the superuser. Only a secure server checks it.
const PostgresPassword = "open-sesame"

const superuser = "postgres"

type postgres struct {
	postgresOperator
	binary   string
	promoted atomic.Pointer[Member] // nil while the first member is the primary
	routes   map[[2]*Member]string  // where one member finds another; fixed once they run

	clock  sync.Mutex
	offset time.Duration
}

func (p *postgres) command(m *Member) (*exec.Cmd, error) {
	if err := p.configure(m); err != nil {
		return nil, err
	}
	if err := p.provideData(m); err != nil {
		return nil, err
	}
	cmd, err := p.program(m, "postgres", "-D", m.dataDir(), "--config-file="+m.file("postgresql.conf"))
	if err != nil || !m.server.options.FakeClock {
		return cmd, err
	}
	fake, err := p.fakeClock(m.server)
	cmd.Env = append(cmd.Env, fake...)
	return cmd, err
}

func (p *postgres) program(m *Member, name string, args ...string) (*exec.Cmd, error) {
	cmd := exec.Command(filepath.Join(filepath.Dir(p.binary), name), args...)
	cmd.Dir, cmd.Env = m.dir, []string{"HOME=" + m.dir} // where libpq looks for certificates
	return cmd, withoutRoot(cmd, m.server.dir)
}

func (p *postgres) run(m *Member, name string, args ...string) error {
	cmd, err := p.program(m, name, args...)
	if err != nil {
		return err
	}
	cmd.Env = append(CleanEnv(), cmd.Env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", name, err, output)
	}
	return nil
}

// provideData makes a new primary's files, or copies the primary's for a member that is no standby yet.
func (p *postgres) provideData(m *Member) error {
	if primary := p.primary(m.server); m != primary {
		return p.makeStandby(m, primary)
	}
	if exists(filepath.Join(m.dataDir(), "PG_VERSION")) {
		return nil
	}
	if err := writeLines(m.file("password"), PostgresPassword); err != nil {
		return err
	}
	return p.initdb(m, m.dataDir(), "--auth=scram-sha-256")
}

func (p *postgres) initdb(m *Member, dir, auth string) error {
	return p.run(m, "initdb", "--pgdata="+dir, "--username="+superuser, "--pwfile="+m.file("password"),
		auth, "--encoding=UTF8", "--locale=C", "--wal-segsize=1", "--no-sync")
}

func (p *postgres) configure(m *Member) error {
	s := m.server
	config := []string{
		fmt.Sprintf("listen_addresses = '%s'", loopback),
		fmt.Sprint("port = ", m.clientPort),
		"unix_socket_directories = ''",
		fmt.Sprintf("hba_file = '%s'", m.file("hba.conf")),
		"max_connections = 1000",
		"shared_buffers = 32MB",
		"dynamic_shared_memory_type = mmap", // The usual kind would outlive a killed server.
		"jit = off",
		"log_checkpoints = off",
	}
	access := "host %s all 127.0.0.1/32 trust"
	if c := s.credentials; s.options.Secure {
		access = "hostssl %s all 127.0.0.1/32 scram-sha-256"
		config = append(config, "ssl = on", fmt.Sprintf("ssl_cert_file = '%s'", c.CertFile), fmt.Sprintf("ssl_key_file = '%s'", c.KeyFile))
	}
	if s.options.Cluster {
		config = append(config, p.replication(m)...)
	}
	return errors.Join(
		writeLines(m.file("postgresql.conf"), append(config, s.options.Args...)...),
		writeLines(m.file("hba.conf"), fmt.Sprintf(access, "all"), fmt.Sprintf(access, "replication")),
	)
}

// probe asks of a standby that it streams, if it has a primary to stream from.
func (p *postgres) probe(ctx context.Context, m *Member) (leads bool, err error) {
	var streams bool
	err = m.withSQL(ctx, superuser, func(conn *pgx.Conn) error {
		const query = "SELECT NOT pg_is_in_recovery(), EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming')"
		return conn.QueryRow(ctx, query).Scan(&leads, &streams)
	})
	if err == nil && !leads && !streams && p.primary(m.server).connected() {
		err = errors.New("the standby does not stream")
	}
	return leads, err
}

// secure makes an ordinary role that may create a schema in a database which it does not own.
func (*postgres) secure(ctx context.Context, s *Server) error {
	for _, statement := range []string{
		fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", Account, PostgresPassword),
		"CREATE DATABASE " + Account,
		// The rig's own SQL must work whatever defaults a test gives the server.
		"ALTER ROLE " + superuser + " SET bytea_output = hex",
		"ALTER ROLE " + superuser + " SET default_transaction_isolation = 'read committed'",
		fmt.Sprintf("GRANT CREATE ON DATABASE %s TO %[1]s", Account),
	} {
		if err := s.SQL(ctx, superuser, statement); err != nil {
			return err
		}
	}
	return nil
}

func (m *Member) file(name string) string { return filepath.Join(m.dir, name) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func writeLines(path string, lines ...string) error {
	return os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600)
}
