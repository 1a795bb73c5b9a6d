package core

import (
	"context"
	"errors"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
)

func (t *ticket) needsNative() bool {
	return t.lease.abilities.Has(port.HasNativeLocker) && t.claim.Kind != driver.Read && t.claim.Role != Permittee && !t.claim.OnNode
}

// lockNative takes the backend's own lock, where there is one, for an exclusive
// ticket whose turn has come. The ticket is lost if that lock is.
func (t *ticket) lockNative(caller context.Context) error {
	l := t.lease
	if !t.needsNative() {
		return nil
	}
	ctx, cancel := Both(caller, t.ctx)
	defer cancel()
	locked := false
	err := t.outlastDenials(ctx, func() (err error) {
		locked, err = l.port.LockNative(ctx, t.claim.Path, t.entry, !t.claim.NoWait)
		if err != nil && ctx.Err() == nil {
			t.nativeFailures.add(err)
		}
		return err
	})
	switch {
	case errors.Is(err, driver.ErrNoEntry):
		t.entryGone()
		return errDeleted
	case caller.Err() != nil:
		return caller.Err()
	case err != nil:
		return err
	case !locked:
		return ErrLocked
	}
	l.s.spawn(t.watchNative)
	return nil
}

// watchNative ends a ticket whose native lock has gone. If the lock can never be
// read again, the holder keeps its time to stop in.
func (t *ticket) watchNative() {
	l := t.lease
	err := l.outlast(t.ctx, t.claim.Path, func() error { return l.port.AwaitNativeLoss(t.ctx, t.claim.Path, t.entry) })
	if t.ctx.Err() != nil {
		return
	}
	if err == nil {
		t.entryGone()
		return
	}
	t.end(loss("the native lock cannot be read: " + err.Error()))
	deadline := time.NewTimer(time.Until(l.currentDeadline()))
	defer deadline.Stop()
	select {
	case <-deadline.C:
		t.leave()
	case <-t.left:
	case <-l.ctx.Done():
	}
}
