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
	if !t.goesAhead() && t.hasCaller() {
		if !c.NoWait {
			a.inLine = t.line.throttle.enter(ctx, t.ctx, t.asked)
		}
		if atGate := c.Role == Permittee && !c.NoWait; !atGate && !c.HoldsAnother {
			a.joining = t.lease.throttle.enter(ctx, t.ctx, t.asked)
		}
	}
	err := t.join(ctx)
	a.joining.end(err == nil)
	return err
}

// goesAhead reports whether the ticket must not wait behind other callers. An earlier try or a
// downgrade may have an entry that blocks the line already. And work with a rider never gives up.
func (t *ticket) goesAhead() bool { return t.inDoubt || t.writer != nil || t.claim.Rider != nil }

// hasCaller reports whether the ticket stands for one of the program's callers. Coord
// calls off waits of its own for other reasons than overload, and a party waits as a whole.
func (t *ticket) hasCaller() bool {
	return t.claim.Member == nil && t.claim.Rider == nil && !t.claim.Reserved
}

// end takes the outcome of the ticket's wait.
func (a *admission) end(ctx context.Context, err error) {
	if a.inLine.end(err == nil); err != nil && ctx.Err() != nil {
		a.inLine.regret()
		a.joining.regret()
	}
}

// noteQuitter tells both throttles that the caller's context has ended.
func (t *ticket) noteQuitter(ctx context.Context) {
	if !t.hasCaller() {
		return
	}
	waited := time.Since(t.asked)
	t.line.throttle.noteQuitter(ctx, waited)
	t.lease.throttle.noteQuitter(ctx, waited)
}
