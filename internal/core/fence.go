package core

import (
	"errors"

	"github.com/coord/coord/driver"
)

// ownHolds returns the holds that make up a fence, which may be nil.
func (s *Session) ownHolds(fence Held) ([]*Hold, error) {
	if fence == nil {
		return nil, nil
	}
	holds := fence.parts()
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
		if inDoubt(err) {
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
