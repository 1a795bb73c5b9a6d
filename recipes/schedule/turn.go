package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/skew"
	"github.com/coord/coord/recipes/internal/recipe"
)

var errPanicked = errors.New("schedule: the job panicked")

// replicaMark ends the id of a replica that is in line for a turn.
const replicaMark = " (replica)"

// A turn is one hold of the replicas' lock, under which at most one tick runs. For a job it
// also takes the lock at the schedule's own path, which it shares with every other user.
type turn struct {
	*replica
	hold   coord.Hold // on the replicas' lock
	path   coord.Hold // on the path's own lock
	token  uint64     // the job's, which is that of one of the two
	record record
	node   coord.Node // the record's

	released bool
}

func (r *replica) turnMutex() coord.Mutex {
	return r.site.Session.Mutex(r.lock.Path, core.LockOption(func(c *core.Claim) { c.ID, c.Rider = c.ID+replicaMark, r.rider }))
}

func (r *replica) pathMutex() coord.Mutex {
	return r.site.Session.Mutex(r.site.Path, core.LockOption(func(c *core.Claim) { c.OnNode, c.Rider = true, r.rider }))
}

func (r *replica) takeTurn(ctx context.Context) error {
	t := &turn{replica: r}
	err := recipe.Under(ctx, r.roster.stay, func(ctx context.Context) (err error) {
		t.hold, err = r.turnMutex().Lock(r.lock.Label(ctx, label))
		return err
	})
	if err != nil {
		return err
	}
	defer t.release(ctx)
	var ready bool
	err = recipe.Under(ctx, t.hold, func(ctx context.Context) (err error) {
		ready, err = t.prepare(ctx)
		return err
	})
	if err = cmp.Or(err, ctx.Err()); err != nil || !ready {
		return err
	}
	switch {
	case t.record.Running.IsZero():
		if err := t.begin(ctx); err != nil || t.record.Running.IsZero() {
			return err
		}
	case t.record.Running.Equal(r.unrecorded):
		return t.finish(ctx)
	default: // The tick runs again, with another token.
		if err := t.start(ctx, t.record); err != nil {
			return err
		}
	}
	return t.runJob(ctx, t.record.Running.UTC())
}

// release frees the path first, so that the next turn does not find it taken.
func (t *turn) release(ctx context.Context) {
	if t.released {
		return
	}
	if t.released = true; t.path != nil {
		t.site.LetGo(ctx, t.path) // The job's own hold has reported any loss.
	}
	t.site.LetGo(ctx, t.hold)
}

// prepare reads the record, and reports whether this replica is to act on it. If that may
// start a job, it takes the path's lock.
func (t *turn) prepare(ctx context.Context) (ready bool, err error) {
	if t.record, t.node, err = t.store.read(ctx); err != nil {
		return false, err
	}
	if _, found, err := t.roster.rival(ctx, t.record); err != nil || found {
		return false, err
	}
	now := skew.Now(ctx)
	switch running := t.record.Running; {
	case running.IsZero() && t.firstDue(t.record.position(now), now).IsZero():
		return false, nil // Another replica has been quicker.
	case !running.IsZero() && running.Equal(t.unrecorded):
		return true, nil
	}
	if t.path, err = t.lockPath(ctx); err != nil {
		return false, err
	}
	return t.chooseToken(ctx)
}

// chooseToken gives the job the path's token, which is in order with those of the path's other
// holders. But whoever takes the replicas' lock alone uses the token of that line, and may be
// waiting there with a lower one. The job then gets this turn's token, unless that is stale.
func (t *turn) chooseToken(ctx context.Context) (ok bool, err error) {
	t.token = t.path.Token()
	line, err := t.turnMutex().Participants(ctx)
	if slices.ContainsFunc(line, func(p coord.Participant) bool {
		return !p.Holding && p.Token < t.token && !strings.HasSuffix(p.ID, replicaMark)
	}) {
		t.token = t.hold.Token()
		return t.token > t.record.Token, nil
	}
	return true, err
}

