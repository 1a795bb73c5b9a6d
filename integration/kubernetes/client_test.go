package kubernetes

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/kubernetes"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A relay is a transport like client-go's, which adds the token. Its hook stands in for the sending.
type relay struct {
	token     string
	transport *http.Transport
	hook      hook
}

type (
	sender = func(*http.Request) (*http.Response, error)
	hook   = func(*http.Request, sender) (*http.Response, error)
)

func passOn(r *http.Request, send sender) (*http.Response, error) { return send(r) }

func (r relay) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer "+r.token)
	return r.hook(req, r.transport.RoundTrip)
}

func (s *scene) driverWith(h hook) driver.Driver {
	return s.driverIn(testserver.Account, s.Server.Credentials().Token, h)
}

func (s *scene) driverIn(scope, token string, h hook) driver.Driver {
	return kubernetes.FromClient(s.clientWith(token, h), s.Server.Addr(), kubernetes.Options{Namespace: scope})
}

func (s *scene) clientWith(token string, h hook) *http.Client {
	transport := &http.Transport{TLSClientConfig: s.Server.Credentials().TLSConfig(), ForceAttemptHTTP2: true}
	s.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: relay{token, transport, h}}
}

// leaseOf returns a lease that needs no renewal while a test lasts.
func (s *scene) leaseOf(d driver.Driver) driver.Lease { return s.leaseFor(d, time.Minute) }

func (s *scene) leaseFor(d driver.Driver, timeout time.Duration) driver.Lease {
	return s.leaseFrom(d, driver.Config{Namespace: s.Namespace, SessionTimeout: timeout})
}

func (s *scene) leaseFrom(d driver.Driver, cfg driver.Config) driver.Lease {
	cfg.Logger = slog.New(slog.DiscardHandler)
	conn, err := d.Connect(cfg)
	s.Must(err)
	s.Cleanup(func() { _ = conn.Close() })
	l, err := conn.OpenLease(s.Ctx, func(error) {})
	s.Must(err)
	return l
}

func TestFromClientSharesLocksWithURLs(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	borrower := s.OpenDriver(s.driverWith(passOn))
	s.Lock(borrower, "/lock")
	s.WantErr(fixture.ErrOf(s.Open().Mutex("/lock").TryLock(s.Ctx)), coord.ErrLocked)
}

// The suite's late requests go down a connection that is then closed, so an API server may drop them.
// Here each write of a first join is kept back in turn, and surely arrives.
func TestLateWritesOfAJoinLeaveNoEntry(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	for _, method := range []string{http.MethodPost, http.MethodPatch} {
		for _, occupied := range []bool{false, true} {
			path := testserver.Namespace()
			var armed atomic.Bool
			var deliver func()
			l := s.leaseOf(s.driverWith(func(r *http.Request, send sender) (*http.Response, error) {
				if r.Method != method || !armed.Swap(false) {
					return send(r)
				}
				deliver = func() {
					response, err := send(r.WithContext(s.Ctx))
					s.Must(err)
					s.Must(response.Body.Close())
				}
				return nil, context.DeadlineExceeded
			}))
			want := 0
			if occupied {
				s.Lock(s.Open(), path)
				want++
			}
			id := core.NewUUID()
			armed.Store(true)
			s.WantErr(fixture.ErrOf(l.Join(s.Ctx, path, driver.JoinRequest{ID: id, Kind: driver.Lock})), context.DeadlineExceeded)
			s.WantErr(l.Leave(s.Ctx, path, driver.Entry{ID: id}), driver.ErrNoEntry)
			deliver()
			line, err := l.List(s.Ctx, path, 0)
			if s.Must(err); len(line) != want {
				t.Errorf("after a late %s the line has %d entries, want %d", method, len(line), want)
			}
		}
	}
}

func TestWatchFromLostHistoryStartsAgain(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	var watches atomic.Int32
	waiter := s.leaseOf(s.driverWith(func(r *http.Request, send sender) (*http.Response, error) {
		if r.URL.Query().Has("watch") && strings.Contains(r.URL.RawQuery, "coord-line-") && watches.Add(1) == 1 {
			const expired = `{"type":"ERROR","object":{"kind":"Status","reason":"Expired","message":"too old resource version","code":410}}`
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(expired))}, nil
		}
		return send(r)
	}))
	hold := s.Lock(s.Open(), "/lock")
	line, err := waiter.Join(s.Ctx, "/lock", driver.JoinRequest{ID: core.NewUUID(), Kind: driver.Lock})
	s.Must(err)
	result := make(chan error, 1)
	s.Go(func() { result <- fixture.ErrOf(waiter.AwaitLeave(s.Ctx, "/lock", line)) })
	s.Eventually("a second watch", func() bool { return watches.Load() > 1 || len(result) > 0 })
	s.Must(hold.Release())
	s.Must(fixture.Receive(s.Fixture, result, "AwaitLeave to return"))
}

