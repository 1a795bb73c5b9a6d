package postgres

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A vault is a scene whose server demands a certificate, and a directory with a client's secrets.
type vault struct {
	scene
	dir, method string
	password    *atomic.Pointer[string] // that the client has
}

// secrets are what a client needs to get in.
type secrets struct {
	password  string
	client    testserver.ClientCertificate
	authority []byte // of the server
}

const byPasswordAndCertificate = "scram-sha-256 clientcert=verify-full"

func newVault(t *testing.T, method string) vault {
	v := vault{newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{Secure: true})), t.TempDir(), method, new(atomic.Pointer[string])}
	first := v.newSecrets()
	v.demand(first)
	v.store(first)
	return v
}

func (v vault) newSecrets() secrets {
	client, err := testserver.NewClientCertificate()
	v.Must(err)
	v.Must(v.Server.Reissue())
	authority, err := os.ReadFile(v.Server.Credentials().CAFile)
	v.Must(err)
	return secrets{rand.Text(), client, authority}
}

// demand makes the server take these secrets, and no others.
func (v vault) demand(s secrets) {
	v.Must(v.Server.ReloadPostgres())
	v.Must(v.Server.DemandCertificate(v.Ctx, s.client, v.method))
	v.sql(fmt.Sprintf("ALTER ROLE coord PASSWORD '%s'", s.password))
}

// store gives the client the secrets, in every form.
func (v vault) store(s secrets) {
	block, _ := pem.Decode(s.client.Key)
	locked, err := x509.EncryptPEMBlock(rand.Reader, block.Type, block.Bytes, []byte("phrase"), x509.PEMCipherAES256) //nolint:staticcheck // It is the only kind that pgx reads.
	v.Must(err)
	service := fmt.Sprintf("[shop]\npassword=%s\nsslmode=verify-full\n%s\n", s.password, strings.ReplaceAll(v.expand(sslFiles), "&", "\n"))
	v.Must(os.MkdirAll(v.file(".postgresql"), 0o700))
	for name, content := range map[string][]byte{
		"password": []byte(s.password + "\n"), ".pgpass": []byte("*:*:*:coord:" + s.password + "\n"), "services": []byte(service),
		".postgresql/root.crt": s.authority, ".postgresql/postgresql.crt": s.client.Cert, ".postgresql/postgresql.key": s.client.Key,
		"locked.key": pem.EncodeToMemory(locked),
	} {
		v.Must(os.WriteFile(v.file(name), content, 0o600))
	}
	v.password.Store(&s.password)
}

const (
	sslPair  = "sslcert=~/.postgresql/postgresql.crt&sslkey=~/.postgresql/postgresql.key"
	sslFiles = sslPair + "&sslrootcert=~/.postgresql/root.crt"
	tlsFiles = "tls_cert_file=~/.postgresql/postgresql.crt&tls_key_file=~/.postgresql/postgresql.key&tls_ca_file=~/.postgresql/root.crt"
)

func (v vault) file(name string) string     { return filepath.Join(v.dir, name) }
func (v vault) expand(params string) string { return strings.ReplaceAll(params, "~", v.dir) }

func (v vault) url(hosts, params string) string {
	return "postgres://coord@" + hosts + "/coord" + v.Namespace + "?" + v.expand(params)
}

func (v vault) open(params string, opts ...coord.Option) coord.Session {
	v.Helper()
	return v.OpenURL(v.url(v.Server.Addr(), params), opts...)
}

func (v vault) secret() coord.Option {
	return coord.WithSecret(func(_ context.Context, host string) (string, error) {
		if host != v.Server.Addr() {
			return "", fmt.Errorf("no password for %s", host)
		}
		return *v.password.Load(), nil
	})
}

// endConnections returns once the role's connections have gone.
func (s scene) endConnections(where string) {
	s.Helper()
	s.sql("SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE usename = 'coord' AND " + where)
}

// queue makes a session wait for a lock that is held. The result is that of its wait.
func (s scene) queue(session coord.Session, path string) <-chan error {
	s.Helper()
	result := make(chan error, 1)
	s.Go(func() { result <- fixture.ErrOf(session.Mutex(path).Lock(s.Ctx)) })
	s.Eventually("a waiter at "+path, func() bool {
		return s.count(fmt.Sprintf("SELECT count(*) FROM coord.entries WHERE path = '%s%s'", s.Namespace, path)) == 2
	})
	return result
}

func TestAClientCertificateIsSent(t *testing.T) {
	t.Parallel()
	v := newVault(t, "cert")
	down := fixture.Proxy(t, v.Server.Addr())
	down.Refuse()
	_, port, _ := net.SplitHostPort(v.Server.Addr())
	for _, hosts := range []string{v.Server.Addr(), down.Addr() + ",localhost:" + port} {
		for _, params := range []string{
			sslPair, "sslmode=allow&" + sslPair, "sslmode=require&sslcertmode=require&" + sslPair,
			"sslmode=verify-ca&" + sslFiles, "sslmode=verify-full&" + sslFiles,
			"sslcert=~/.postgresql/postgresql.crt&sslkey=~/locked.key&sslpassword=phrase",
			"service=shop&servicefile=~/services",
		} {
			v.Must(v.OpenURL(v.url(hosts, params)).Close())
			config, err := pgx.ParseConfig(strings.Replace(v.url(hosts, params), v.Namespace+"?", "?", 1))
			v.Must(err)
			v.Must(v.OpenDriver(postgres.FromConfig(config)).Close())
		}
		v.Must(v.OpenURL(v.url(hosts, tlsFiles)).Close())
	}

	v.wantRefusal(v.url(v.Server.Addr(), "sslmode=require"), coord.ErrDenied, "certificate")
	v.wantRefusal(v.url(v.Server.Addr(), "sslmode=require&sslcertmode=disable&"+sslPair), coord.ErrDenied, "certificate")
	v.store(v.newSecrets()) // of another authority
	v.wantRefusal(v.url(v.Server.Addr(), "sslmode=verify-ca&"+sslFiles), coord.ErrDenied, "unknown authority")
}

