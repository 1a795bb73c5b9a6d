//go:build unix

package schedules

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/schedule"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A job needs two entries. On a slow machine a replica or two may get in line behind its claimant.
func TestEntriesGrowWithTheJobsAndNotWithTheReplicas(t *testing.T) {
	const replicas, schedules, mostForAJob = 10, 6, 5
	t.Parallel()
	fixture.OnShared(t, append(testserver.Kinds(), testserver.Postgres), newScene, func(f *fixture.Fixture) {
		var entries, jobs atomic.Int64
		count := coord.WithHook(func(_ context.Context, e coord.Event) {
			if e.Entry == "tick" && (e.Kind == coord.EventAcquired || e.Kind == coord.EventGaveUp) {
				entries.Add(1)
			}
		})
		cfg := schedule.Config{When: schedule.Every(2 * time.Second), Grace: time.Hour, Job: func(context.Context, time.Time, coord.Hold) error {
			jobs.Add(1)
			return nil
		}}
		ctx, stop := context.WithCancel(f.Ctx)
		var runs sync.WaitGroup
		defer runs.Wait()
		defer stop()
		for range replicas {
			session := f.OpenURL(f.URL("session_timeout=40s"), count)
			for i := range schedules {
				runs.Go(func() {
					if err := schedule.Run(ctx, session, fmt.Sprint(path, i), cfg); err != nil {
						f.Errorf("a replica has failed: %v", err)
					}
				})
			}
		}
		entries.Store(0)
		jobs.Store(0)
		f.Eventually("two ticks", func() bool { return jobs.Load() >= 2*schedules })
		if entries, jobs := entries.Load(), jobs.Load(); entries < jobs || entries > mostForAJob*jobs {
			f.Errorf("%d jobs have made %d entries", jobs, entries)
		}
	})
}
