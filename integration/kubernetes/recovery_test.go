package kubernetes

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/kubernetes"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A crowd has a Kubernetes namespace of its own, so that other tests' sessions do not list its many lines.
// Its tests are not parallel, since they keep the API server too busy for those that wait for a reaping.
type crowd struct {
	*scene
	scope, token string
}

func (s *scene) crowd() crowd {
	token, err := s.Server.KubernetesAccount(s.Ctx, s.Namespace[1:], "sessions", testserver.LeastVerbs()...)
	s.Must(err)
	return crowd{s, s.Namespace[1:], token}
}

func (n crowd) open(addr string, timeout time.Duration) coord.Session {
	address := fmt.Sprintf("kubernetes://%s/%s%s?token=%s&tls_ca_file=%s", addr, n.scope, n.Namespace, n.token, n.Server.Credentials().CAFile)
	return n.OpenURL(address, coord.WithSessionTimeout(timeout))
}

func jobPath(i int) string { return fmt.Sprint("/jobs/", i) }

// resetWithHolds breaks the connections of a session with many holds, which must all last and be watched again.
func (n crowd) resetWithHolds(session coord.Session, proxy *faultproxy.Proxy, count, maxDials int) {
	holds := make([]coord.Hold, count)
	var locking errgroup.Group
	locking.SetLimit(4)
	for i := range holds {
		locking.Go(func() (err error) {
			holds[i], err = session.Mutex(jobPath(i)).Lock(n.Ctx)
			return err
		})
	}
	n.Must(locking.Wait())
	operator := n.open(n.Server.Addr(), time.Minute)
	evictLast := func() {
		last := len(holds) - 1
		n.Must(operator.Evict(n.Ctx, jobPath(last), holds[last].Token()))
		fixture.Receive(n.Fixture, holds[last].Context().Done(), "the evicted hold to end")
		holds = holds[:last]
	}
	evictLast()

	before := proxy.Stats().Accepted
	proxy.Reset()
	due := time.Now().Add(session.Timeout() + 2*time.Second)
	evictLast() // Perhaps before it is watched again.
	n.Eventually("renewals", func() bool { return holds[0].Err() != nil || holds[0].Deadline().After(due) })
	if dials := proxy.Stats().Accepted - before; dials > maxDials {
		n.Errorf("one reset made %d dials, want at most %d", dials, maxDials)
	}
	for _, hold := range holds {
		n.Must(hold.Err())
	}
	evictLast()
}

// This one keeps the server busy, and so is not parallel.
func TestResetOfASessionWith2000Holds(t *testing.T) {
	n := (&scene{Fixture: fixture.New(t, testserver.Shared(t, testserver.Kubernetes), 5*time.Minute)}).crowd()
	proxy := fixture.Proxy(n, n.Server.Addr())
	n.resetWithHolds(n.open(proxy.Addr(), 6*time.Second), proxy, 2000, 4)
}

// gateway starts a reverse proxy that allows some streams on each connection. With one, it speaks only HTTP/1.1.
func (s *scene) gateway(streams int) (addr string) {
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: s.Server.Addr()})
	transport := &http.Transport{TLSClientConfig: s.Server.Credentials().TLSConfig(), ForceAttemptHTTP2: true}
	quiet := log.New(io.Discard, "", 0)
	forward.Transport, forward.FlushInterval, forward.ErrorLog = transport, -1, quiet
	server := httptest.NewUnstartedServer(forward)
	server.TLS, server.EnableHTTP2 = s.Server.Credentials().TLSConfig(), streams > 1
	server.Config.HTTP2, server.Config.ErrorLog = &http.HTTP2Config{MaxConcurrentStreams: streams}, quiet
	server.StartTLS()
	s.Cleanup(transport.CloseIdleConnections)
	s.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestResetBehindAGateway(t *testing.T) {
	for name, streams := range map[string]int{"HTTP1.1": 1, "few streams": 8} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newScene(t, testserver.Shared(t, testserver.Kubernetes)).crowd()
			proxy := fixture.Proxy(n, n.gateway(streams))
			n.resetWithHolds(n.open(proxy.Addr(), 10*time.Second), proxy, 100, 10)
		})
	}
}

func TestResetOfABorrowedClient(t *testing.T) {
	n := newScene(t, testserver.Shared(t, testserver.Kubernetes)).crowd()
	proxy := fixture.Proxy(n, n.Server.Addr())
	d := kubernetes.FromClient(n.clientWith(n.token, passOn), proxy.Addr(), kubernetes.Options{Namespace: n.scope})
	n.resetWithHolds(n.OpenDriver(d, coord.WithSessionTimeout(10*time.Second)), proxy, 100, 20)
}

func TestManyWaitersOfOneSessionAllGetTheirTurn(t *testing.T) {
	n := newScene(t, testserver.Shared(t, testserver.Kubernetes)).crowd()
	const count = 50
	proxy := fixture.Proxy(n, n.Server.Addr())
	holder, waiter := n.open(n.Server.Addr(), time.Minute), n.open(proxy.Addr(), time.Minute)
	results, holds := make(chan error, count), make([]coord.Hold, count)
	for i := range holds {
		path := jobPath(i)
		holds[i] = n.Lock(holder, path)
		n.Go(func() { results <- fixture.ErrOf(waiter.Mutex(path).Lock(n.Ctx)) })
		n.AwaitLine(holder.Mutex(path), 2)
	}
	for i, hold := range holds {
		if i == count/2 {
			proxy.Reset()
		}
		n.Must(hold.Release())
		n.Must(fixture.Receive(n.Fixture, results, "a waiter's turn"))
	}
}

// A latch's term ends as soon as its session is suspended.
func TestStrayDenialOfARenewalEndsNoTerm(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	var denial atomic.Int32
	session := s.OpenDriver(s.driverWith(func(r *http.Request, send sender) (*http.Response, error) {
		if r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "coord-session-") {
			if code := denial.Swap(0); code != 0 {
				return &http.Response{StatusCode: int(code), Body: http.NoBody}, nil
			}
		}
		return send(r)
	}), coord.WithSessionTimeout(6*time.Second))
	latch, err := coord.NewLeaderLatch(session, "/leader", coord.LatchConfig{})
	s.Must(err)
	s.Cleanup(func() { _ = latch.Close() })
	term, err := latch.Await(s.Ctx)
	s.Must(err)
	for _, code := range []int32{http.StatusUnauthorized, http.StatusForbidden} {
		denial.Store(code)
		s.Eventually("the denial", func() bool { return denial.Load() == 0 })
		deadline := term.Deadline()
		s.Eventually("a renewal", func() bool { return term.Err() != nil || term.Deadline().After(deadline) })
		s.Must(term.Err())
	}
}
