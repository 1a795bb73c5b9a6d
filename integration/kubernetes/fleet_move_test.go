package kubernetes

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/kubernetes"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A lineMeter counts the requests that name a line's object, and their bytes both ways.
// Renewals and readings of the signposts grow with time, and so are left out.
type lineMeter struct {
	token           string
	transport       http.RoundTripper
	requests, bytes atomic.Int64
}

func (m *lineMeter) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+m.token)
	resp, err := m.transport.RoundTrip(r)
	if err == nil && strings.Contains(r.URL.String(), "coord-line-") {
		m.requests.Add(1)
		m.bytes.Add(max(r.ContentLength, 0))
		resp.Body = meteredBody{resp.Body, &m.bytes}
	}
	return resp, err
}

type meteredBody struct {
	io.ReadCloser
	bytes *atomic.Int64
}

func (b meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.bytes.Add(int64(n))
	return n, err
}

func (s *scene) awaitReady(m *move.Move, sessions int) {
	s.Helper()
	fixture.AwaitEqual(s.Fixture, "the sessions that are ready", sessions, func() int {
		status, err := m.Status(s.Ctx)
		s.Must(err)
		return len(slices.DeleteFunc(status.Sessions, func(s move.Session) bool { return !s.Ready }))
	})
}

func TestAMoveCostsEachSessionOfALargeFleetOnlyAFewRequests(t *testing.T) {
	const fleet, mostRequests, mostBytes = 40, 25, 40 << 10
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	s.Ctx = signpost.WithNotice(s.Ctx, 3*time.Second)
	transport := &http.Transport{TLSClientConfig: s.Server.Credentials().TLSConfig(), ForceAttemptHTTP2: true}
	s.Cleanup(transport.CloseIdleConnections)
	meter := &lineMeter{token: s.token, transport: transport}
	metered := kubernetes.FromClient(&http.Client{Transport: meter}, s.Server.Addr(), kubernetes.Options{Namespace: s.scope})
	pair := move.New(move.Side{Driver: metered, Namespace: "/old"}, move.Side{Driver: metered, Namespace: "/new"}).Driver()
	m := s.move(s.urlAt(s.Server.Addr(), "/old", lasting), s.urlAt(s.Server.Addr(), "/new", lasting))
	s.Must(m.Start(s.Ctx, move.Options{}))

	sessions, errs := make([]coord.Session, fleet), make([]error, fleet)
	var opening sync.WaitGroup // All at once, as after an outage.
	for i := range sessions {
		opening.Go(func() {
			sessions[i], errs[i] = coord.OpenDriver(s.Ctx, pair, coord.WithSessionTimeout(10*time.Minute), coord.WithConnectTimeout(time.Minute))
		})
	}
	opening.Wait()
	for i, session := range sessions {
		s.Must(errs[i])
		s.Cleanup(func() { _ = session.Close() })
	}
	s.awaitReady(m, fleet)
	if locks, err := sessions[0].Locks(s.Ctx, "/"); err != nil || len(locks) > 0 {
		s.Errorf("the fleet's locks are %v, with the error %v; a pass is no lock", locks, err)
	}
	result, err := m.Switch(s.Ctx, move.Options{})
	if s.Must(err); result.Sessions != fleet {
		s.Errorf("%d sessions have moved", result.Sessions)
	}
	requests, bytes := meter.requests.Load()/fleet, meter.bytes.Load()/fleet
	s.Logf("each session made %d requests for lines, with %d bytes", requests, bytes)
	if requests > mostRequests || bytes > mostBytes {
		s.Errorf("want at most %d requests and %d bytes", mostRequests, mostBytes)
	}
}

func TestAMovingSessionLetsGoOfEachSideOnKubernetes(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart().atShortNotice()
	m := s.move(s.urlAt(s.Server.Addr(), "/old", lasting), s.urlAt(s.Server.Addr(), "/new", lasting))
	s.Must(m.Start(s.Ctx, move.Options{}))
	awaitLetGo := func(side string, proxy *faultproxy.Proxy) {
		fixture.AwaitEqual(s.Within(20*time.Second), "the connections to "+side, 0, func() int { return proxy.Stats().Open })
	}
	from, to := fixture.Proxy(s, s.Server.Addr()), fixture.Proxy(s, s.Server.Addr())
	session := s.OpenURL(s.urlAt(from.Addr(), "/old", lasting) + " to " + s.urlAt(to.Addr(), "/new", lasting))
	s.awaitReady(m, 1)
	awaitLetGo("TO", to)
	s.switchUnder(m, session)
	awaitLetGo("FROM", from)
}
