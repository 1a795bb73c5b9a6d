package core

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/wait"
)

// A rebuff is a denial or a refusal that may pass: a token webhook is down, or a queue on the
// server is full. No client can tell one from a missing right but by trying again. So work that
// runs until it is closed is on trial at first, and gives up if it meets only rebuffs for the
// connect timeout. Once it has got going, it rides out rebuffs for good.

const (
	// Forever is the patience of work that has got going.
	Forever time.Duration = math.MaxInt64

	// maxRebuffPause bounds how long work lags behind a server that has recovered.
	maxRebuffPause = 3 * time.Second
	// calm is how long after a rebuff's pause the next one counts as news.
	calm = 5 * time.Second
	// remindAfter is how often rebuffs that go on are reported again.
	remindAfter = time.Minute
)

// IsRebuff reports whether err is a denial or a refusal that may pass.
func IsRebuff(err error) bool {
	return driverr.Is(err, driver.ErrDenied, driver.ErrRefused) &&
		!driverr.Is(err, ErrInvalid, ErrClosed, errors.ErrUnsupported) &&
		!MovedForGood(err)
}

// A Task is work whose loops share one patience with rebuffs. It is safe for concurrent use.
type Task struct {
	s        *Session
	patience atomic.Int64

	mu       sync.Mutex
	rebuffed map[*Rider]rebuffs
}

// rebuffs are those that a loop has met since it last made progress.
type rebuffs struct {
	since  time.Time
	latest error
}

// Task returns work that gives up after rebuffs that have lasted for patience.
func (s *Session) Task(patience time.Duration) *Task {
	t := &Task{s: s}
	t.patience.Store(int64(patience))
	return t
}

// Trial is the patience of work that has yet to get going.
func (s *Session) Trial() time.Duration { return s.cfg.ConnectTimeout }

// GotGoing ends the task's trial.
func (t *Task) GotGoing() { t.patience.Store(int64(Forever)) }

type taskKey struct{}

// Adopt returns a context whose watches are loops of the task. It must not reach a program's own code.
func (t *Task) Adopt(ctx context.Context) context.Context {
	return context.WithValue(ctx, taskKey{}, t)
}

// Trouble returns the latest rebuff of the loop that has been held up for longest, or nil if none is.
func (t *Task) Trouble() (since time.Time, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.rebuffed {
		if err == nil || r.since.Before(since) {
			since, err = r.since, r.latest
		}
	}
	return since, err
}

// A Rider takes one loop through rebuffs. One goroutine uses it at a time.
type Rider struct {
	task     *Task
	decisive bool // the task gets going when this loop does
	path     string

	since    time.Time // of the first rebuff after the last progress, or zero
	failures int       // progress does not reset it, so that a loop that fails halfway backs off too
	resumed  time.Time // when the last pause ends
	reported time.Time
}

// Rider returns a rider for one of the task's loops. The path is for events. Before the loop
// is dropped from a task that goes on, it must call Stop.
func (t *Task) Rider(path string) *Rider { return &Rider{task: t, path: path} }

// DecisiveRider is Rider for a loop whose first Progress ends the task's trial.
func (t *Task) DecisiveRider(path string) *Rider { return &Rider{task: t, decisive: true, path: path} }

// Rider returns a rider for a loop that is on trial until its first Progress, unless a task has adopted ctx.
func (s *Session) Rider(ctx context.Context, path string) *Rider {
	if t, ok := ctx.Value(taskKey{}).(*Task); ok {
		return t.Rider(path)
	}
	return s.Task(s.Trial()).DecisiveRider(path)
}

// Progress says that the server has done what the loop needs.
func (r *Rider) Progress() {
	if r.Stop(); r.decisive {
		r.task.GotGoing()
	}
}

// Stop says that the loop is no longer held up.
func (r *Rider) Stop() {
	if r.since.IsZero() {
		return
	}
	r.since = time.Time{}
	r.task.mu.Lock()
	defer r.task.mu.Unlock()
	delete(r.task.rebuffed, r)
}

// Trouble is that of the rider's task. Any goroutine may call it.
func (r *Rider) Trouble() (since time.Time, err error) { return r.task.Trouble() }

// RideOut reports whether the loop is to try again after err. If so, it has told the hooks
// and the logger, and has paused. The next try finds out if ctx has ended or the session is closed.
func (r *Rider) RideOut(ctx context.Context, err error) bool {
	return !r.Exhausted() && r.Persist(ctx, err)
}

// Exhausted reports whether the loop has used up its task's patience.
func (r *Rider) Exhausted() bool {
	patience := time.Duration(r.task.patience.Load())
	return patience == 0 || !r.since.IsZero() && time.Since(r.since) >= patience
}

// Persist is RideOut for a loop that goes on even when it is exhausted.
func (r *Rider) Persist(ctx context.Context, err error) bool {
	if !r.note(ctx, err) {
		return false
	}
	waiting, cancel := Both(ctx, r.task.s.ctx)
	defer cancel()
	_ = wait.Sleep(waiting, time.Until(r.resumed))
	return true
}

// note is Persist for a loop that has a pace of its own.
func (r *Rider) note(ctx context.Context, err error) bool {
	if !IsRebuff(err) {
		return false
	}
	t, now := r.task, time.Now()
	if r.since.IsZero() {
		r.since = now
	}
	t.mu.Lock()
	if t.rebuffed == nil {
		t.rebuffed = map[*Rider]rebuffs{}
	}
	t.rebuffed[r] = rebuffs{r.since, err}
	t.mu.Unlock()

	if now.Sub(r.resumed) > calm {
		r.failures = 0
	}
	if r.failures == 0 || now.Sub(r.reported) > remindAfter {
		r.reported = now
		// Renewals and the watches that end holds come here, and must not wait for a hook.
		e := Event{Kind: EventTurnedAway, Path: r.path, Duration: now.Sub(r.since), Err: err}
		t.s.spawn(func() { t.s.emit(context.WithoutCancel(ctx), e) })
	}
	r.resumed = now.Add(doubling(r.failures, min(t.s.cfg.SessionTimeout/5, maxRebuffPause)))
	r.failures++
	return true
}

// Do repeats attempt for as long as RideOut allows, and counts its success as Progress.
func (r *Rider) Do(ctx context.Context, attempt func() error) error {
	for {
		err := attempt()
		if err == nil {
			r.Progress()
			return nil
		}
		if !r.RideOut(ctx, err) {
			return err
		}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return interrupted(ctx, err)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}
