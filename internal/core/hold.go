package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// Held is embedded in coord.Hold. It keeps other implementations out, and shows
// which entries a hold stands for.
type Held interface{ parts() []*Hold }

// Hold is one owner's count on a granted ticket. It implements coord.Hold.
type Hold struct {
	ticket *ticket
	outer  *Hold // the hold of the same kind and path that this one's context came from
	ctx    context.Context
	cancel context.CancelCauseFunc
	since  time.Time
	term   bool // the holder is a leader

	releaseOnce sync.Once
	releaseErr  error

	// Guarded by s.mu.
	stepsDown bool      // a suspension ends it
	deadline  time.Time // fixed once the hold has ended
	groups    []context.CancelCauseFunc
}

// ownerKey finds a hold in the contexts derived from its own.
type ownerKey struct {
	s    *Session
	path string
	kind driver.Kind
}

func (h *Hold) parts() []*Hold { return []*Hold{h} }

func partsOf(held []Held) (holds []*Hold) {
	for _, h := range held {
		holds = append(holds, h.parts()...)
	}
	return holds
}

// newHold counts one more owner. The caller holds s.mu.
func (t *ticket) newHold(ctx context.Context, term bool) *Hold {
	h := &Hold{ticket: t, term: term, since: time.Now()}
	values := context.WithoutCancel(ctx)
	if t.claim.Role == Locker {
		key := ownerKey{t.session(), t.claim.Path, t.claim.Kind}
		h.outer, _ = ctx.Value(key).(*Hold)
		values = context.WithValue(values, key, h)
	}
	h.ctx, h.cancel = context.WithCancelCause(values)
	t.holds = append(t.holds, h)
	t.owners++
	if term {
		t.report(h.ctx, EventElected, t.asked, nil)
	}
	return h
}

// owner returns h or the nearest live hold outside it, if any. The caller holds s.mu.
func (h *Hold) owner() *Hold {
	for ; h != nil; h = h.outer {
		if h.ticket.line.lease.live(); h.ctx.Err() == nil {
			return h
		}
	}
	return nil
}

func (s *Session) owns(ctx context.Context, path string, kind driver.Kind) bool {
	h, _ := ctx.Value(ownerKey{s, path, kind}).(*Hold)
	s.mu.Lock()
	defer s.unlock()
	return h.owner() != nil
}

// reenter returns one more hold if ctx derives from a live one, and else nil.
func (s *Session) reenter(ctx context.Context, path string, kind driver.Kind) *Hold {
	h, _ := ctx.Value(ownerKey{s, path, kind}).(*Hold)
	if h == nil || ctx.Err() != nil {
		return nil
	}
	s.mu.Lock()
	defer s.unlock()
	if h = h.owner(); h == nil {
		return nil
	}
	return h.ticket.newHold(ctx, false)
}

// end cancels the hold's context. The caller holds s.mu.
func (h *Hold) end(cause error) {
	if h.ctx.Err() != nil {
		return
	}
	t := h.ticket
	h.deadline = t.line.lease.deadline
	if errors.Is(cause, errExpired) || errors.Is(cause, errDeleted) || errors.Is(cause, ErrClosed) {
		h.deadline = time.Now()
	}
	h.cancel(cause)
	for _, cancel := range h.groups {
		cancel(cause)
	}
	t.holds = slices.DeleteFunc(t.holds, func(other *Hold) bool { return other == h })
	if h.term {
		t.report(h.ctx, EventDeposed, h.since, cause)
	}
}

// Context ends when the hold does.
func (h *Hold) Context() context.Context { return h.ctx }

// Token returns the fencing token.
func (h *Hold) Token() uint64 { return h.ticket.token() }

// Err returns nil while the hold is safe to act on.
func (h *Hold) Err() error {
	h.ticket.line.lease.checkClock()
	return context.Cause(h.ctx)
}

// Deadline returns the earliest that the server could hand the lock on.
func (h *Hold) Deadline() time.Time {
	s := h.ticket.session()
	s.mu.Lock()
	defer s.unlock()
	if h.ctx.Err() != nil {
		return h.deadline
	}
	return h.ticket.line.lease.deadline
}

// Release ends the hold. The last one on a ticket frees the entry.
func (h *Hold) Release() error {
	h.releaseOnce.Do(func() { h.releaseErr = h.release() })
	return h.releaseErr
}

func (h *Hold) release() error {
	t, s := h.ticket, h.ticket.session()
	s.mu.Lock()
	t.line.lease.live()
	lost := context.Cause(h.ctx)
	h.end(ErrReleased)
	if lost == nil {
		h.deadline = time.Now()
	}
	t.owners--
	last := t.owners == 0
	if last {
		if t.active() {
			t.report(h.ctx, EventReleased, t.held, nil)
		}
		t.leave()
	}
	s.unlock()
	if !last || lost != nil {
		return lost
	}

	t.awaitLeft(context.Background())
	s.mu.Lock()
	defer s.unlock()
	if t.vanished {
		return errDeleted
	}
	return nil
}

// Term starts a term of leadership on a Candidate's hold, once the session is
// healthy. A suspension ends the term unless rideOut is set; h keeps its place.
// The term must be released too. If ctx ends later, that does not end it.
func (h *Hold) Term(ctx context.Context, rideOut bool) (*Hold, error) {
	t, l, s := h.ticket, h.ticket.line.lease, h.ticket.session()
	waiting, cancel := Both(ctx, h.ctx)
	defer cancel()
	for failures := 0; ; failures++ {
		s.mu.Lock()
		l.live()
		ended := context.Cause(h.ctx)
		sure := s.link.state.healthy() && t.line.wary == 0
		var term *Hold
		if ended == nil && sure {
			term = t.newHold(h.ctx, true)
			term.stepsDown = !rideOut
		}
		s.unlock()
		switch {
		case term != nil || ended != nil:
			return term, ended
		case ctx.Err() != nil:
			return nil, ctx.Err()
		}
		// The entry may have been deleted while nobody could watch it.
		err := l.pause(waiting, failures)
		if err == nil {
			err = t.line.list(waiting)
		}
		if driverr.Answered(err) {
			return nil, err
		}
	}
}

// SteppedDown reports whether a term ended only because of a suspension.
func (h *Hold) SteppedDown() bool { return errors.Is(context.Cause(h.ctx), errSuspended) }

// Interrupt ends the hold's context. The entry stays until Release.
func (h *Hold) Interrupt(cause error) {
	s := h.ticket.session()
	s.mu.Lock()
	defer s.unlock()
	h.end(cause)
}

// fenceErr is the error of a write whose fence has ended.
func (h *Hold) fenceErr() error {
	cause := context.Cause(h.ctx)
	if errors.Is(cause, ErrLost) {
		return cause
	}
	return fmt.Errorf("%w: %w", ErrLost, cause)
}
