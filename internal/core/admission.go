package core

import (
	"context"
	"time"
)

// An admission is a ticket's way through the throttles of its line and of its lease.
type admission struct {
	inLine, joining stay
}

// join makes one attempt at the ticket's entry, once both throttles have let it in. A call of end must follow.
func (a *admission) join(ctx context.Context, t *ticket) error {
	c := &t.claim
	if !t.goesAhead() && c.Member == nil { // The rest of a party would wait too.
		if !c.NoWait {
			a.inLine = t.line.throttle.enter(ctx, t.ctx, t.asked)
		}
		if atGate := c.Role == Permittee && !c.NoWait; !atGate && !c.HoldsAnother {
			a.joining = t.lease.throttle.enter(ctx, t.ctx, t.asked)
		}
	}
	err := t.join(ctx)
	t.tried = true
	a.joining.end(err == nil)
	return err
}

// goesAhead reports whether the ticket must not wait behind other callers. An earlier try or a
// downgrade may have an entry that blocks the line already. And work with a rider never gives up.
func (t *ticket) goesAhead() bool { return t.tried || t.writer != nil || t.claim.Rider != nil }

// end takes the outcome of the ticket's wait.
func (a *admission) end(ctx context.Context, err error) {
	if a.inLine.end(err == nil); err != nil && ctx.Err() != nil {
		a.inLine.regret()
		a.joining.regret()
	}
}

// noteQuitter tells both throttles that the caller's context has ended. Coord calls off waits of its own, which do not count.
func (t *ticket) noteQuitter(ctx context.Context) {
	if c := &t.claim; c.Member != nil || c.Rider != nil || c.Reserved {
		return
	}
	waited := time.Since(t.asked)
	t.line.throttle.noteQuitter(ctx, waited)
	t.lease.throttle.noteQuitter(ctx, waited)
}
