package consul

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// cutting ends each blocking query that the server has not answered within a limit.
func (s *scene) cutting(limit time.Duration, cuts *atomic.Int32, cut func(http.ResponseWriter)) rule {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !r.URL.Query().Has("index") {
			return false
		}
		ctx, cancel := context.WithTimeout(r.Context(), limit)
		defer cancel()
		if s.proxy.ServeHTTP(httptest.NewRecorder(), r.WithContext(ctx)); ctx.Err() == nil {
			return false // There is news, which the server will give again at once.
		}
		cuts.Add(1)
		cut(w)
		return true
	}
}

func TestQueryThatIsCutCostsNothing(t *testing.T) {
	t.Parallel()
	for name, cut := range map[string]func(http.ResponseWriter){
		"hung up on": func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"504":        func(w http.ResponseWriter) { w.WriteHeader(http.StatusGatewayTimeout) },
		"503":        func(w http.ResponseWriter) { w.WriteHeader(http.StatusServiceUnavailable) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.Consul))
			var cuts atomic.Int32
			s.stage(s.cutting(200*time.Millisecond, &cuts, cut))
			session := s.relayed(coord.WithHook(func(_ context.Context, e coord.Event) {
				if e.Err != nil && s.Ctx.Err() == nil {
					t.Errorf("a cut has caused the event %+v", e)
				}
			}))
			rival, err := s.Open().Mutex("/awaited").Lock(s.Ctx)
			s.Must(err)
			hold, err := session.Mutex("/held").Lock(s.Ctx)
			s.Must(err)
			acquired := make(chan error, 1)
			s.Go(func() { acquired <- fixture.ErrOf(session.Mutex("/awaited").Lock(s.Ctx)) })
			s.AwaitLine(session.Mutex("/awaited"), 2)
			c, err := cache.Open(s.Ctx, session, "/conf")
			s.Must(err)
			defer c.Close()

			s.MaxPause = time.Millisecond
			s.Eventually("many cuts", func() bool {
				if _, stale := c.Stale(); stale {
					t.Fatal("a cut has made the cache stale")
				}
				return cuts.Load() > 20
			})
			s.Must(hold.Err())
			s.Must(rival.Release())
			s.Must(fixture.Receive(s.Fixture, acquired, "the hand-off"))
		})
	}
}

func TestNoQueryLastsThirtySeconds(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	paths := make([]string, 600)
	for i := range paths {
		paths[i] = s.Namespace + "/large/" + strconv.Itoa(i)
	}
	s.Must(s.Server.Fill(s.Ctx, "", paths...))
	waits := make(chan time.Duration, 1)
	s.stage(func(_ http.ResponseWriter, r *http.Request) bool {
		if query := r.URL.Query(); query.Has("index") && query.Has("recurse") {
			wait, _ := time.ParseDuration(query.Get("wait"))
			select {
			case waits <- wait + wait/16: // Consul adds up to that much.
			default:
			}
		}
		return false
	})
	s.Cache(s.relayed(), "/large")
	if wait := fixture.Receive(s.Fixture, waits, "a blocking query"); wait >= 30*time.Second {
		t.Errorf("a query may last %v", wait)
	}
}
