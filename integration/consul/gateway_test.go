package consul

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A consulGateway is a reverse proxy that can answer some requests itself.
type consulGateway struct {
	url, direct string
	proxy       *httputil.ReverseProxy
	refusals    chan struct{} // offered a value at each

	mu      sync.Mutex
	status  int
	pattern string
	passing map[*http.Request]context.CancelFunc
}

func newConsulGateway(f *fixture.Fixture, params ...string) *consulGateway {
	g := &consulGateway{
		proxy:    httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: f.Server.Addr()}),
		refusals: make(chan struct{}),
		passing:  map[*http.Request]context.CancelFunc{},
	}
	g.proxy.ModifyResponse = readWhole
	g.proxy.ErrorHandler = func(w http.ResponseWriter, r *http.Request, _ error) {
		if !g.refuse(w, r) {
			w.WriteHeader(http.StatusBadGateway)
		}
	}
	front := httptest.NewServer(g)
	f.Cleanup(front.Close)
	g.url = testserver.Consul.URL([]string{front.Listener.Addr().String()}, f.Namespace, params...)
	g.direct = f.URL(params...)
	return g
}

// readWhole keeps an interrupted request from ending in half an answer.
func readWhole(resp *http.Response) error {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return err
}

// answer gives a status to the requests whose path ends as the pattern does, also
// to those under way. A status of zero lets all pass again.
func (g *consulGateway) answer(status int, pattern string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.status, g.pattern = status, pattern
	for r, interrupt := range g.passing {
		if g.statusFor(r) != 0 {
			interrupt()
		}
	}
}

// statusFor needs g.mu.
func (g *consulGateway) statusFor(r *http.Request) int {
	if strings.HasSuffix(r.URL.Path, g.pattern) {
		return g.status
	}
	return 0
}

func (g *consulGateway) refuse(w http.ResponseWriter, r *http.Request) bool {
	g.mu.Lock()
	status := g.statusFor(r)
	g.mu.Unlock()
	if status == 0 {
		return false
	}
	http.Error(w, http.StatusText(status), status)
	select {
	case g.refusals <- struct{}{}:
	default:
	}
	return true
}

func (g *consulGateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, interrupt := context.WithCancel(r.Context())
	defer interrupt()
	g.mu.Lock()
	g.passing[r] = interrupt
	g.mu.Unlock()
	if !g.refuse(w, r) {
		g.proxy.ServeHTTP(w, r.WithContext(ctx))
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.passing, r)
}

func TestGateways404IsNotAbsence(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, testserver.Shared(t, testserver.Consul), 2*time.Minute)
	g := newConsulGateway(f)
	direct := f.OpenURL(g.direct)
	f.Must(fixture.ErrOf(direct.Nodes().Create(f.Ctx, "/node", nil)))
	f.Must(fixture.ErrOf(direct.Mutex("/job").Lock(f.Ctx)))

	for name, read := range map[string]func(coord.Session) error{
		"Get":          func(s coord.Session) error { return fixture.ErrOf(s.Nodes().Get(f.Ctx, "/node")) },
		"Exists":       func(s coord.Session) error { return fixture.ErrOf(s.Nodes().Exists(f.Ctx, "/node")) },
		"Children":     func(s coord.Session) error { return fixture.ErrOf(s.Nodes().Children(f.Ctx, "/")) },
		"Delete":       func(s coord.Session) error { return s.Nodes().Delete(f.Ctx, "/node") },
		"Participants": func(s coord.Session) error { return fixture.ErrOf(s.Mutex("/job").Participants(f.Ctx)) },
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture.New(t, f.Server, patience)
			s := f.OpenURL(g.url, coord.WithRetryPolicy(coord.RetryNTimes(0, time.Millisecond)))
			g.answer(http.StatusNotFound, "")
			defer g.answer(0, "")
			f.WantErr(read(s), coord.ErrUnavailable)
		})
	}
}

func TestGateways404CostsNoHold(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, testserver.Shared(t, testserver.Consul), 2*time.Minute)
	g := newConsulGateway(f, "session_timeout=60s")
	rival := f.OpenURL(g.direct).Mutex("/job")
	hold, err := f.OpenURL(g.url).Mutex("/job").Lock(f.Ctx)
	f.Must(err)

	// The holder's watch of its entry asks again only after it has judged an answer.
	g.answer(http.StatusNotFound, "")
	for range 5 {
		select {
		case <-g.refusals:
		case <-hold.Context().Done():
		case <-f.Ctx.Done():
			t.Fatal("the holder stopped asking")
		}
	}
	g.answer(0, "")
	f.Must(hold.Err())
	f.WantErr(fixture.ErrOf(rival.TryLock(f.Ctx)), coord.ErrLocked)
	f.Must(hold.Release())
	f.Must(fixture.ErrOf(rival.Lock(f.Ctx)))
}

// denyNativeKey takes a lock, and has the gateway deny the watch of its native key. It returns
// once the holder has been turned away several times.
func denyNativeKey(f *fixture.Fixture) (g *consulGateway, hold coord.Hold, rival coord.Mutex) {
	f.Helper()
	g = newConsulGateway(f, "native_locks=true", "session_timeout=10m") // longer than the test lasts
	rival = f.OpenURL(g.direct).Mutex("/job")
	reports := make(chan error, 1)
	holder := f.OpenURL(g.url, coord.WithHook(func(_ context.Context, e coord.Event) {
		if e.Kind == coord.EventTurnedAway && e.Path == "/job" {
			select {
			case reports <- e.Err:
			default:
			}
		}
	}))
	hold, err := holder.Mutex("/job").Lock(f.Ctx)
	f.Must(err)
	g.answer(http.StatusForbidden, f.Namespace+"/job")
	f.WantErr(fixture.Receive(f, reports, "the denial to be reported"), coord.ErrDenied)
	for range 3 {
		fixture.Receive(f, g.refusals, "the holder to ask again")
	}
	f.Must(hold.Err())
	f.WantErr(fixture.ErrOf(rival.TryLock(f.Ctx)), coord.ErrLocked)
	return g, hold, rival
}

func TestUnreadableNativeKeyIsFreedByRelease(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, testserver.Shared(t, testserver.Consul), 2*time.Minute)
	_, hold, rival := denyNativeKey(f)
	f.Must(hold.Release())
	f.Must(fixture.ErrOf(rival.Lock(f.Ctx)))
}

func TestUnreadableNativeKeyIsWatchedAgain(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, testserver.Shared(t, testserver.Consul), 2*time.Minute)
	g, hold, _ := denyNativeKey(f)
	operator, err := f.Server.ConsulClient()
	f.Must(err)
	f.Must(fixture.ErrOf(operator.KV().Delete(f.Namespace[1:]+"/job", nil)))
	g.answer(0, "")
	fixture.Receive(f, hold.Context().Done(), "the hold to end")
	f.WantErr(hold.Err(), coord.ErrLost)
}