// lockPath takes the path's own lock, and says so if it has to wait.
func (t *turn) lockPath(ctx context.Context) (coord.Hold, error) {
	mutex, labelled := t.pathMutex(), t.site.Label(ctx, label)
	hold, err := mutex.TryLock(labelled)
	if !errors.Is(err, coord.ErrLocked) {
		return hold, err
	}
	if line, _ := mutex.Participants(ctx); len(line) > 0 { // A failure shows in the wait.
		t.report(ctx, core.Event{Kind: core.EventBlocked, Err: fmt.Errorf("a tick waits for the lock, which %q holds", line[0].ID)})
	}
	return mutex.Lock(labelled)
}

// begin records what is skipped, and the start of the next tick if one is due. It reports
// first: a replica that dies in between then leaves a report too many, not one too few.
func (t *turn) begin(ctx context.Context) error {
	now := skew.Now(ctx)
	p := t.plan(t.record.position(now), now)
	if p.first.IsZero() {
		return nil // The clock has been set back.
	}
	if p.skipped > 0 {
		t.report(ctx, core.Event{Kind: core.EventTickSkipped, Tick: p.first, Count: p.skipped, Duration: now.Sub(p.first)})
	}
	if !p.tick.IsZero() && t.missed(p.tick, now) {
		t.report(ctx, core.Event{Kind: core.EventTickLate, Tick: p.tick, Duration: now.Sub(p.tick)})
	}
	return t.start(ctx, t.record.apply(p, now))
}

// start records that a tick is running. If Run stops with no answer, the tick is left to another replica.
func (t *turn) start(ctx context.Context, rec record) error {
	ctx, cancel := recipe.WindDown(ctx)
	defer cancel()
	return t.write(ctx, rec)
}

// runJob runs a tick that the record has as running.
func (t *turn) runJob(ctx context.Context, tick time.Time) (err error) {
	hold, err := t.holdForJob()
	if err != nil {
		return cmp.Or(t.hold.Err(), t.path.Err(), err)
	}
	began, failure := time.Now(), errPanicked
	defer func() {
		outcome := core.Event{Kind: core.EventTickRan, Tick: tick, Token: hold.Token(), Duration: time.Since(began)}
		lost := hold.Release()
		if cause := hold.Err(); errors.Is(cause, coord.ErrLost) {
			lost = cause // Release gives it once for each lock.
		}
		// A job that has been told to stop may return anything, so it is not believed.
		if lost == nil && (ctx.Err() == nil || !errors.Is(failure, context.Canceled)) {
			err = t.finish(ctx)
		}
		if outcome.Err = cmp.Or(lost, failure); outcome.Err != nil {
			outcome.Kind = core.EventTickFailed
		}
		t.release(ctx) // The next tick need not wait for a hook.
		t.report(ctx, outcome)
	}()
	failure = t.Job(hold.Context(), tick, hold)
	return nil
}

// holdForJob enters both locks again, so that a job that releases its hold frees neither.
func (t *turn) holdForJob() (coord.Hold, error) {
	path, err := t.pathMutex().Lock(t.path.Context())
	if err != nil {
		return nil, err
	}
	turn, err := t.turnMutex().Lock(t.hold.Context())
	if err != nil {
		return nil, errors.Join(err, path.Release())
	}
	if t.token == turn.Token() {
		return coord.Combine(turn, path)
	}
	return coord.Combine(path, turn)
}

// finish records the end of the running tick. If that fails, a later turn may succeed.
func (t *turn) finish(ctx context.Context) error {
	ctx, cancel := recipe.Outlast(ctx, t.site.Session.Timeout())
	defer cancel()
	rec := t.record
	t.unrecorded, rec.Running = rec.Running, time.Time{}
	if err := t.write(ctx, rec); err != nil {
		return err
	}
	t.unrecorded = time.Time{}
	return nil
}

func (t *turn) write(ctx context.Context, rec record) (err error) {
	rec.Schedule, rec.Token = t.roster.own.id, cmp.Or(t.token, rec.Token)
	t.record = rec
	t.node, err = t.store.write(ctx, t.hold, rec, t.node)
	return err
}