func TestCrowdCostsAFewRequestsEach(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	const sessions, waiters, budget = 4, 100, 8
	var requests atomic.Int64
	d := s.driverWith(func(r *http.Request, send sender) (*http.Response, error) {
		if strings.Contains(r.URL.String(), "coord-line-") {
			requests.Add(1)
		}
		return send(r)
	})
	first := s.Open()
	hold := s.Lock(first, "/lock")
	results := make(chan error, waiters)
	for range sessions {
		mutex := s.OpenDriver(d, coord.WithSessionTimeout(time.Minute)).Mutex("/lock")
		for range waiters / sessions {
			s.Go(func() { results <- mutex.Do(s.Ctx, func(context.Context, coord.Hold) error { return nil }) })
		}
	}
	s.AwaitLine(first.Mutex("/lock"), 1+waiters)
	s.Must(hold.Release())
	for range waiters {
		s.Must(fixture.Receive(s.Fixture, results, "each waiter's turn"))
	}
	if t.Logf("%d requests", requests.Load()); requests.Load() > budget*waiters {
		t.Errorf("%d waiters made more than %d requests each", waiters, budget)
	}
}

// A renewal that comes between the reaper's last look and its delete must save the lease. This
// needs a Kubernetes namespace of its own, where no other test's session tidies up.
func TestReaperLosesToALateRenewal(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	scope := s.Namespace[1:]
	s.Must(s.Server.KubernetesNamespace(s.Ctx, scope))
	var holder driver.Lease
	var armed, renewed atomic.Bool
	survived := make(chan error, 1)
	d := s.driverIn(scope, testserver.KubernetesAdminToken, func(r *http.Request, send sender) (*http.Response, error) {
		if r.Method != http.MethodDelete || !armed.Load() || renewed.Swap(true) {
			return send(r)
		}
		err := fixture.ErrOf(holder.Renew(s.Ctx))
		defer func() { survived <- errors.Join(err, fixture.ErrOf(holder.Renew(s.Ctx))) }()
		return send(r)
	})
	holder = s.leaseFor(d, time.Second)
	reaper := s.leaseOf(d)
	line, err := holder.Join(s.Ctx, "/lock", driver.JoinRequest{ID: core.NewUUID(), Kind: driver.Lock})
	s.Must(err)
	armed.Store(true)
	s.Must(fixture.ErrOf(reaper.AwaitLeave(s.Ctx, "/lock", line)))
	s.Must(fixture.Receive(s.Fixture, survived, "the first attempt to reap"))
}

func TestRenewalTellsOfALostNativeLeaseThoughTheWatchIsDeaf(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	watching := make(chan struct{})
	client := s.clientWith(s.Server.Credentials().Token, func(r *http.Request, send sender) (*http.Response, error) {
		if !r.URL.Query().Has("watch") || !strings.HasSuffix(r.URL.Query().Get("fieldSelector"), s.Namespace[1:]) {
			return send(r)
		}
		close(watching)
		<-r.Context().Done()
		return nil, r.Context().Err()
	})
	d := kubernetes.FromClient(client, s.Server.Addr(), kubernetes.Options{Namespace: testserver.Account, NativeLocks: true})
	l := s.leaseFrom(d, driver.Config{SessionTimeout: time.Minute})
	line, err := l.Join(s.Ctx, s.Namespace, driver.JoinRequest{ID: core.NewUUID(), Kind: driver.Lock})
	s.Must(err)
	native, _ := driver.As[driver.NativeLocker](l)
	s.Must(fixture.ErrOf(native.LockNative(s.Ctx, s.Namespace, line[0], false)))
	lost := make(chan error, 1)
	s.Go(func() { lost <- native.AwaitNativeLoss(s.Ctx, s.Namespace, line[0]) })
	fixture.Receive(s.Fixture, watching, "the watch")

	s.Must(s.Server.API(s.Ctx, http.MethodDelete, testserver.LeasesPath(testserver.Account)+s.Namespace, nil, nil))
	s.Must(fixture.ErrOf(l.Renew(s.Ctx)))
	s.Must(fixture.Receive(s.Fixture, lost, "word of the loss"))
}

func TestSessionGoesOnFromAServerThatIsAlwaysBusy(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	busy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }))
	busy.TLS = s.Server.Credentials().TLSConfig()
	busy.StartTLS()
	s.Cleanup(busy.Close)
	s.Lock(s.OpenURL(s.Server.URLAt([]string{busy.Listener.Addr().String(), s.Server.Addr()}, s.Namespace)), "/lock")
}
