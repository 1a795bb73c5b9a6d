package core

import (
	"container/list"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/coord/coord/internal/wait"
)

const (
	// A throttle acts once manyQuitters callers have given up within one spell, and then for another spell.
	manyQuitters = 16
	spell        = time.Second
	// maxPatience bounds what one quitter adds to the mean, and so how long anyone is held back.
	maxPatience = 5 * time.Second
	// After fastestLasts, a caller that is alone inside sets the fastest stay anew. The server may have moved.
	fastestLasts = 10 * time.Second
)

// A Throttle keeps callers that give up from taking all of the server's time.
//
// When more callers come than can be served in time, the one whose turn it is has waited longest, and is about
// to give up. Each costs a join and a leave, and none gets a lock. So while many callers give up, a throttle lets in
// only as many as are served quickly. The others wait outside, where it costs nothing to give up.
//
// Each line has one, for the callers in that line. The lease has one more, for the joins under way.
type Throttle struct {
	mu      sync.Mutex
	inside  int
	outside list.List // of chan struct{}, oldest first

	spellBegan time.Time
	quitters   int           // in that spell
	patience   time.Duration // how long the latest quitters had waited, on average
	cancelled  float64       // the share of those that were cancelled, and met no deadline

	actsUntil time.Time
	limit     float64 // of inside, while it acts

	fastest   time.Duration // of the stays that were served
	fastestAt time.Time
}

// A stay is one caller's time inside a throttle. The zero stay is that of a caller who is not counted.
type stay struct {
	throttle *Throttle
	began    time.Time
	took     time.Duration // once it has ended
}

// Do runs a wait that ends with ctx, once the throttle lets its caller in or either context has ended.
func (t *Throttle) Do(ctx, bound context.Context, await func() error) error {
	asked := time.Now()
	stay := t.enter(ctx, bound)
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

// enter waits until the caller may go on, or either context ends. A call of the stay's end must follow.
func (t *Throttle) enter(ctx, bound context.Context) stay {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	// A caller that waits much longer than the quitters do is not one of them.
	outlasted := now.Add(2 * t.patience)
	switch {
	case t.acts(now) && t.waitsPast(ctx, outlasted):
		return stay{}
	case !t.acts(now) || float64(t.inside) < t.limit:
		t.inside++
		return stay{throttle: t, began: now}
	}
	turn := make(chan struct{})
	place := t.outside.PushBack(turn)
	for t.acts(now) && now.Before(outlasted) && ctx.Err() == nil && bound.Err() == nil {
		look := time.NewTimer(min(t.actsUntil.Sub(now), outlasted.Sub(now)))
		t.mu.Unlock()
		select {
		case <-turn:
		case <-look.C:
		case <-ctx.Done():
		case <-bound.Done():
		}
		look.Stop()
		t.mu.Lock()
		if now = time.Now(); wait.Closed(turn) {
			return stay{throttle: t, began: now}
		}
	}
	t.outside.Remove(place)
	return stay{}
}

// end makes room for another caller. A quick stay raises the limit, and a slow one
// lowers it by more. So the limit settles where most stays are quick.
func (s *stay) end(served bool) {
	t := s.throttle
	if t == nil {
		return
	}
	now := time.Now()
	s.took = now.Sub(s.began)
	t.mu.Lock()
	defer t.mu.Unlock()
	if served && (s.took < t.fastest || t.fastestAt.IsZero() || t.inside == 1 && now.Sub(t.fastestAt) > fastestLasts) {
		t.fastest, t.fastestAt = s.took, now
	}
	switch {
	case !served || !t.acts(now):
	case s.took > t.brief()+3*t.fastest:
		t.lower(0.5)
	default:
		t.limit += 0.25
	}
	// The newest go first, because they have the most time left.
	for t.inside--; t.outside.Len() > 0 && float64(t.inside) < t.limit; t.inside++ {
		close(t.outside.Remove(t.outside.Back()).(chan struct{}))
	}
}

// regret takes in that the caller has given up, at the end of its stay or later. It lowers the limit if a
// quicker stay might have helped. That is not so if the server is merely far away.
func (s *stay) regret() {
	t := s.throttle
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	unavoidable := min(t.fastest*5/4, t.patience*3/4)
	if t.acts(time.Now()) && s.took > max(t.brief(), unavoidable) {
		t.lower(2)
	}
}

// The callers of the following methods hold t.mu.

func (t *Throttle) acts(now time.Time) bool { return now.Before(t.actsUntil) }

// brief returns a time that matters little to a caller, whose lock may take several round trips.
func (t *Throttle) brief() time.Duration { return t.patience / 8 }

func (t *Throttle) lower(by float64) { t.limit = max(min(t.limit, float64(t.inside))-by, 1) }

// waitsPast reports whether a caller can be expected to. Where callers are cancelled, a deadline tells nothing.
func (t *Throttle) waitsPast(ctx context.Context, moment time.Time) bool {
	deadline, timed := ctx.Deadline()
	return t.cancelled < 0.25 && (!timed || deadline.After(moment))
}
