package core

import (
	"context"
	"iter"
)

// State mirrors coord.State.
type State int

// The states of a session.
const (
	Connected State = iota + 1
	Suspended
	Reconnected
	Lost
	Closed
)

func (s State) String() string {
	if s < Connected || s > Closed {
		return "unknown"
	}
	return [...]string{"connected", "suspended", "reconnected", "lost", "closed"}[s-Connected]
}

func (s State) healthy() bool { return s == Connected || s == Reconnected }

// A stateLink is one state in a session's history. Followers walk the chain at
// their own pace, so none misses a change or delays the session.
type stateLink struct {
	state   State
	next    *stateLink
	changed chan struct{} // closed once next is set
}

func newStateLink(state State) *stateLink {
	return &stateLink{state: state, changed: make(chan struct{})}
}

// setState records a change. The caller holds s.mu.
func (s *Session) setState(state State) {
	last := s.link
	if last.state == state || last.state == Closed {
		return
	}
	s.link = newStateLink(state)
	last.next = s.link
	close(last.changed)
}

func (s *Session) currentLink() *stateLink {
	s.mu.Lock()
	defer s.unlock()
	s.lease.live()
	return s.link
}

// State returns the present state.
func (s *Session) State() State { return s.currentLink().state }

// States yields the state at the time of this call, and every later one.
func (s *Session) States(ctx context.Context) iter.Seq[State] {
	return s.currentLink().follow(ctx)
}

// follow yields the states from link on. Ranging again goes on from the last.
func (link *stateLink) follow(ctx context.Context) iter.Seq[State] {
	return func(yield func(State) bool) {
		for yield(link.state) && link.state != Closed {
			select {
			case <-link.changed:
				link = link.next
			case <-ctx.Done():
				return
			}
		}
	}
}
