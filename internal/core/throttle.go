package core

import (
	"container/list"
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

const (
	// A throttle acts once manyQuitters callers have given up within one spell, and then for another spell.
	manyQuitters = 16
	spell        = time.Second
	// maxPatience bounds what one quitter adds to the mean, and so how long anyone is held back.
	maxPatience = time.Minute
)

// A Throttle keeps callers that give up from taking all of the server's time.
//
// When more callers come than can be served in time, the one whose turn it is has waited longest, and is about
// to give up. Each costs a join and a leave, and none gets a lock. So while many callers give up, a throttle lets in
// only as many as are served quickly. The others wait outside, where it costs nothing to give up.
//
// Each line has one, for the callers in that line. The lease has one more, for the joins under way.
type Throttle struct {
	// few is how many stays at once are too few to have slowed each other.
	few int

	mu      sync.Mutex
	inside  int
	era     int       // rises when those inside are no longer counted
	movedAt time.Time // when a stay last began
	outside list.List // of chan stay, oldest first

	spellBegan time.Time
	quitters   int           // in that spell
	patience   time.Duration // how long the latest quitters had waited, on average
	cancelled  float64       // the share of those that were cancelled, and met no deadline

	actsUntil time.Time
	limit     float64 // of inside, while it acts

	fastest   time.Duration // of the stays that were served
	fastestAt time.Time
}

// Do runs a wait that ends with ctx, once the throttle lets its caller in or either context has ended.
func (t *Throttle) Do(ctx, bound context.Context, await func() error) error {
	asked := time.Now()
	stay := t.enter(ctx, bound, asked)
	err := await()
	if stay.end(err == nil); err != nil && ctx.Err() != nil {
		stay.regret()
		t.noteQuitter(ctx, time.Since(asked))
	}
	return err
}

// noteQuitter takes in a caller whose context has ended after it had waited so long.
func (t *Throttle) noteQuitter(ctx context.Context, waited time.Duration) {
	now, waited, cancelled := time.Now(), min(waited, maxPatience), 0.0
	if errors.Is(ctx.Err(), context.Canceled) {
		cancelled = 1
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.spellBegan) > spell {
		t.spellBegan, t.quitters = now, 0
	}
	t.quitters++
	samples := manyQuitters
	if !t.acts(now) {
		samples, t.limit = t.quitters, math.Inf(1)
	}
	t.patience += (waited - t.patience) / time.Duration(samples)
	t.cancelled += (cancelled - t.cancelled) / float64(samples)
	if t.quitters >= manyQuitters {
		t.actsUntil = now.Add(spell)
	}
}

// enter waits until a caller that has waited since asked may go on, or either context ends.
// A call of the stay's end must follow.
func (t *Throttle) enter(ctx, bound context.Context, asked time.Time) stay {
	if ctx.Done() == nil {
		return stay{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if !t.acts(now) {
		return t.admit(now)
	}
	// A caller that waits much longer than the quitters do is not one of them.
	outlasted := asked.Add(2 * t.patience)
	if t.waitsPast(ctx, outlasted) {
		return stay{}
	}
	if now.Sub(t.movedAt) > t.patience { // Nor are those inside. Their requests may be hanging.
		t.era, t.inside = t.era+1, 0
	}
	if t.hasRoom() {
		return t.admit(now)
	}
	turn := make(chan stay, 1)
	place := t.outside.PushBack(turn)
	for t.acts(now) && now.Before(outlasted) && ctx.Err() == nil && bound.Err() == nil {
		look := time.NewTimer(min(t.actsUntil.Sub(now), outlasted.Sub(now)))
		t.mu.Unlock()
		select {
		case s := <-turn:
			turn <- s // It is taken below, where no other can come.
		case <-look.C:
		case <-ctx.Done():
		case <-bound.Done():
		}
		look.Stop()
		t.mu.Lock()
		if now = time.Now(); len(turn) > 0 {
			return <-turn
		}
	}
	t.outside.Remove(place)
	return stay{}
}

// The callers of the following methods hold t.mu.

func (t *Throttle) acts(now time.Time) bool { return now.Before(t.actsUntil) }

func (t *Throttle) hasRoom() bool { return float64(t.inside) < t.limit }

func (t *Throttle) admit(now time.Time) stay {
	t.inside++
	t.movedAt = now
	return stay{throttle: t, era: t.era, company: t.inside, began: now}
}

// waitsPast reports whether a caller can be expected to. Where callers are cancelled, a deadline tells nothing.
func (t *Throttle) waitsPast(ctx context.Context, moment time.Time) bool {
	deadline, timed := ctx.Deadline()
	return t.cancelled < 0.25 && (!timed || deadline.After(moment))
}
