package core

import "github.com/coord/coord/internal/port"

// Steady reports whether the session is in touch with its backend. The channel is closed
// at the next change of state, before any call can return what the server says after it.
func (s *Session) Steady() (steady bool, until <-chan struct{}) {
	s.endLeaseIfLapsed()
	now := s.status()
	return now.state.healthy(), now.over
}

// Has reports whether the session's newest lease has the abilities. It asks no server.
func (s *Session) Has(wanted port.Abilities) bool { return s.Lease().Facts().Has(wanted) }
