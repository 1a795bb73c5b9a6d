package core

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// MaxIDSize is the most bytes that a contender's id may have.
const MaxIDSize = 1024

// A Role says what a hold is for.
type Role int

const (
	// Locker holds a lock, and may re-enter it.
	Locker Role = iota
	// Permittee holds one of a semaphore's permits.
	Permittee
	// Leader leads for as long as it holds.
	Leader
	// Candidate holds the first place of an election, and leads in terms.
	Candidate
)

// A Claim is a request for an entry. [rules.Ticket] says when it is granted.
type Claim struct {
	Path   string
	Kind   driver.Kind
	Role   Role
	ID     string // the entry's data
	Limit  int    // zero means one
	NoWait bool   // fail with ErrLocked unless the turn is now

	OnNode       bool         // the path is a node too, so it has no native lock: that would need the node's key
	Reserved     bool         // the path is one of coord's own, which programs neither name nor hear of
	HoldsAnother bool         // its caller holds a lock that is of no use without this one
	Member       *PartyMember // nil unless it joins together with other claims
	// Rider is that of a caller who tries again after a rebuff, or nil. Waiting its turn is its progress.
	Rider *Rider
}

// Check validates the claim and cleans its path.
func (c *Claim) Check() error {
	if c.Reserved {
		return nil
	}
	path, err := names.Clean(c.Path)
	switch {
	case err != nil:
		return Invalid(err)
	case path == "/":
		return Invalid(errors.New(`the root path "/" cannot be locked`))
	case len(c.ID) > MaxIDSize:
		return Invalid(fmt.Errorf("id has %d bytes, the limit is %d", len(c.ID), MaxIDSize))
	}
	c.Path = path
	return nil
}

// Acquire waits for the claim's turn. If ctx comes from a live hold on the same
// path, a Locker re-enters that hold, or downgrades it from Write to Read.
func (s *Session) Acquire(ctx context.Context, c Claim) (*Hold, error) {
	defer c.Member.Arrive()
	if err := c.Check(); err != nil {
		return nil, err
	}
	if c.Role == Locker {
		if h := s.reenter(ctx, c.Path, c.Kind); h != nil {
			return h, nil
		}
	}
	start := time.Now()
	h, err := s.acquire(ctx, c)
	if errors.Is(err, ErrLocked) && s.outwaitOverdue(ctx, c.Path) {
		h, err = s.acquire(ctx, c)
	}
	if err != nil && !c.Reserved {
		s.emit(ctx, Event{Kind: EventGaveUp, Path: c.Path, Lock: c.Kind, Duration: time.Since(start), Err: err})
	}
	return h, err
}

func (s *Session) acquire(ctx context.Context, c Claim) (*Hold, error) {
	var writer *ticket
	switch c.Kind {
	case driver.Read:
		// Re-entering keeps the write entry in place until the read entry is beside it.
		if h := s.reenter(ctx, c.Path, driver.Write); h != nil {
			defer h.releaseWithin(ctx) //nolint:errcheck // The caller's own write hold reports a loss.
			writer = h.ticket
		}
	case driver.Write:
		if err := s.refuseUpgrade(ctx, c.Path); err != nil {
			return nil, err
		}
	default:
	}

	r := s.retrier(c.Path)
	if c.Role == Candidate {
		r.policy = persistent{s}
	}
	asked := r.start
	var t *ticket
	var h *Hold
	err := r.run(ctx, func(l *lease) (err error) {
		if writer != nil && writer.ctx.Err() != nil {
			return context.Cause(writer.ctx)
		}
		if t == nil || t.ctx.Err() != nil {
			t.leave()
			t = l.enlist(c, writer, asked)
		}
		began := time.Now()
		if h, err = t.acquire(ctx); err != nil && t.ctx.Err() == nil && t.joined.Load() {
			r.met = t.trouble()
		}
		if err != nil && t.ctx.Err() != nil {
			t.leave()
			if t.joined.Load() && time.Since(began) > l.timeout {
				r.retries, r.start = 0, time.Now() // Time spent in line is no failure.
			}
			return transient(context.Cause(t.ctx))
		}
		return err
	})
	if err == nil {
		return h, nil
	}
	if t != nil && ctx.Err() != nil {
		t.noteQuitter(ctx)
	}
	t.leave()
	switch {
	case errors.Is(err, ErrLocked):
		// The caller did not mean to queue, so others should not find it there.
		t.awaitLeft(ctx)
	case c.Role == Candidate && t != nil:
		// A candidate's context ends by Close, after which the process may exit.
		t.awaitLeft(context.WithoutCancel(ctx))
	}
	if c.Rider != nil && t != nil && IsRebuff(err) {
		select { // If leaving is turned away too, each try would leave one more entry.
		case <-t.left:
		case <-t.lease.ctx.Done():
		case <-ctx.Done():
		}
	}
	return nil, err
}
