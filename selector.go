package coord

import (
	"context"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/wait"
)

// A LeaderSelector runs a function for each term that it leads, and resigns
// once the function has returned, as Curator's does. While it waits, it rejoins
// by itself after a loss, whatever the retry policy. It is safe for concurrent use.
// It rides out denials and refusals as a [LeaderLatch] does.
//
// To see who leads, use [Session.Election] with the same path.
type LeaderSelector struct {
	c    *candidacy
	cfg  SelectorConfig
	wake wait.Bell

	queued bool // a term is wanted and has not begun; guarded by c.mu
}

// SelectorConfig configures a [LeaderSelector].
type SelectorConfig struct {
	// Lead runs for each term, and must return soon after ctx, the term's
	// context, has ended. It is required.
	Lead func(ctx context.Context, term Hold)

	// ID is how others see this candidate, in up to 1,024 bytes.
	ID string
	// AutoRequeue rejoins at the back after each term. Without it, there is one
	// term, and one more for each Requeue.
	AutoRequeue bool
	// RideOutSuspension keeps a term while the session is Suspended, as long as
	// a plain Hold would last. By default the term's context ends at once.
	RideOutSuspension bool
}

// NewLeaderSelector starts a selector, and returns without waiting for a server.
func NewLeaderSelector(s Session, path string, cfg SelectorConfig) (*LeaderSelector, error) {
	if cfg.Lead == nil {
		return nil, invalid("SelectorConfig.Lead is nil")
	}
	c, err := newCandidacy(s, path, driver.Lock, cfg.ID, cfg.RideOutSuspension)
	if err != nil {
		return nil, err
	}
	sel := &LeaderSelector{c: c, cfg: cfg, wake: make(wait.Bell, 1), queued: true}
	c.start(sel.round)
	return sel, nil
}

// round serves one term, or waits until one is wanted.
func (s *LeaderSelector) round() error {
	c := s.c
	c.mu.Lock()
	queued := s.queued
	c.mu.Unlock()
	if !queued {
		select {
		case <-s.wake:
		case <-c.ctx.Done():
		case <-c.s.Context().Done():
			return ErrClosed
		}
		return nil
	}

	head, err := c.s.Acquire(c.ctx, c.claim)
	if err != nil {
		return err
	}
	defer head.Release() //nolint:errcheck // The term's context has reported any loss.
	term, err := c.beginTerm(head, func() { s.queued = s.cfg.AutoRequeue })
	if err != nil {
		return err
	}
	defer term.Release() //nolint:errcheck // As above.
	if term.Err() != nil {
		// Lead has not had its term, so one is still due.
		c.mu.Lock()
		defer c.mu.Unlock()
		s.queued = true
		return nil
	}
	s.cfg.Lead(term.Context(), term)
	return nil
}

// Requeue asks for one more term, after any that is under way. It reports false
// if one is due already, or the selector has stopped.
func (s *LeaderSelector) Requeue() bool {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	if s.queued || s.c.ctx.Err() != nil {
		return false
	}
	s.queued = true
	s.wake.Ring()
	return true
}

// Interrupt ends the context of the term under way, if any, with ErrInterrupted.
// Nobody else leads until Lead has returned. A waiting selector keeps its place.
func (s *LeaderSelector) Interrupt() { s.interrupt(ErrInterrupted) }

func (s *LeaderSelector) interrupt(cause error) {
	if term := s.c.latestTerm(); term != nil {
		core.Interrupt(term, cause)
	}
}

// HasLeadership reports whether the selector leads at this moment.
func (s *LeaderSelector) HasLeadership() bool { return s.c.leads() }

// Done is closed once the selector has stopped and Lead has returned.
func (s *LeaderSelector) Done() <-chan struct{} { return s.c.whenDone() }

// Err returns nil until the selector stops. It then matches ErrClosed, or says
// why the server will not have it, as ErrMoved does.
func (s *LeaderSelector) Err() error { return context.Cause(s.c.ctx) }

// Stop is Close without the waiting, so Lead may call it.
func (s *LeaderSelector) Stop() {
	s.c.stop(ErrClosed)
	s.interrupt(ErrClosed)
}

// Close ends the context of any term, waits for Lead to return, and leaves the
// election. It is safe to repeat, and returns an error only if one had stopped
// the selector before.
func (s *LeaderSelector) Close() error {
	s.Stop()
	<-s.c.done
	return s.c.failure()
}
