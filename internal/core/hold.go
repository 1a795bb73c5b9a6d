package core

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// Hold is one owner's count on a granted ticket. It implements coord.Hold.
type Hold struct {
	holding
	ticket *ticket
	outer  *Hold // the hold of the same kind and path that this one's context came from
	since  time.Time
	term   bool          // the holder is a leader
	place  *list.Element // in ticket.holds

	releaseOnce sync.Once
	releaseErr  error

	letGoOnce sync.Once // sets the next two
	lost      error     // why the hold had ended before
	last      bool      // no other hold keeps the entry
}

// ownerKey finds a hold in the contexts derived from its own.
type ownerKey struct {
	s    *Session
	path string
	kind driver.Kind
}

func (h *Hold) parts() []part { return []part{h} }

// prepareHold returns a hold that does not count until it is given to addHold.
func (t *ticket) prepareHold(ctx context.Context, term bool) *Hold {
	h := &Hold{ticket: t, term: term, since: time.Now()}
	values := context.WithoutCancel(ctx)
	if t.claim.Role == Locker {
		key := ownerKey{t.lease.s, t.claim.Path, t.claim.Kind}
		h.outer, _ = ctx.Value(key).(*Hold)
		values = context.WithValue(values, key, h)
	}
	h.begin(values, t.lease)
	return h
}

// addHold counts one more owner. The caller holds lease.mu, and has seen that
// neither the lease nor the ticket has ended.
func (t *ticket) addHold(h *Hold) {
	h.place = t.holds.PushBack(h)
	t.owners++
	if h.term {
		t.report(h.ctx, EventElected, t.asked, nil)
	}
}

// holdIn returns the innermost hold of one lock that ctx derives from, or nil. Its outer is the next.
func (s *Session) holdIn(ctx context.Context, path string, kind driver.Kind) *Hold {
	h, _ := ctx.Value(ownerKey{s, path, kind}).(*Hold)
	return h
}

// refuseUpgrade fails if ctx derives from a live read hold.
func (s *Session) refuseUpgrade(ctx context.Context, path string) error {
	for h := s.holdIn(ctx, path, driver.Read); h != nil; h = h.outer {
		if h.Err() == nil {
			return ErrUpgrade
		}
	}
	return nil
}

// reenter returns one more hold if ctx derives from a live one, and else nil.
func (s *Session) reenter(ctx context.Context, path string, kind driver.Kind) *Hold {
	if ctx.Err() != nil {
		return nil
	}
	for outer := s.holdIn(ctx, path, kind); outer != nil; outer = outer.outer {
		t := outer.ticket
		h := t.prepareHold(ctx, false)
		t.lease.endIfLapsed()
		t.lease.mu.Lock()
		live := outer.ctx.Err() == nil
		if live {
			t.addHold(h)
		}
		t.lease.mu.Unlock()
		if live {
			return h
		}
	}
	return nil
}

// end cancels the hold's context. The caller holds lease.mu.
func (h *Hold) end(cause error) {
	if !h.stop(cause) {
		return
	}
	t := h.ticket
	t.holds.Remove(h.place)
	if h.term {
		delete(t.lease.stepDown, h)
		t.report(h.ctx, EventDeposed, h.since, cause)
	}
}

// Token returns the fencing token.
func (h *Hold) Token() uint64 { return h.ticket.token() }

// Release ends the hold. The last one on a ticket frees the entry.
func (h *Hold) Release() error {
	h.releaseOnce.Do(func() { h.releaseErr = h.releaseWithin(context.Background()) })
	return h.releaseErr
}

// releaseWithin is Release that waits for the server no longer than ctx. The session frees the entry all the same.
func (h *Hold) releaseWithin(ctx context.Context) error {
	h.letGoOnce.Do(func() { h.last, h.lost = h.letGo() })
	if t := h.ticket; h.last && h.lost == nil && t.awaitLeft(ctx) && t.vanished {
		return errDeleted
	}
	return h.lost
}

func (h *Hold) letGo() (last bool, lost error) {
	t, l := h.ticket, h.lease
	l.endIfLapsed()
	l.mu.Lock()
	lost = context.Cause(h.ctx)
	h.end(ErrReleased)
	if lost == nil {
		h.deadline = time.Now()
	}
	t.owners--
	last = t.owners == 0
	if last && t.endLocked(ErrReleased) {
		t.report(h.ctx, EventReleased, t.since, nil)
	}
	if last {
		l.stopAwaiting(&t.awaited)
	}
	l.mu.Unlock()

	if last {
		t.leave()
	}
	t.emitReported()
	return last, lost
}

// BeginTerm starts a term of leadership on a Candidate's hold, once the session is
// healthy. A suspension ends the term unless rideOut is set; h keeps its place.
// The term must be released too. If ctx ends later, that does not end it.
func BeginTerm(ctx context.Context, h *Hold, rideOut bool) (*Hold, error) {
	t := h.ticket
	waiting, cancel := Both(ctx, h.ctx)
	defer cancel()
	rider := t.lease.s.Task(t.lease.s.Trial()).Rider(t.claim.Path)
	for failures := 0; ; failures++ {
		if term, ended := h.tryTerm(rideOut); term != nil || ended != nil {
			t.emitReported()
			return term, ended
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		// The entry may have been deleted while nobody could watch it.
		err := t.lease.pause(waiting, failures)
		if err == nil {
			err = t.line.relist(waiting)
		}
		if errors.Is(err, driver.ErrDenied) && rider.RideOut(waiting, err) { // It keeps its place, as a waiter does.
			continue
		}
		if driverr.Answered(err) {
			return nil, err
		}
	}
}

// tryTerm returns neither a term nor an error if the line must be listed first.
func (h *Hold) tryTerm(rideOut bool) (term *Hold, ended error) {
	t, l, ln := h.ticket, h.lease, h.ticket.line
	next := t.prepareHold(h.ctx, true)
	l.endIfLapsed()
	ln.update(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		ended = context.Cause(h.ctx)
		if ended != nil || l.suspended || ln.suspensions != l.suspensions.Load() || !ln.rules.Trusted() {
			return
		}
		term = next
		t.addHold(term)
		if !rideOut {
			l.stepDown[term] = struct{}{}
		}
	})
	return term, ended
}

// SteppedDown reports whether a term ended only because of a suspension.
func SteppedDown(h *Hold) bool { return errors.Is(context.Cause(h.ctx), errSuspended) }

// Interrupt ends the hold's context. The entry stays until Release.
func Interrupt(h *Hold, cause error) {
	l := h.lease
	l.mu.Lock()
	h.end(cause)
	l.mu.Unlock()
	h.ticket.emitReported()
}
