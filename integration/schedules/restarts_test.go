//go:build unix

package schedules

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/skew"
	"github.com/coord/coord/recipes/schedule"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// The clocks are many ticks apart, and nothing is caught up. The grace only keeps a
// slow machine from making a tick late.
func TestSkewedReplicasRestartedInTurn(t *testing.T) {
	const interval, ticks = 25 * time.Millisecond, 200
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(f *fixture.Fixture) {
		var mu sync.Mutex
		var ran []time.Time
		byReplica := map[int]int{}
		count := func() int {
			mu.Lock()
			defer mu.Unlock()
			return len(ran)
		}
		onlySuccess := coord.WithHook(func(_ context.Context, e coord.Event) {
			if e.Kind == coord.EventTickFailed || e.Kind == coord.EventTickLate || e.Kind == coord.EventTickSkipped {
				f.Errorf("%v: %+v", e.Kind, e)
			}
		})
		start := func(i int) (stop func()) {
			session := f.OpenURL(f.URL("session_timeout=40s"), onlySuccess)
			ctx, cancel := context.WithCancel(skew.With(f.Ctx, time.Duration(i-1)*400*time.Millisecond))
			job := func(ctx context.Context, tick time.Time, _ coord.Hold) error {
				time.Sleep(interval / 5) // So that stops come during jobs.
				mu.Lock()
				defer mu.Unlock()
				ran = append(ran, tick)
				byReplica[i]++
				return ctx.Err()
			}
			result := make(chan error, 1)
			f.Go(func() {
				result <- schedule.Run(ctx, session, path, schedule.Config{When: schedule.Every(interval), Grace: time.Hour, Job: job})
			})
			return func() {
				cancel()
				f.Must(fixture.Receive(f, result, "a replica to stop"))
				f.Must(session.Close())
			}
		}
		awaitTicks := func(n int) {
			want := count() + n
			f.Eventually("more ticks", func() bool { return count() >= want })
		}

		f.MaxPause = interval
		stops, restarts := []func(){start(0), start(1), start(2)}, 0
		for ; count() < ticks || restarts < 2*len(stops); restarts++ {
			i := restarts % len(stops)
			stops[i]()
			awaitTicks(2) // If this was the fastest, the next has to run them.
			stops[i] = start(i)
			awaitTicks(2)
		}
		for _, stop := range stops {
			stop()
		}
		for i := 1; i < len(ran); i++ {
			if ran[i].Sub(ran[i-1]) != interval {
				f.Errorf("the tick of %v follows that of %v", ran[i], ran[i-1])
			}
		}
		f.Logf("%d ticks through %d restarts; by replica: %v", len(ran), restarts, byReplica)
	})
}
