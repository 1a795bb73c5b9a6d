package etcd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/etcd"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// occupy gives a session a hold, and a waiter behind it. It returns a function that checks
// that the hold is renewed, and that the waiter has kept its place.
func (s *scene) occupy(session coord.Session) (outlives func()) {
	s.Helper()
	hold, turn := s.Lock(session, "/lock"), make(chan coord.Hold, 1)
	s.Go(func() {
		next, err := session.Mutex("/lock").Lock(s.Ctx)
		if err != nil && s.Ctx.Err() == nil {
			s.Errorf("the waiter has failed: %v", err)
		}
		turn <- next
	})
	place := s.AwaitLine(session.Mutex("/lock"), 2)[1].Token
	return func() {
		s.Helper()
		s.Outlast(hold, session.Timeout()-time.Until(hold.Deadline()))
		s.Must(hold.Release())
		if next := fixture.Receive(s.Fixture, turn, "the hand-off"); next == nil || next.Token() != place {
			s.Fatal("the waiter has lost its place")
		}
	}
}

func (s *scene) write(name, content string) { s.Must(os.WriteFile(name, []byte(content), 0o600)) }

func withUser(url, user string) string { return strings.Replace(url, "://", "://"+user+"@", 1) }

func TestPasswordIsRotated(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, versions, func(t *testing.T, kind testserver.Kind) {
		s := newScene(t, testserver.New(t, kind, testserver.Options{Secure: true}))
		s.Options = []coord.Option{coord.WithTLS(s.Server.Credentials().TLSConfig()), coord.WithSessionTimeout(12 * time.Second)}
		const user = "billing"
		s.Must(fixture.ErrOf(s.operator.UserAdd(s.Ctx, user, "first")))
		s.Must(fixture.ErrOf(s.operator.UserGrantRole(s.Ctx, user, "root")))
		name := filepath.Join(t.TempDir(), "password")
		s.write(name, "first")
		sessions := []coord.Session{
			s.OpenURL(withUser(s.Server.URL(s.Namespace+"/file", "password_file="+name), user)),
			s.OpenURL(withUser(s.Server.URL(s.Namespace+"/function"), user), coord.WithSecret(func(_ context.Context, host string) (string, error) {
				if host != s.Server.Addr() {
					t.Errorf("the function is asked about %q", host)
				}
				password, err := os.ReadFile(name)
				return string(password), err
			})),
		}
		checks := []func(){s.occupy(sessions[0]), s.occupy(sessions[1])}
		read := func(want error) {
			t.Helper()
			for _, session := range sessions {
				s.WantErr(fixture.ErrOf(session.Nodes().Get(s.Ctx, "/absent")), want)
			}
		}

		s.write(name, "second")
		s.Must(fixture.ErrOf(s.operator.RoleAdd(s.Ctx, "any"))) // That outdates every token.
		read(coord.ErrNoNode)
		s.Must(fixture.ErrOf(s.operator.UserChangePassword(s.Ctx, user, "second")))
		read(coord.ErrNoNode)

		s.Must(fixture.ErrOf(s.operator.UserChangePassword(s.Ctx, user, "third")))
		s.Eventually("a denial", func() bool {
			return errors.Is(fixture.ErrOf(sessions[0].Nodes().Get(s.Ctx, "/absent")), coord.ErrDenied)
		})
		s.write(name, "third")
		for _, outlives := range checks {
			outlives()
		}
	})
}

func TestLastPasswordServesEveryHost(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Etcd, testserver.Options{Secure: true}))
	issued := s.Server.Credentials()
	proxies := []*faultproxy.Proxy{fixture.Proxy(t, s.Server.Addr()), fixture.Proxy(t, s.Server.Addr())}
	var down atomic.Bool
	session := s.OpenURL(withUser(testserver.Etcd.URL([]string{proxies[0].Addr(), proxies[1].Addr()}, s.Namespace), issued.User),
		coord.WithTLS(issued.TLSConfig()), coord.WithSecret(func(context.Context, string) (string, error) {
			if down.Load() {
				return "", errors.New("the vault is down")
			}
			return issued.Password, nil
		}))
	down.Store(true)
	for i, proxy := range proxies {
		proxy.Refuse()
		s.Must(fixture.ErrOf(s.operator.RoleAdd(s.Ctx, fmt.Sprint("any", i)))) // That outdates every token.
		s.WantErr(fixture.ErrOf(session.Nodes().Get(s.Ctx, "/absent")), coord.ErrNoNode)
		proxy.Heal()
	}
}

func TestCertificateAndAuthorityAreRotated(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, versions, func(t *testing.T, kind testserver.Kind) {
		s := newScene(t, testserver.New(t, kind, testserver.Options{Secure: true}))
		open := func(namespace string) (_ coord.Session, install func()) {
			dir := t.TempDir()
			install = func() {
				issued := s.Server.Credentials()
				for to, from := range map[string]string{"/ca": issued.CAFile, "/cert": issued.CertFile, "/key": issued.KeyFile} {
					content, err := os.ReadFile(from)
					s.Must(err)
					s.write(dir+to, string(content))
				}
			}
			install()
			url := s.Server.URL(s.Namespace+namespace, "tls_ca_file="+dir+"/ca", "tls_cert_file="+dir+"/cert", "tls_key_file="+dir+"/key", "session_timeout=20s")
			return s.OpenURL(withUser(url, s.Server.Credentials().User+":"+s.Server.Credentials().Password)), install
		}
		early, installEarly := open("/early")
		late, installLate := open("/late")
		checks := []func(){s.occupy(early), s.occupy(late)}

		s.Must(s.Server.KillAll())
		s.Must(s.Server.Reissue())
		installEarly()
		s.Must(s.Server.StartAll())
		s.Eventually("a suspension", func() bool { return late.State() == coord.Suspended })
		checks[0]()
		installLate()
		checks[1]()
	})
}

func TestSecretThatCannotBeUsedIsRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	secret := coord.WithSecret(func(context.Context, string) (string, error) { return "password", nil })
	s.WantErr(fixture.ErrOf(s.TryOpenURL(s.URL(), secret)), coord.ErrInvalid)
	s.WantErr(fixture.ErrOf(coord.OpenDriver(s.Ctx, etcd.FromClient(s.operator), secret)), coord.ErrInvalid)
}
