package schedule

import (
	"cmp"
	"context"
	"time"

	"github.com/coord/coord/internal/skew"
)

// This file decides when a replica gets in line for a tick, so that mostly just one does. It only
// saves work: what a replica may do in its turn follows from the lock and the record alone.

const (
	// rankStep is how much longer a replica waits than the one ranked before it, at most.
	rankStep = time.Second
	// rankLife is how long a replica goes by its rank while no tick is due.
	rankLife = 10 * time.Second
	// enoughInLine is a runner, and a replica that takes over if the runner dies.
	enoughInLine = 2
)

// A vigil is a replica's wait for those ranked before it to see to a tick.
type vigil struct {
	since    time.Time // when the tick is due, or when it was first seen to be
	extended bool
}

// until returns when the wait is over. A tick is due at due, which is zero if one is running.
func (v *vigil) until(due, now time.Time, patience time.Duration) time.Time {
	start := now
	if due.After(now) {
		start = due
	}
	switch {
	case v.since.IsZero() || due.After(v.since) || v.since.After(start):
		*v = vigil{since: start}
	case !v.extended && now.Sub(v.since) > patience+rankStep:
		// An outage has held this look up, and probably those of all the others. They line up afresh.
		*v = vigil{since: now, extended: true}
	}
	return v.since.Add(patience)
}

// window returns the time within which a tick should start: before it is missed, and before the next.
func (cfg Config) window(tick time.Time) time.Duration {
	window := min(cmp.Or(cfg.Grace, defaultGrace), defaultGrace)
	if next := cfg.When.Next(tick); next.After(tick) {
		window = min(window, next.Sub(tick))
	}
	return window
}

// patience returns how long a replica leaves a tick to those ranked before it. It rises with
// the rank, and stays so far within the window that even the last replica is in time.
func patience(rank int, window time.Duration) time.Duration {
	share := 0.75 * float64(rank) / float64(rank+2)
	return min(time.Duration(rank)*rankStep, time.Duration(share*float64(window)))
}

// holdBack returns how long to sleep before the next look at the record, or zero to get in line now.
func (r *replica) holdBack(ctx context.Context, rec record) (time.Duration, error) {
	now := skew.Now(ctx)
	next, err := r.next(rec.position(now))
	due := next
	switch {
	case err != nil:
		return 0, err
	case !r.unrecorded.IsZero(): // Any other replica would run the tick again.
		return 0, nil
	case !rec.Running.IsZero(): // Only the lock tells whether its runner is alive.
		due = time.Time{}
	case next.IsZero(): // The schedule is over.
		due = now.Add(maxSleep)
	}
	maxAge := rankLife
	if !due.After(now) {
		maxAge = 0
	}
	rank, err := r.roster.rank(ctx, maxAge)
	if err != nil {
		return 0, err
	}
	window := r.window(cmp.Or(rec.Running, next))
	if end := r.vigil.until(due, now, patience(rank, window)); end.After(now) {
		return max(end.Sub(skew.Now(ctx)), 1), nil
	}
	r.vigil.extended = true // Having taken over, it catches up without a pause.
	if rank == 0 {
		return 0, nil
	}
	if line, err := r.lock.Line(ctx); err != nil || len(line) < enoughInLine {
		return 0, err
	}
	pause := max(window/4, 1)
	if left := next.Add(window).Sub(now); rec.Running.IsZero() && left > 0 {
		// Those in line may be dead, so the last look must come just before the tick is missed.
		return min(pause, max(left/2, rankStep/4)), nil
	}
	r.vigil = vigil{}
	return pause, nil
}