func TestSecretsComeFromTheEnvironment(t *testing.T) {
	v := newVault(t, byPasswordAndCertificate)
	t.Run("variables", func(t *testing.T) {
		v := v
		v.scene = newScene(t, v.Server)
		t.Setenv("PGSSLCERT", v.file(".postgresql/postgresql.crt"))
		t.Setenv("PGSSLKEY", v.file(".postgresql/postgresql.key"))
		t.Setenv("PGPASSWORD", *v.password.Load())
		hold := v.Lock(v.open(""), "/job")

		t.Setenv("PGPASSWORD", "for another program")
		v.open("", v.secret())
		v.open("password_file=~/password", coord.WithSecret(func(context.Context, string) (string, error) { return "wrong", nil }))
		v.endConnections("true")
		v.Must(hold.Release())
	})

	t.Run("FromConfig has its own", func(t *testing.T) {
		v := v
		v.scene = newScene(t, v.Server)
		config, err := pgx.ParseConfig("postgres://coord@" + v.Server.Addr() + "/coord?" + v.expand(sslPair))
		v.Must(err)
		other, err := testserver.NewClientCertificate()
		v.Must(err)
		v.Must(os.WriteFile(v.file("other.pem"), append(other.Cert, other.Key...), 0o600))
		t.Setenv("PGSSLCERT", v.file("other.pem"))
		t.Setenv("PGSSLKEY", v.file("other.pem"))
		v.OpenDriver(postgres.FromConfig(config), v.secret())
	})

	t.Setenv("HOME", v.dir)
	session := v.open("sslmode=require", steady)
	hold := v.Lock(session, "/job")
	next := v.newSecrets()
	v.demand(next)
	v.store(next)
	v.endConnections("true")
	v.Outlast(hold, time.Second)

	// Without root.crt, this mode would trust any server.
	v.Must(os.Remove(v.file(".postgresql/root.crt")))
	v.Must(v.Server.Reissue())
	v.Must(v.Server.ReloadPostgres())
	v.endConnections("true")
	v.awaitDenial(session)
}

func (s scene) awaitDenial(sessions ...coord.Session) {
	s.Helper()
	for _, session := range sessions {
		s.Eventually("a denial", func() bool {
			ctx, cancel := context.WithTimeout(s.Ctx, 50*time.Millisecond)
			defer cancel()
			return errors.Is(fixture.ErrOf(session.Nodes().Get(ctx, "/")), coord.ErrDenied)
		})
	}
}

// steady is the timeout of a session that is renewed often, and outlasts a short outage on a busy machine.
var steady = coord.WithSessionTimeout(10 * time.Second)

func TestSessionsOutliveARotation(t *testing.T) {
	t.Parallel()
	v := newVault(t, byPasswordAndCertificate)
	config, err := pgx.ParseConfig("postgres://coord:stale@" + v.Server.Addr() + "/coord?" + v.expand(sslPair))
	v.Must(err)
	long := coord.WithSessionTimeout(20 * time.Second)
	v.Options = []coord.Option{long}
	sessions := []coord.Session{
		v.open("password_file=~/password&" + tlsFiles),
		v.open("passfile=~/.pgpass&sslmode=verify-ca&" + sslFiles),
		v.open("service=shop&servicefile=~/services"),
		v.open("sslmode=verify-full&sslrootcert=~/.postgresql/root.crt&sslcert=~/.postgresql/postgresql.crt&sslkey=~/locked.key&sslpassword=phrase", v.secret()),
		v.OpenDriver(postgres.FromConfig(config), v.secret()),
	}
	var holds []coord.Hold
	var waits []<-chan error
	for i, session := range sessions {
		holds = append(holds, v.Lock(session, fmt.Sprint("/job", i)))
		waits = append(waits, v.queue(sessions[(i+1)%len(sessions)], fmt.Sprint("/job", i)))
	}
	awaitRenewals := func(sessions ...coord.Session) {
		for i, session := range sessions {
			v.Eventually("a new connection", func() bool { return fixture.ErrOf(session.Nodes().Get(v.Ctx, "/")) == nil })
			v.Must(holds[i].Err())
		}
	}

	next := v.newSecrets() // The server is first.
	v.demand(next)
	v.endConnections("true")
	v.awaitDenial(sessions...)
	v.store(next)
	awaitRenewals(sessions...)

	admin, err := pgx.Connect(v.Ctx, v.Server.AdminURL("coord"))
	v.Must(err)
	defer admin.Close(v.Ctx)
	next = v.newSecrets() // The files are first.
	v.store(next)
	v.Must(fixture.ErrOf(admin.Exec(v.Ctx, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'coord'")))
	v.awaitDenial(sessions...)
	v.demand(next)
	awaitRenewals(sessions...)

	// FromConfig leaves the certificate to pgx, which keeps no copy.
	v.Must(os.WriteFile(v.file(".postgresql/postgresql.crt"), next.client.Cert[:100], 0o600))
	for _, name := range []string{"password", ".pgpass", ".postgresql/root.crt", "locked.key"} {
		v.Must(os.Remove(v.file(name)))
	}
	v.endConnections("true")
	awaitRenewals(sessions[:4]...)
	v.store(next)
	awaitRenewals(sessions...)

	for _, hold := range holds {
		v.Must(hold.Err())
		v.Must(hold.Release())
	}
	for _, wait := range waits {
		v.Must(fixture.Receive(v.Fixture, wait, "the waiter's turn"))
	}
}
