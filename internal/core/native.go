package core

import (
	"context"
	"errors"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// native returns the driver if holds must also take the backend's own lock.
func (l *lease) native() (driver.NativeLocker, bool) {
	n, ok := l.drv.(driver.NativeLocker)
	return n, ok
}

// lockNative takes the backend's own lock, where there is one, for an exclusive
// ticket whose turn has come. The ticket is lost if that lock is.
func (t *ticket) lockNative(caller context.Context) error {
	s, l := t.session(), t.line.lease
	n, ok := l.native()
	if !ok || t.claim.Kind == driver.Read || t.claim.Role == Permittee {
		return nil
	}
	path, entry := t.claim.Path, t.slot.entry
	ctx, cancel := Both(caller, t.ctx)
	defer cancel()
	locked := false
	err := l.persist(ctx, func() (err error) {
		locked, err = n.LockNative(ctx, path, entry, !t.claim.NoWait)
		return err
	})

	s.mu.Lock()
	defer s.unlock()
	switch {
	case errors.Is(err, driver.ErrNoEntry):
		t.lose()
		return errDeleted
	case caller.Err() != nil:
		return caller.Err()
	case err != nil:
		return err
	case !locked:
		return ErrLocked
	}
	s.spawn(func() {
		t.loseNative(l.persist(t.ctx, func() error { return n.AwaitNativeLoss(t.ctx, path, entry) }))
	})
	return nil
}

// loseNative ends a ticket whose native lock has gone. If err says that the lock
// merely cannot be read any more, the holder keeps its time to stop in.
func (t *ticket) loseNative(err error) {
	s, l := t.session(), t.line.lease
	s.mu.Lock()
	defer s.unlock()
	if err == nil || !t.active() {
		t.lose()
		return
	}
	t.end(loss("the native lock cannot be read: " + err.Error()))
	deadline := time.NewTimer(time.Until(l.deadline))
	s.spawn(func() {
		defer deadline.Stop()
		select {
		case <-deadline.C:
			t.abandon()
		case <-t.left:
		case <-l.ctx.Done():
		}
	})
}

// persist repeats op until it succeeds, the server says no, or ctx ends.
func (l *lease) persist(ctx context.Context, op func() error) error {
	for failures := 0; ; failures++ {
		err := op()
		if err == nil || driverr.Answered(err) || ctx.Err() != nil {
			return err
		}
		l.note(err)
		if err := l.pause(ctx, failures); err != nil {
			return err
		}
	}
}
