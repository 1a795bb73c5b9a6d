package kubernetes

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func (s *scene) replaceFile(file string, content []byte) {
	s.Must(os.WriteFile(file+".new", content, 0o600))
	s.Must(os.Rename(file+".new", file))
}

// awaitDenial waits until a new session with the URL is turned away.
func (s *scene) awaitDenial(url string) {
	s.Eventually("the old credentials to be turned away", func() bool {
		other, err := s.TryOpenURL(url)
		if err == nil {
			_ = other.Close()
		}
		return errors.Is(err, coord.ErrDenied)
	})
}

// A tenant is a session with a hold, and with a waiter behind another session's hold.
type tenant struct {
	*scene
	session       coord.Session
	proxy         *faultproxy.Proxy
	hold, blocker coord.Hold
	waited        chan error
}

func (s *scene) settle(session coord.Session, proxy *faultproxy.Proxy) tenant {
	n := tenant{s, session, proxy, s.Lock(session, "/a/held"), s.Lock(s.open(lasting), "/a/awaited"), make(chan error, 1)}
	s.Go(func() { n.waited <- fixture.ErrOf(session.Mutex("/a/awaited").Lock(s.Ctx)) })
	s.AwaitLine(session.Mutex("/a/awaited"), 2)
	return n
}

// rotate changes both ends. If the server is first, the session is turned away in between.
func (n tenant) rotate(serverFirst bool, client, server func()) {
	if !serverFirst {
		client()
	}
	if server(); serverFirst {
		n.proxy.Reset()
		n.Eventually("the session to be suspended", func() bool { return n.session.State() == coord.Suspended })
		client()
	}
	n.Eventually("the session to work", func() bool { return fixture.ErrOf(n.session.Mutex("/a/held").Participants(n.Ctx)) == nil })
	n.reconnect()
}

// reconnect waits for a renewal on a new connection.
func (n tenant) reconnect() {
	n.proxy.Reset()
	due := time.Now().Add(n.session.Timeout())
	n.Eventually("a renewal", func() bool { return n.hold.Err() != nil || n.hold.Deadline().After(due) })
	n.Must(n.hold.Err())
}

func (n tenant) finish() {
	n.Must(n.blocker.Release())
	n.Must(fixture.Receive(n.Fixture, n.waited, "the waiter's turn"))
	n.Must(n.hold.Release())
}

func TestSessionOutlivesItsToken(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ inFile, serverFirst bool }{
		"file first": {true, false}, "server before file": {true, true}, "function first": {false, false}, "server before function": {false, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
			proxy, file := fixture.Proxy(s, s.Server.Addr()), filepath.Join(t.TempDir(), "token")
			var current atomic.Pointer[string]
			supply := func(token string) {
				current.Store(&token)
				s.replaceFile(file, []byte(token))
			}
			first, second := s.account("first"), s.account("second")
			supply(first)
			url := func(addr, params string) string {
				return "kubernetes://" + addr + "/" + s.scope + "?session_timeout=20s&tls_ca_file=" + s.Server.Credentials().CAFile + params
			}
			var session coord.Session
			if c.inFile {
				session = s.OpenURL(url(proxy.Addr(), "&token_file="+file))
			} else {
				session = s.OpenURL(url(proxy.Addr(), ""), coord.WithSecret(func(_ context.Context, host string) (string, error) {
					if host != proxy.Addr() {
						t.Errorf("the function was asked about %q", host)
					}
					return *current.Load(), nil
				}))
			}
			n := s.settle(session, proxy)
			n.rotate(c.serverFirst, func() { supply(second) }, func() {
				s.Must(s.Server.API(s.Ctx, http.MethodDelete, "/api/v1/namespaces/"+s.scope+"/serviceaccounts/first", nil, nil))
				s.awaitDenial(url(s.Server.Addr(), "&token="+first))
			})
			n.finish()
		})
	}
}

// The API server reads its certificate and its clients' authority again when their files change.
func TestSessionOutlivesItsCertificateAndAuthority(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	write := func(name string, content []byte) { fixture.Must(t, os.WriteFile(in(name), content, 0o600)) }
	// own gives one end a certificate from a new authority, and trust has the other end trust only that authority.
	next := func(owner, truster string) (own, trust func()) {
		issue, err := testserver.NewKubernetesIssue()
		fixture.Must(t, err)
		return func() { write(owner+".key", issue.Key); write(owner+".crt", issue.Cert) }, func() { write(truster+"-ca.crt", issue.CA) }
	}
	for _, ends := range [][2]string{{"client", "server"}, {"server", "client"}} {
		own, trust := next(ends[0], ends[1])
		own()
		trust()
	}
	server := testserver.New(t, testserver.Kubernetes, testserver.Options{Args: []string{
		"--client-ca-file=" + in("server-ca.crt"), "--tls-sni-cert-key=" + in("server.crt") + "," + in("server.key"),
	}})
	s := &scene{fixture.New(t, server, 2*time.Minute), testserver.Account, server.Credentials().Token}
	url := func(addr, files string) string {
		return "kubernetes://" + addr + "/" + s.scope + "?session_timeout=20s&tls_server_name=localhost" +
			"&tls_ca_file=" + in(files+"-ca.crt") + "&tls_cert_file=" + in(files+".crt") + "&tls_key_file=" + in(files+".key")
	}
	proxy := fixture.Proxy(s, server.Addr())
	n := s.settle(s.OpenURL(url(proxy.Addr(), "client")), proxy)
	rotate := func(serverFirst bool, client, server func()) {
		for _, suffix := range []string{"-ca.crt", ".crt", ".key"} {
			old, err := os.ReadFile(in("client" + suffix))
			s.Must(err)
			s.replaceFile(in("old"+suffix), old)
		}
		n.rotate(serverFirst, client, func() {
			server()
			s.awaitDenial(url(s.Server.Addr(), "old"))
		})
	}
	for _, serverFirst := range []bool{false, true} {
		own, trust := next("client", "server")
		rotate(serverFirst, own, trust)
		own, trust = next("server", "client")
		rotate(serverFirst, trust, own)
	}
	n.finish()
}
