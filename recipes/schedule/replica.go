package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/skew"
	"github.com/coord/coord/recipes/internal/recipe"
)

const (
	label = "tick"
	// maxSleep bounds a wait, in case the clock is set or an operator changes the record.
	maxSleep = time.Minute
)

// A replica sleeps until a tick is due by its own clock, and only then takes the lock. So
// one that dies or freezes between ticks blocks nobody.
type replica struct {
	Config
	site, lock recipe.Site
	store      store
	roster     roster
	task       *core.Task // on trial until the replica is in the roster
	rider      *core.Rider
	vigil      vigil

	unrecorded time.Time // a tick that has finished here, while the record has it as running
	behind     bool      // the clock was far behind the record at the last look
	awaited    string    // the id of the schedule that it has reported waiting for
}

func (r *replica) run(ctx context.Context) (err error) {
	defer r.roster.leave(ctx)
	for failures := 0; ctx.Err() == nil; {
		switch err = r.step(ctx); {
		case err == nil:
			failures = 0
			r.rider.Progress()
		case passing(err) || ctx.Err() != nil:
			failures++
			r.site.Core().Pace(ctx, failures)
		case !r.rider.RideOut(ctx, err):
			return err
		}
	}
	if !r.unrecorded.IsZero() {
		return fmt.Errorf("the tick of %s has finished, but may not be recorded: %w", r.unrecorded.Format(time.RFC3339Nano), cmp.Or(err, ctx.Err()))
	}
	return nil
}

// passing reports whether an error calls for another look. The last two come from an
// operator's change to the record, or from a replica that has just left.
func passing(err error) bool {
	return unanswered(err) || errors.Is(err, coord.ErrLost) || errors.Is(err, coord.ErrBadVersion) || errors.Is(err, coord.ErrNoNode)
}

// step takes a turn if there is something to do, and else waits.
func (r *replica) step(ctx context.Context) error {
	if err := r.roster.enter(ctx); err != nil {
		return err
	}
	r.task.GotGoing()
	defer func() {
		if r.roster.stay.Err() != nil || r.roster.deleted {
			r.roster.leave(ctx)
		}
	}()
	rec, _, err := r.store.read(ctx)
	missing := errors.Is(err, coord.ErrNoNode)
	if err != nil && !missing {
		return err
	}
	if !rec.Running.Equal(r.unrecorded) {
		r.unrecorded = time.Time{}
	}
	switch other, found, err := r.roster.rival(ctx, rec); {
	case err != nil:
		return err
	case found:
		return r.standBy(ctx, other)
	case missing: // The schedule begins now.
		return r.store.create(ctx, record{Through: skew.Now(ctx), Schedule: r.roster.own.id})
	}
	r.awaited = ""
	r.checkClock(ctx, rec)
	pause, err := r.holdBack(ctx, rec)
	switch {
	case err != nil:
		return err
	case pause == 0:
		return r.takeTurn(ctx)
	}
	r.sleep(ctx, min(pause, maxSleep))
	return nil
}

// standBy waits while another schedule has the path, and says so once.
func (r *replica) standBy(ctx context.Context, other rival) error {
	if other.id != "" && other.id != r.awaited {
		r.awaited = other.id
		r.report(ctx, core.Event{Kind: core.EventBlocked, Err: fmt.Errorf(
			"the schedule %q waits until every replica of %.200q has stopped; if they are different jobs, give each its own path", r.roster.own.text, other.text)})
	}
	return recipe.Under(ctx, r.roster.stay, func(ctx context.Context) error { return r.roster.outwait(r.task.Adopt(ctx), other) })
}

func (r *replica) checkClock(ctx context.Context, rec record) {
	lag, known := rec.Through.Sub(skew.Now(ctx)), r.behind
	if r.behind = lag > maxSkew; r.behind && !known {
		r.report(ctx, core.Event{Kind: core.EventClockBehind, Duration: lag})
	}
}

func (r *replica) sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.site.Core().Context().Done():
	case <-r.roster.stay.Context().Done():
	case <-ctx.Done():
	}
}

func (r *replica) report(ctx context.Context, e core.Event) {
	e.Label = label
	r.site.Report(ctx, e)
}
