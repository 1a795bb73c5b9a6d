package sessions

import (
	"context"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestNoGoroutineOutlivesClose(t *testing.T) {
	t.Run("memory", func(t *testing.T) {
		checkClose(t, memory.NewURL(), func(coord.Session) {})
		checkClose(t, memory.NewURL(), memory.Disconnect)
	})
	for _, kind := range append(testserver.Kinds(), testserver.Postgres) {
		t.Run(kind.String(), func(t *testing.T) {
			server := testserver.Shared(t, kind)
			checkClose(t, server.URL(testserver.Namespace()), func(coord.Session) {})

			defer func() { fixture.Must(t, server.StartAll()) }()
			checkClose(t, server.URL(testserver.Namespace()), func(coord.Session) { fixture.Must(t, server.KillAll()) })

			defer verifyNoLeak(t)()
			if s, err := coord.Open(t.Context(), server.URL("", "connect_timeout=200ms")); err == nil {
				s.Close()
				t.Error("Open has succeeded with the server down")
			}
		})
	}
}

// verifyNoLeak returns a check for goroutines that have started since the call.
func verifyNoLeak(t *testing.T) func() {
	before := goleak.IgnoreCurrent()
	return func() {
		// One look gives a goroutine that is ending under a second, too little on a busy machine.
		err := goleak.Find(before)
		for start := time.Now(); err != nil && time.Since(start) < 5*time.Second; {
			err = goleak.Find(before)
		}
		fixture.Must(t, err)
	}
}

// checkClose closes a session that holds, waits and watches, after a fault.
func checkClose(t *testing.T, url string, fault func(coord.Session)) {
	f := fixture.New(t, nil, time.Minute)
	defer verifyNoLeak(t)() // It runs first, so only Close can have ended anything.
	s := f.OpenURL(url)
	defer s.Close()

	const path = "/lock"
	_, err := s.Mutex(path).Lock(f.Ctx)
	f.Must(err)
	_, err = coord.NewLeaderLatch(s, path, coord.LatchConfig{})
	f.Must(err)
	_, err = coord.NewLeaderSelector(s, path, coord.SelectorConfig{Lead: func(context.Context, coord.Hold) {}})
	f.Must(err)
	var callers sync.WaitGroup
	callers.Go(func() { _, _ = s.Mutex(path).Lock(f.Ctx) })
	callers.Go(func() { exhaust(s.Election(path).Observe(f.Ctx)) })
	callers.Go(func() { exhaust(s.Nodes().Watch(f.Ctx, "/node")) })
	f.AwaitLine(s.Mutex(path), 4)

	fault(s)
	_ = s.Close() // With the server down, it says that the lease is left to expire.
	callers.Wait()
	f.Must(f.Ctx.Err())
}

func exhaust[T any](seq func(func(T, error) bool)) { seq(func(T, error) bool { return true }) }
