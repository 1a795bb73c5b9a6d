package core

import (
	"context"

	"github.com/coord/coord/internal/port"
)

// outwaitForgotten comes before each new hold. It waits while the server may have forgotten
// a holder, until either context ends. It leaves failures to repeat, which is like lease.persist.
func (l *lease) outwaitForgotten(ctx, bound context.Context, repeat func(context.Context, func() error) error) error {
	if !l.abilities.Has(port.HasForgetful) {
		return nil
	}
	ctx, cancel := Both(ctx, bound)
	defer cancel()
	return repeat(ctx, func() error { return l.port.OutwaitForgotten(ctx) })
}

// outwaitForgotten is for a ticket whose turn has come. A ticket that is not to wait does so
// all the same, as it does for an overdue lease: there may be no other session to count the time.
func (t *ticket) outwaitForgotten(ctx context.Context) error {
	if t.writer != nil { // It holds already.
		return nil
	}
	err := t.lease.outwaitForgotten(ctx, t.ctx, t.outlastDenials)
	switch {
	case err == nil || ctx.Err() == nil:
		return err
	case t.claim.NoWait:
		return ErrLocked
	}
	return ctx.Err()
}
