package stage

import (
	"context"
	"slices"

	"github.com/coord/coord/driver"
)

// A SendBatch passes a batch on to the driver.
type SendBatch func(calls []driver.LineCall) ([]driver.LineResult, error)

// A Detour answers a batch in the driver's place, and may use the env as the case does.
type Detour func(calls []driver.LineCall, send SendBatch) ([]driver.LineResult, error)

// Divert sends every later batch by a detour.
func (t *Tap) Divert(d Detour) { t.detour.Store(&d) }

// IsJoin reports whether a call is a join.
func IsJoin(call driver.LineCall) bool { return call.Join != nil }

// IsLeave reports whether a call is a leave.
func IsLeave(call driver.LineCall) bool { return call.Leave != nil }

func (l tappedLease) BatchLimit(call driver.LineCall) int {
	limit, _ := guard(context.Background(), l.t, "BatchLimit", func(context.Context) (int, error) { return l.inner.BatchLimit(call), nil })
	return limit
}

// Batch counts as a Join and as a Leave too, so that a case strikes those however the session sends them.
func (l tappedLease) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	t := l.t
	if slices.ContainsFunc(calls, IsJoin) {
		if err := t.intercept(ctx, "Join"); err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(calls, IsLeave) {
		if err := t.intercept(ctx, "Leave"); err != nil {
			return nil, err
		}
	}
	calls = slices.Clone(calls) // A late request outlives this call.
	toDriver := func(calls []driver.LineCall) ([]driver.LineResult, error) {
		return send(ctx, t, "Batch", func(ctx context.Context) ([]driver.LineResult, error) { return l.inner.Batch(ctx, calls) })
	}
	detour := t.detour.Load()
	if detour == nil || t.e.Ctx.Err() != nil {
		return toDriver(calls)
	}
	var results []driver.LineResult
	var err error
	select {
	case <-t.e.Spawn(func() { results, err = (*detour)(calls, toDriver) }):
		return results, err
	case <-t.e.Ctx.Done():
		return nil, t.e.Ctx.Err()
	}
}
