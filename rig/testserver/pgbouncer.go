package testserver

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
)

type pgBouncer struct {
	postgresOperator
	binary string
}

func (pgBouncer) route(*Member, *peerNetwork) error { return errors.ErrUnsupported }

// command leaves the size of the pool and the startup parameters that are allowed as they come.
// Of the options' Args, it takes those such as "pgbouncer.max_client_conn=20".
func (b pgBouncer) command(m *Member) (*exec.Cmd, error) {
	s := m.server
	config := []string{
		"[databases]",
		fmt.Sprintf("* = host=%s port=%d auth_user=%s", loopback, s.primary().clientPort, superuser),
		"[pgbouncer]",
		"listen_addr = " + loopback,
		fmt.Sprint("listen_port = ", m.clientPort),
		"unix_socket_dir =",
		"pool_mode = transaction",
		"max_client_conn = 2000",
		"server_login_retry = 0.2",
		"log_connections = 0",
		"log_disconnections = 0",
		"auth_file = " + m.file("users"),
	}
	if c := s.credentials; s.options.Secure {
		config = append(config, "auth_type = scram-sha-256", "server_tls_sslmode = require",
			"client_tls_sslmode = require", "client_tls_cert_file = "+c.CertFile, "client_tls_key_file = "+c.KeyFile,
			"client_tls_ca_file = "+c.CAFile) // It checks a certificate that a client offers.
	} else {
		config = append(config, "auth_type = trust")
	}
	for _, arg := range s.options.Args { // PostgreSQL takes a name with a dot for an extension's, and ignores it.
		if setting, ours := strings.CutPrefix(arg, "pgbouncer."); ours {
			config = append(config, setting)
		}
	}
	cmd := exec.Command(b.binary, m.file("pgbouncer.ini"))
	cmd.Dir = m.dir
	return cmd, errors.Join(
		writeLines(m.file("pgbouncer.ini"), config...),
		writeLines(m.file("users"), fmt.Sprintf("%q %q", superuser, PostgresPassword), fmt.Sprintf("%q %q", Account, PostgresPassword)),
		withoutRoot(cmd, s.dir),
	)
}

func (pgBouncer) probe(ctx context.Context, m *Member) (bool, error) {
	return true, m.scan(ctx, Account, "SELECT")
}

// secure has nothing to add to what the server behind has done.
func (pgBouncer) secure(context.Context, *Server) error { return nil }
