package consul

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
	consulbackend "github.com/coord/coord/backends/consul"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// occupy gives a session a hold, and a waiter behind it. It returns a function that checks
// that the hold is renewed, and that the waiter has kept its place.
func occupy(f *fixture.Fixture, session coord.Session) (outlives func(rotated time.Time)) {
	f.Helper()
	hold, err := session.Mutex("/lock").Lock(f.Ctx)
	f.Must(err)
	turn := make(chan coord.Hold, 1)
	f.Go(func() {
		next, err := session.Mutex("/lock").Lock(f.Ctx)
		if err != nil && f.Ctx.Err() == nil {
			f.Errorf("the waiter has failed: %v", err)
		}
		turn <- next
	})
	place := f.AwaitLine(session.Mutex("/lock"), 2)[1].Token
	return func(rotated time.Time) {
		f.Helper()
		renewed := rotated.Add(session.Timeout())
		f.Eventually("a renewal", func() bool { return hold.Err() != nil || hold.Deadline().After(renewed) })
		f.Must(hold.Err())
		f.Must(hold.Release())
		if next := fixture.Receive(f, turn, "the hand-off"); next == nil || next.Token() != place {
			f.Fatal("the waiter has lost its place")
		}
	}
}

func write(f *fixture.Fixture, name, content string) {
	f.Must(os.WriteFile(name, []byte(content), 0o600))
}

func TestTokenIsRotated(t *testing.T) {
	server := testserver.New(t, testserver.Consul, testserver.Options{Secure: true})
	operator, err := server.ConsulClient()
	fixture.Must(t, err)
	// Each source makes a session take its token from a file.
	sources := map[string]func(t *testing.T, name string) (param string, _ []coord.Option){
		"token_file": func(_ *testing.T, name string) (string, []coord.Option) { return "token_file=" + name, nil },
		"variable": func(t *testing.T, name string) (string, []coord.Option) {
			t.Setenv("CONSUL_HTTP_TOKEN_FILE", name)
			return "", nil
		},
		"function": func(t *testing.T, name string) (string, []coord.Option) {
			t.Setenv("CONSUL_HTTP_TOKEN", "overridden")
			return "", []coord.Option{coord.WithSecret(func(_ context.Context, host string) (string, error) {
				if host != server.Addr() {
					t.Errorf("the function is asked about %q", host)
				}
				token, err := os.ReadFile(name)
				return string(token), err
			})}
		},
	}
	var checks []func(time.Time)
	for _, source := range sources {
		for _, serverFirst := range []bool{false, true} {
			f := fixture.New(t, server, patience)
			issue := func() *api.ACLToken {
				token, _, err := operator.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{Name: "global-management"}}}, nil)
				f.Must(err)
				return token
			}
			old, next := issue(), issue()
			name := file(t, old.SecretID)
			t.Setenv("CONSUL_HTTP_TOKEN_FILE", "")
			param, opts := source(t, name)
			session := f.OpenURL(f.URL(param), append(opts, coord.WithTLS(server.Credentials().TLSConfig()), coord.WithSessionTimeout(12*time.Second))...)
			checks = append(checks, occupy(f, session))

			if !serverFirst {
				write(f, name, next.SecretID)
			}
			f.Must(fixture.ErrOf(operator.ACL().TokenDelete(old.AccessorID, nil)))
			if serverFirst {
				f.WantErr(fixture.ErrOf(session.Nodes().Get(f.Ctx, "/absent")), coord.ErrDenied)
				write(f, name, next.SecretID)
				f.Eventually("the new token", func() bool { return errors.Is(fixture.ErrOf(session.Nodes().Get(f.Ctx, "/absent")), coord.ErrNoNode) })
			}
			f.Must(fixture.ErrOf(session.Nodes().Create(f.Ctx, "/node", nil)))
		}
	}
	rotated := time.Now()
	for _, outlives := range checks {
		outlives(rotated)
	}
}

// The relay plays a proxy that wants basic authentication.
func TestPasswordIsRotated(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	demand := func(want string) {
		s.stage(func(w http.ResponseWriter, r *http.Request) bool {
			_, password, _ := r.BasicAuth()
			return password != want && answering("", http.StatusUnauthorized, "")(w, r)
		})
	}
	demand("old")
	name := file(t, "old")
	session := s.OpenURL(strings.Replace(s.relayURL("password_file="+name), "://", "://user@", 1), coord.WithSessionTimeout(10*time.Second))
	outlives := occupy(s.Fixture, session)
	write(s.Fixture, name, "new")
	s.Must(fixture.ErrOf(session.Nodes().Children(s.Ctx, "/")))
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/before", nil)))
	// Only the read is denied. A renewal that was denied too would fail the next calls, until another has succeeded.
	s.stage(func(w http.ResponseWriter, r *http.Request) bool {
		_, password, _ := r.BasicAuth()
		return (password != "old" || strings.HasSuffix(r.URL.Path, "/before")) && answering("", http.StatusUnauthorized, "")(w, r)
	})
	s.WantErr(fixture.ErrOf(session.Nodes().Get(s.Ctx, "/before")), coord.ErrDenied)
	demand("old")
	s.Must(fixture.ErrOf(session.Nodes().Get(s.Ctx, "/before")))
	demand("new")
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/after", nil)))
	outlives(time.Now())
}

