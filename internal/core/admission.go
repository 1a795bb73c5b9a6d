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
	// Others may be waiting for a downgrade or for the rest of a party. And work with a rider never gives up.
	exempt := t.writer != nil || c.Member != nil || c.Rider != nil
	if !exempt && !c.NoWait {
		a.inLine = t.line.throttle.enter(ctx, t.ctx, t.asked)
	}
	if !exempt && (!c.HoldsAnother || c.NoWait) {
		a.joining = t.lease.throttle.enter(ctx, t.ctx, t.asked)
	}
	err := t.join(ctx)
	a.joining.end(err == nil)
	return err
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
	waited := time.Since(t.asked)
	t.line.throttle.noteQuitter(ctx, waited)
	t.lease.throttle.noteQuitter(ctx, waited)
}
