package schedule

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/skew"
	"github.com/coord/coord/recipes/internal/recipe"
)

var errPanicked = errors.New("schedule: the job panicked")

// A turn is one hold of the lock, under which at most one tick runs.
type turn struct {
	*replica
	mutex  coord.Mutex
	hold   coord.Hold
	record record
	node   coord.Node // the record's
}

func (r *replica) takeTurn(ctx context.Context) (err error) {
	t := &turn{replica: r, mutex: r.site.Session.Mutex(r.lock.Path)}
	err = recipe.Under(ctx, r.roster.stay, func(ctx context.Context) (err error) {
		t.hold, err = t.mutex.Lock(r.lock.Label(ctx, label))
		return err
	})
	if err != nil {
		return err
	}
	defer t.hold.Release()
	var displaced bool
	err = recipe.Under(ctx, t.hold, func(ctx context.Context) (err error) {
		if t.record, t.node, err = r.store.read(ctx); err == nil {
			_, displaced, err = r.roster.rival(ctx, t.record)
		}
		return err
	})
	if err = cmp.Or(err, ctx.Err()); err != nil || displaced {
		return err
	}
	switch running := t.record.Running; {
	case running.IsZero():
		if err := t.begin(ctx); err != nil || t.record.Running.IsZero() {
			return err
		}
	case running.Equal(r.unrecorded):
		return t.finish()
	}
	return t.runJob(ctx, t.record.Running.UTC())
}

// begin records what is skipped, and the start of the next tick if one is due. It reports
// first: a replica that dies in between then leaves a report too many, not one too few.
func (t *turn) begin(ctx context.Context) error {
	now := skew.Now(ctx)
	p := t.plan(t.record.position(now), now)
	if p.first.IsZero() {
		return nil // Another replica has been quicker.
	}
	if p.skipped > 0 {
		t.report(ctx, core.Event{Kind: core.EventTickSkipped, Tick: p.first, Count: p.skipped, Duration: now.Sub(p.first)})
	}
	if !p.tick.IsZero() && t.missed(p.tick, now) {
		t.report(ctx, core.Event{Kind: core.EventTickLate, Tick: p.tick, Duration: now.Sub(p.tick)})
	}
	return t.write(t.record.apply(p, now))
}

// runJob runs a tick that the record has as running.
func (t *turn) runJob(ctx context.Context, tick time.Time) (err error) {
	// The job gets a hold of its own, so that to release it does not free the lock.
	hold, err := t.mutex.Lock(t.hold.Context())
	if err != nil {
		return cmp.Or(t.hold.Err(), err)
	}
	began, failure := time.Now(), errPanicked
	defer func() {
		outcome := core.Event{Kind: core.EventTickRan, Tick: tick, Token: hold.Token(), Duration: time.Since(began)}
		lost := hold.Release()
		// A job that has been told to stop may return anything, so it is not believed.
		if lost == nil && (ctx.Err() == nil || !errors.Is(failure, context.Canceled)) {
			err = t.finish()
		}
		if outcome.Err = cmp.Or(lost, failure); outcome.Err != nil {
			outcome.Kind = core.EventTickFailed
		}
		t.hold.Release() // The next tick need not wait for a hook.
		t.report(ctx, outcome)
	}()
	failure = t.Job(hold.Context(), tick, hold)
	return nil
}

// finish records the end of the running tick. If that fails, a later turn may succeed.
func (t *turn) finish() error {
	rec := t.record
	t.unrecorded, rec.Running = rec.Running, time.Time{}
	if err := t.write(rec); err != nil {
		return err
	}
	t.unrecorded = time.Time{}
	return nil
}

func (t *turn) write(rec record) (err error) {
	rec.Schedule = t.roster.own.id
	t.record = rec
	t.node, err = t.store.write(t.hold, rec, t.node)
	return err
}