// The relay has two names, and one redirects to the other.
func TestPasswordFollowsNoRedirectToAnotherHost(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	s.stage(func(w http.ResponseWriter, r *http.Request) bool {
		_, _, sent := r.BasicAuth()
		if sent != (r.Host == s.addr) {
			t.Errorf("whether %s has got the password: %v", r.Host, sent)
		}
		if r.Host == s.addr {
			http.Redirect(w, r, "http://"+strings.Replace(s.addr, "127.0.0.1", "localhost", 1)+r.RequestURI, http.StatusTemporaryRedirect)
		}
		return r.Host == s.addr
	})
	s.Must(s.OpenURL(strings.Replace(s.relayURL(), "://", "://user:password@", 1)).Close())
}

func TestCertificateAndAuthorityAreRotated(t *testing.T) {
	server := testserver.New(t, testserver.Consul, testserver.Options{Secure: true})
	// Each source makes a session use three files.
	sources := []func(ca, cert, key string) (params []string){
		func(ca, cert, key string) []string {
			return []string{"tls_ca_file=" + ca, "tls_cert_file=" + cert, "tls_key_file=" + key}
		},
		func(ca, cert, key string) []string {
			t.Setenv("CONSUL_CACERT", ca)
			t.Setenv("CONSUL_CLIENT_CERT", cert)
			t.Setenv("CONSUL_CLIENT_KEY", key)
			return []string{"tls=true"}
		},
		func(ca, cert, key string) []string {
			t.Setenv("CONSUL_CACERT", "")
			t.Setenv("CONSUL_CAPATH", filepath.Dir(ca))
			return []string{"tls_cert_file=" + cert, "tls_key_file=" + key}
		},
	}
	type client struct {
		*fixture.Fixture
		session  coord.Session
		install  func()
		outlives func(time.Time)
	}
	var early, late []client
	for _, source := range sources {
		for _, group := range []*[]client{&early, &late} {
			c := client{Fixture: fixture.New(t, server, patience)}
			ca, cert, key := file(t, ""), file(t, ""), file(t, "")
			c.install = func() {
				issued := server.Credentials()
				for to, from := range map[string]string{ca: issued.CAFile, cert: issued.CertFile, key: issued.KeyFile} {
					content, err := os.ReadFile(from)
					c.Must(err)
					write(c.Fixture, to, string(content))
				}
			}
			c.install()
			c.session = c.OpenURL(c.URL(append(source(ca, cert, key), "token="+server.Credentials().Token, "session_timeout=30s")...))
			c.outlives = occupy(c.Fixture, c.session)
			*group = append(*group, c)
		}
	}

	fixture.Must(t, server.Reissue())
	for _, c := range early {
		c.install()
	}
	fixture.Must(t, server.Restart())
	rotated := time.Now()
	for _, c := range late {
		c.Eventually("a suspension", func() bool { return c.session.State() == coord.Suspended })
		c.install()
	}
	for _, c := range append(early, late...) {
		c.outlives(rotated)
	}
}

func TestStrayDenialsCostNoHold(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	session := s.relayed(coord.WithSessionTimeout(10 * time.Second))
	hold, err := session.Mutex("/lock").Lock(s.Ctx)
	s.Must(err)
	for _, prefix := range []string{"/v1/session/renew/", "/v1/kv" + s.Namespace + "/_coord/lines/"} {
		var denied atomic.Int32
		s.stage(times(2, prefix, func(w http.ResponseWriter, r *http.Request) bool {
			denied.Add(1)
			return answering("", http.StatusForbidden, "ACL not found")(w, r)
		}))
		s.Eventually("two denials", func() bool { return denied.Load() == 2 })
	}
	s.Must(hold.Err())
	s.Must(s.Server.DeleteEntry(s.Ctx, s.Namespace, "/lock", hold.Token()))
	fixture.Receive(s.Fixture, hold.Context().Done(), "the end of the deleted hold")
	s.Must(fixture.ErrOf(session.Mutex("/lock").Lock(s.Ctx)))
}

func TestReadyClientTakesNoSecret(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	client, err := s.Server.ConsulClient()
	s.Must(err)
	secret := coord.WithSecret(func(context.Context, string) (string, error) { return "token", nil })
	s.WantErr(fixture.ErrOf(coord.OpenDriver(s.Ctx, consulbackend.FromClient(client, consulbackend.Options{}), secret)), coord.ErrInvalid, "WithSecret")
}

func TestEmptyTokenFileInTheEnvironmentIsNoToken(t *testing.T) {
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", file(t, " \r\n"))
	work(s.Fixture, s.URL())
}
