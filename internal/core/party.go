package core

import (
	"context"
	"sync"
	"sync/atomic"
)

// A party is claims on one path that join together. The rules hear of their entries only
// once all have been made, so that one listing places them all.
type party struct {
	missing  atomic.Int32
	complete chan struct{}
}

// A PartyMember is one claim's part in a party. Each must go to a call of Acquire at once.
type PartyMember struct {
	party   *party
	arrived sync.Once
}

// NewParty returns the members of a party of n.
func NewParty(n int) []*PartyMember {
	p := &party{complete: make(chan struct{})}
	members := make([]*PartyMember, n)
	for i := range members {
		p.missing.Add(1)
		members[i] = &PartyMember{party: p}
	}
	return members
}

// Arrive says that the member has made its first join, or never will. It is safe to repeat,
// and a nil member is fine.
func (m *PartyMember) Arrive() {
	if m == nil {
		return
	}
	m.arrived.Do(func() {
		if m.party.missing.Add(-1) == 0 {
			close(m.party.complete)
		}
	})
}

// awaitOthers arrives, and returns once all have or ctx has ended.
func (m *PartyMember) awaitOthers(ctx context.Context) {
	if m.Arrive(); m == nil {
		return
	}
	select {
	case <-m.party.complete:
	case <-ctx.Done():
	}
}

// LineLen returns about how many entries the hold's line had when the lease last listed it. It asks
// no server. It tells a caller how large a party there may be room for, and no grant rests on it.
func LineLen(h *Hold) int {
	ln := h.ticket.line
	ln.mu.Lock()
	defer ln.mu.Unlock()
	return ln.rules.Len()
}
