package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/recipes/schedule"
	"github.com/coord/coord/rig/testserver"
)

const (
	schedulesLoad = "schedules"
	manySchedules = 200
	startTarget   = 2 * time.Second
	// startUp is the time that each replica is given to start its schedules.
	startUp = 600 * time.Millisecond
	// afterTick is how long the entries of a tick are counted.
	afterTick = 5 * time.Second
)

// schedules measures a tick that many schedules have in common.
func schedules(ctx context.Context, kinds []testserver.Kind) error {
	if len(kinds) == 0 || !strings.Contains(schedulesLoad, *match) {
		return nil
	}
	fmt.Print("\n| Server | Schedules | Replicas | All started | Target | | Entries for each job | Most jobs on one replica | Slowest other lock |\n",
		"|---|--:|--:|--:|--:|---|--:|--:|--:|\n")
	for _, kind := range kinds {
		for _, replicas := range []int{2, 20} {
			run := &tickRun{jobsOn: make([]atomic.Int64, replicas)}
			if err := run.on(ctx, kind); err != nil {
				return fmt.Errorf("%s, %s: %w", kind, schedulesLoad, err)
			}
			var most int64
			for i := range run.jobsOn {
				most = max(most, run.jobsOn[i].Load())
			}
			fmt.Printf("| %s | %d | %d | %d ms | %d ms | %s | %.2f | %d | %d ms |\n", kind, manySchedules, replicas,
				run.allStarted.Milliseconds(), startTarget.Milliseconds(), metOrShort(run.allStarted <= startTarget),
				float64(run.entries.Load())/manySchedules, most, run.slowestLock.Milliseconds())
		}
	}
	return nil
}

// A tickRun is one tick of all the schedules, and what came of it.
type tickRun struct {
	enrolled, entries, jobs atomic.Int64
	jobsOn                  []atomic.Int64 // by replica
	allStarted, slowestLock time.Duration
}

func schedulePath(i int) string { return fmt.Sprint("/jobs/", i) }

// once is a schedule with one tick.
type once time.Time

func (o once) Next(after time.Time) time.Time {
	if after.Before(time.Time(o)) {
		return time.Time(o)
	}
	return time.Time{}
}

func (t *tickRun) count(_ context.Context, e coord.Event) {
	switch {
	case e.Kind == coord.EventAcquired && e.Entry == "replica":
		t.enrolled.Add(1)
	case (e.Kind == coord.EventAcquired || e.Kind == coord.EventGaveUp) && e.Entry == "tick":
		t.entries.Add(1)
	}
}

func (t *tickRun) on(ctx context.Context, kind testserver.Kind) error {
	r, err := newRig(kind, testserver.Options{RaiseLimits: true})
	if err != nil {
		return err
	}
	defer r.close()
	sessions, err := each(r, len(t.jobsOn)+1, func(addr string) (coord.Session, error) {
		return coord.Open(ctx, kind.URL([]string{addr}, ""), coord.WithHook(t.count))
	})
	if err != nil {
		return err
	}
	defer closeAll(sessions)
	bystander, replicas := sessions[0], sessions[1:]
	for i := range manySchedules { // Their common parent would be a bottleneck, which only a first deployment meets.
		if _, err := bystander.Nodes().Create(ctx, schedulePath(i), nil, coord.CreateParents); err != nil {
			return err
		}
	}
	tick := time.Now().Add(2*time.Second + time.Duration(len(replicas))*startUp)
	var running errgroup.Group
	for i, session := range replicas {
		t.start(ctx, &running, session, tick, &t.jobsOn[i])
		// Replicas start one after another, as in a deployment.
		for t.enrolled.Load() < int64((i+1)*manySchedules) && time.Now().Before(tick) && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
	}
	err = t.observe(ctx, bystander, tick)
	closeAll(sessions)
	if ended := running.Wait(); !errors.Is(ended, coord.ErrClosed) {
		err = errors.Join(err, ended)
	}
	return err
}

// start runs every schedule on one replica, until its session is closed.
func (t *tickRun) start(ctx context.Context, running *errgroup.Group, session coord.Session, tick time.Time, jobsHere *atomic.Int64) {
	cfg := schedule.Config{When: once(tick), Job: func(context.Context, time.Time, coord.Hold) error {
		if jobsHere.Add(1); t.jobs.Add(1) == manySchedules {
			t.allStarted = time.Since(tick)
		}
		return nil
	}}
	for i := range manySchedules {
		running.Go(func() error { return schedule.Run(ctx, session, schedulePath(i), cfg) })
	}
}

// observe takes other locks while the tick runs.
func (t *tickRun) observe(ctx context.Context, bystander coord.Session, tick time.Time) error {
	if time.Now().After(tick) {
		return errors.New("the replicas have not started before the tick")
	}
	_ = wait.Sleep(ctx, time.Until(tick))
	for i := 0; time.Since(tick) < afterTick; i++ {
		asked := time.Now()
		hold, err := bystander.Mutex(pathOf(i)).Lock(ctx)
		if err != nil {
			return err
		}
		t.slowestLock = max(t.slowestLock, time.Since(asked))
		if err := errors.Join(hold.Release(), wait.Sleep(ctx, 20*time.Millisecond)); err != nil {
			return err
		}
	}
	if jobs := t.jobs.Load(); jobs != manySchedules {
		return fmt.Errorf("%d jobs have run, not %d", jobs, manySchedules)
	}
	return nil
}
