package postgres

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestManySessionsMakeTheSchemaAtOnce(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]string{
		"no schema":       "SELECT",
		"an empty schema": "REVOKE CREATE ON DATABASE coord FROM coord; CREATE SCHEMA coord AUTHORIZATION coord",
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{Args: hostile}))
			s.sql(before)
			var sessions sync.WaitGroup
			for range 16 {
				sessions.Go(func() {
					if _, err := s.TryOpenURL(s.URL()); err != nil {
						t.Error(err)
					}
				})
			}
			sessions.Wait()
			s.tokenOf(s.Open(), "/job")
		})
	}
}

func TestPastedURLsReachTheSameLock(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Postgres))
	s.Lock(s.Open(), "/job")
	addr, path := s.Server.Addr(), "/coord"+s.Namespace
	host, port, _ := net.SplitHostPort(addr)
	for _, url := range []string{
		"postgresql://coord@" + addr + path,
		" PostgreSQL://coord:pa%2Fss%20word@" + addr + path + "/?SSLMode=Disable \n",
		"postgres://coord@" + addr + path + "?connect_timeout=10&application_name=my%20app&target_session_attrs=read-write&options=-c%20search_path%3Dshop",
		"postgres://coord@" + addr + path + "?pool_max_conns=9&keepalives_idle=30&schema=public&pgbouncer=true&gssencmode=disable",
		"postgres://" + path + "?host=" + host + "&port=" + port + "&user=coord",
	} {
		s.WantErr(fixture.ErrOf(s.OpenURL(url).Mutex("/job").TryLock(s.Ctx)), coord.ErrLocked)
	}
	s.WantErr(fixture.ErrOf(s.OpenURL(s.Server.URL(""), coord.WithNamespace(s.Namespace)).Mutex("/job").TryLock(s.Ctx)), coord.ErrLocked)

	config, err := pgx.ParseConfig(fmt.Sprintf("host=%s port=%s user=coord dbname=coord", host, port))
	s.Must(err)
	s.WantErr(fixture.ErrOf(s.OpenDriver(postgres.FromConfig(config)).Mutex("/job").TryLock(s.Ctx)), coord.ErrLocked)
}

func TestMistakesInTheURLAreNamed(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, []testserver.Kind{testserver.Postgres, testserver.PgBouncer}, func(t *testing.T, kind testserver.Kind) {
		s := newScene(t, testserver.New(t, kind, testserver.Options{Secure: true}))
		s.tokenOf(s.Open(), "/job")
		with := func(old, next string) string { return strings.Replace(s.URL(), old, next, 1) }
		s.wantRefusal(with("open-sesame", "shut-sesame"), coord.ErrDenied, "authentication failed")
		s.wantRefusal(s.URL("sslmod=require"), coord.ErrRefused, "sslmod")
		s.wantRefusal(s.URL("sslmode=sure"), coord.ErrInvalid, "sslmode")
		s.wantRefusal(s.URL("sslrootcert=/no/such/file"), coord.ErrInvalid, "/no/such/file")
		s.wantRefusal(s.URL("target_session_attrs=standby"), coord.ErrInvalid, "primary")
		s.wantRefusal(s.URL("tls=true"), coord.ErrInvalid, "TLS is set both")
		s.wantRefusal(s.URL("sslmode=disable"), coord.ErrDenied)
		s.wantRefusal(s.URL("sslrootcert=system"), coord.ErrDenied, "certificate")
		s.wantRefusal("jdbc:postgresql://"+s.Server.Addr()+"/coord?password=open-sesame", coord.ErrInvalid, "prefix before its scheme")
		if kind == testserver.Postgres { // PgBouncer lets its client in, and goes on trying.
			s.wantRefusal(with("/coord/", "/shop/"), coord.ErrRefused, "shop", "create the database")
		}
	})
	s := newScene(t, testserver.Shared(t, testserver.Postgres))
	s.wantRefusal(s.URL("sslmode=require"), coord.ErrDenied, "refused TLS")
	s.WantErr(fixture.ErrOf(coord.OpenDriver(s.Ctx, postgres.FromConfig(new(pgx.ConnConfig)))), coord.ErrInvalid)
}

// After a reset in TLS, sslmode=prefer tries without, and this server turns that away.
func TestAResetIsNoDenial(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{Secure: true}))
	proxy := fixture.Proxy(t, s.Server.Addr())
	proxy.Drop(faultproxy.Requests)
	opened := make(chan error, 1)
	s.Go(func() {
		opened <- fixture.ErrOf(s.TryOpenURL(s.Server.URLAt([]string{proxy.Addr()}, s.Namespace, "sslmode=prefer")))
	})
	s.Eventually("a request for TLS", func() bool { return proxy.Stats().HeldBytes > 0 })
	proxy.Reset()
	proxy.Heal()
	s.Must(fixture.Receive(s.Fixture, opened, "Open"))
}

func TestAServerThatWillNotDoSaysWhy(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{Cluster: true}))
	s.sql("REVOKE CREATE ON DATABASE coord FROM coord")
	s.wantRefusal(s.URL(), coord.ErrDenied, "permission denied", "coord schema ROLE")

	s.sql(postgres.Schema())
	s.wantRefusal(s.URL(), coord.ErrDenied, "permission denied", "coord schema ROLE")

	s.sql(postgres.Schema(testserver.Account))
	session := s.Open()
	s.sql("REVOKE INSERT ON coord.entries FROM coord")
	s.WantErr(fixture.ErrOf(session.Mutex("/job").Lock(s.Ctx)), coord.ErrDenied)

	s.wantRefusal(s.Server.URLAt(s.Server.Addrs()[1:], s.Namespace), coord.ErrRefused, "read-only", "primary")

	s.sql("UPDATE coord.state SET version = 2")
	s.wantRefusal(s.URL(), coord.ErrRefused, "version 2", "upgrade")
}

func TestTextIsNeverSQL(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	s.sql("CREATE DATABASE latin OWNER coord ENCODING 'LATIN1' TEMPLATE template0")
	const text = `'); DROP SCHEMA coord CASCADE; -- \x00 $1 $$ %_ 日本`
	session := s.OpenURL(strings.Replace(s.Server.URL(""), "/coord?", "/latin?", 1), coord.WithNamespace(text))
	_, err := session.Mutex("/"+text, coord.WithID(text)).Lock(s.Ctx)
	s.Must(err)
	locks, err := session.Locks(s.Ctx, "/")
	if err != nil || len(locks) != 1 || locks[0].Path != "/"+text || locks[0].Entries[0].ID != text {
		t.Errorf("the locks are %+v, with the error %v", locks, err)
	}
}

func TestSessionsOutliveTheirSchema(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	session := s.Open(brief, persistent)
	hold := s.Lock(session, "/job")
	s.sql("DROP SCHEMA coord CASCADE")
	fixture.Receive(s.Fixture, hold.Context().Done(), "the holder to be told")
	if token := s.tokenOf(session, "/job"); token <= hold.Token() {
		t.Errorf("the token %d follows %d", token, hold.Token())
	}
}
