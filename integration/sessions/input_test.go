package sessions

import (
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

const patience = time.Minute

func plain(t *testing.T, kind testserver.Kind) *fixture.Fixture {
	return fixture.New(t, testserver.Shared(t, kind), patience)
}

func secure(t *testing.T, kind testserver.Kind) *fixture.Fixture {
	return fixture.New(t, testserver.SharedWith(t, kind, testserver.Options{Secure: true, RaiseLimits: true}), patience)
}

func wantWords(f *fixture.Fixture, err error, words ...string) {
	f.Helper()
	f.Log(err)
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			f.Errorf("got the error %v, want one with %q", err, word)
		}
	}
}

func TestPastedListSelectsNoOtherLock(t *testing.T) {
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		f := plain(t, kind)
		addr := f.Server.Addr()
		meant := kind.URL([]string{addr, addr}, f.Namespace)
		_, err := f.TryOpenURL(f.URL() + "," + addr + f.Namespace)
		f.WantErr(err, coord.ErrInvalid)
		wantWords(f, err, "a host after its namespace", "%2C")

		// A comma in a namespace means the same, however it is written.
		f.Must(fixture.ErrOf(f.OpenURL(meant + ",b").Mutex("/job").Lock(f.Ctx)))
		f.WantErr(fixture.ErrOf(f.OpenURL(meant+"%2Cb").Mutex("/job").TryLock(f.Ctx)), coord.ErrLocked)
	})
}

func TestWrongBackend(t *testing.T) {
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, server testserver.Kind) {
		for _, client := range testserver.Kinds() {
			if client == server {
				continue
			}
			t.Run("as "+client.String(), func(t *testing.T) {
				f := plain(t, server)
				_, err := f.TryOpenURL(client.URL([]string{f.Server.Addr()}, f.Namespace, "connect_timeout=1s"))
				wantWords(f, err, "check the URL's scheme")

				ctx, cancel := context.WithTimeout(f.Ctx, time.Second)
				defer cancel()
				_, timed := coord.Open(ctx, client.URL([]string{f.Server.Addr()}, f.Namespace))
				wantWords(f, timed, "check the URL's scheme")
				f.WantErr(err, coord.ErrUnavailable)
				f.WantErr(timed, context.DeadlineExceeded)
			})
		}
	})
}

func TestPlainURLToATLSPort(t *testing.T) {
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		f := secure(t, kind)
		_, err := f.TryOpenURL(kind.URL([]string{f.Server.Addr()}, f.Namespace, "connect_timeout=1s"))
		wantWords(f, err, "add tls=true")
		if kind != testserver.Consul { // which answers in words, if it is quick enough
			f.WantErr(err, coord.ErrUnavailable)
		}
	})
}

func TestTLSURLToAPlainPort(t *testing.T) {
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		f := plain(t, kind)
		_, err := f.TryOpenURL(f.URL("tls=true", "connect_timeout=1s"))
		wantWords(f, err, "not speak TLS")
	})
}

func write(f *fixture.Fixture, content string) string {
	name := filepath.Join(f.TempDir(), "file")
	f.Must(os.WriteFile(name, []byte(content), 0o600))
	return name
}

// lockWith takes a lock as the administrator, with a secret from a file. The
// authority's file is as Notepad saves it.
func lockWith(f *fixture.Fixture, content string) error {
	c, kind := f.Server.Credentials(), f.Server.Kind()
	ca, err := os.ReadFile(c.CAFile)
	f.Must(err)
	u := url.URL{Scheme: kind.Scheme(), Host: f.Server.Addr(), Path: f.Namespace}
	params := url.Values{
		"tls_ca_file":   {write(f, "\ufeff"+strings.ReplaceAll(string(ca), "\n", "\r\n"))},
		"tls_cert_file": {c.CertFile},
		"tls_key_file":  {c.KeyFile},
	}
	if kind == testserver.Consul {
		params.Set("token_file", write(f, content))
	} else {
		u.User = url.User(c.User)
		params.Set("password_file", write(f, content))
	}
	u.RawQuery = params.Encode()
	session, err := f.TryOpenURL(u.String())
	if err != nil {
		return err
	}
	return session.Mutex("/job").Do(f.Ctx, func(context.Context, coord.Hold) error { return nil })
}

func TestUntidyPasswordFile(t *testing.T) {
	fixture.OnEach(t, []testserver.Kind{testserver.ZooKeeper, testserver.Etcd}, func(t *testing.T, kind testserver.Kind) {
		f := secure(t, kind)
		password := f.Server.Credentials().Password
		for content, want := range map[string]string{
			password + "  \n":   "white space at its end",
			password + "\n \n":  "white space at its end",
			"\ufeff" + password: "byte-order mark",
		} {
			err := lockWith(f, content)
			wantWords(f, err, want)
			if !errors.Is(err, coord.ErrDenied) || strings.Contains(err.Error(), password) {
				t.Errorf("got %v, want ErrDenied without the password", err)
			}
		}
		f.Must(lockWith(f, password+"\r\n\r\n"))
	})
}

func TestUntidyTokenFile(t *testing.T) {
	t.Parallel()
	f := secure(t, testserver.Consul)
	token := f.Server.Credentials().Token
	for _, content := range []string{token + "  \n", token + "\n \n", "\ufeff" + token + "\r\n"} {
		f.Must(lockWith(f, content))
	}
}
