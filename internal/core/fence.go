package core

import (
	"errors"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// ownHolds returns the holds that make up a fence.
func (s *Session) ownHolds(fence []Held) ([]*Hold, error) {
	if slices.ContainsFunc(fence, standsForNode) {
		return nil, errNotALock
	}
	holds := partsOf(fence)
	for _, h := range holds {
		if h.ticket.session() != s {
			return nil, Invalid(errors.New("the hold belongs to another session"))
		}
	}
	return holds, nil
}

// beginWrite returns the guards for a write that holds fence. Until done has
// been told that the write is settled, their entries are not handed on early.
func (l *lease) beginWrite(holds []*Hold) (guards []driver.Guard, done func(error), err error) {
	l.s.mu.Lock()
	defer l.s.unlock()
	for _, h := range holds {
		if h.ticket.line.lease.live(); h.ctx.Err() != nil {
			return nil, nil, h.fenceErr()
		}
	}
	for _, h := range holds {
		h.ticket.writes++
		guards = append(guards, driver.Guard{Path: h.ticket.claim.Path, Entry: h.ticket.slot.entry})
	}
	return guards, func(err error) {
		if driverr.InDoubt(err) {
			return
		}
		l.s.mu.Lock()
		defer l.s.unlock()
		for _, h := range holds {
			h.ticket.writes--
		}
		if errors.Is(err, driver.ErrNoEntry) && len(holds) == 1 {
			holds[0].ticket.lose()
		}
	}, nil
}
