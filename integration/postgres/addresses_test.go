package postgres

import (
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// socketFor returns a directory whose socket leads to the scene's server.
func (s scene) socketFor(port string) string {
	dir, err := os.MkdirTemp("", "pg") //nolint:usetesting // A socket's path must be short.
	s.Must(err)
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	listener, err := net.Listen("unix", filepath.Join(dir, ".s.PGSQL."+port))
	s.Must(err)
	s.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", s.Server.Addr())
			if err != nil {
				_ = client.Close()
				continue
			}
			go pipe(client, server)
			go pipe(server, client)
		}
	}()
	return dir
}

func TestWhatPgxTakesReachesTheSameLock(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Postgres))
	s.Lock(s.Open(), "/job")
	addr := s.Server.Addr()
	host, port, _ := net.SplitHostPort(addr)
	dir := s.socketFor(port)
	services := filepath.Join(dir, "services")
	s.Must(os.WriteFile(services, []byte("[shop]\nhost="+host+"\nport="+port+"\nuser=coord\ndbname=coord\n"), 0o600))
	for name, address := range map[string]string{
		"a long name":       "postgres://coord@" + addr + "/coord?idle_in_transaction_session_timeout=5000&TimeZone=UTC",
		"a socket":          "postgres://coord@" + url.QueryEscape(dir) + ":" + port + "/coord",
		"a socket in host=": "postgres://coord@:" + port + "?host=" + dir + "&dbname=coord",
		"dbname=":           "postgres://" + addr + "/?user=coord&dbname=coord&password=a@b#c",
		"no database":       "postgres://coord:a#b?c@" + addr,
		"keywords":          "host=" + host + " port=" + port + " user=coord dbname = 'coord' password='up to zk://b'",
		"a service":         "service=shop servicefile=" + services,
		"other clients":     "postgres://coord@" + addr + "/coord?ssl=false&ApplicationName=app&socket_timeout=5&supa=base-pooler.x",
	} {
		session, err := s.TryOpenURL(address, coord.WithNamespace(s.Namespace))
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		s.WantErr(fixture.ErrOf(session.Mutex("/job").TryLock(s.Ctx)), coord.ErrLocked)
	}
}

func TestAMoveBetweenKeywords(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	s.sql(`CREATE DATABASE "new/shop to be" OWNER coord`)
	host, port, _ := net.SplitHostPort(s.Server.Addr())
	from := "host=" + host + " port=" + port + " user=coord password=" + testserver.PostgresPassword
	to := from + " dbname='new/shop to be'"
	plain := s.OpenURL(from)
	before := s.tokenOf(plain, "/job")
	s.Must(plain.Close())

	m, err := move.Parse(from + " to " + to)
	s.Must(err)
	s.Must(m.Start(s.Ctx, move.Options{AllowRoot: true}))
	s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})))
	if after := s.tokenOf(s.OpenURL(to), "/job"); after <= before {
		t.Errorf("the token %d follows %d", after, before)
	}
	_, err = s.TryOpenURL(from)
	s.WantErr(err, coord.ErrMoved)
	if text := err.Error(); !strings.Contains(text, "postgres://"+s.Server.Addr()+"/new") || strings.Contains(text, "sesame") {
		t.Errorf("the error is %v", err)
	}
}
