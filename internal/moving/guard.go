package moving

import (
	"context"
	"errors"
	"fmt"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
)

var (
	errReadOnly = fmt.Errorf("%w: the namespace is moving, and a session that may not write below /_coord may only read", driver.ErrDenied)
	// errMayHaveMissed matches none of the driver's errors, so the core takes the outcome as unknown.
	errMayHaveMissed = errors.New("the answer came so late that a move may have missed the change")
)

// change sends a join or a write, if the lease's standing allows it. The pass may be nil.
//
// Safety: it succeeds only if no switch can have missed the change. Either the answer came
// within the notice of a reading that allowed it, or a reading from after the answer does.
func (l *lease) change(ctx context.Context, send func(pass *driver.Guard) error, paths ...string) (err error) {
	before := l.standing.Load()
	if !l.fresh(before.reading) {
		if before, err = l.readAgain(ctx); err != nil {
			return err
		}
	}
	switch closed := before.closed.toChanges(paths...); {
	case closed != nil:
		return closed
	case before.over:
		return errPaused
	case before.readOnly:
		return errReadOnly
	}
	// ErrExists can tell the core that an earlier try has succeeded.
	if err = send(before.pass); err != nil && !errors.Is(err, driver.ErrExists) || l.fresh(before.reading) {
		return err
	}
	after, unread := l.readAgain(ctx)
	switch {
	case unread != nil:
		return fmt.Errorf("%w: %s", errMayHaveMissed, unread.Error())
	case after.overtaken && before.pass == nil, after.closed.toChanges(paths...) != nil:
		l.v.notify(core.ErrHandOver) // Or else a read might be taken as proof of the change.
		return errMayHaveMissed
	}
	return err
}

// write is change for a write to nodes. On some servers that does not depend on its lease, so
// a process that was frozen across the switch could wake and write to FROM. The pass therefore
// guards a write that has no guards. Those of a fenced write go with the lease, as the pass does.
func (l *lease) write(ctx context.Context, guards []driver.Guard, send func([]driver.Guard) error, paths ...string) error {
	return l.change(ctx, func(pass *driver.Guard) error {
		if pass == nil || len(guards) > 0 {
			return send(guards)
		}
		err := send([]driver.Guard{*pass})
		if errors.Is(err, driver.ErrNoEntry) {
			return errPassLost
		}
		return err
	}, paths...)
}

// mayRead returns why a path may not be read, or nil.
func (l *lease) mayRead(path string) error { return l.standing.Load().closed.toReads(path) }

// mayWatch is mayRead for a watch that lasts until ctx ends.
func (l *lease) mayWatch(ctx context.Context, path string) error {
	l.watches.Store(&path, nil) // First, so that either this or the next reread sees the other.
	forget := func() { l.watches.Delete(&path) }
	if err := l.mayRead(path); err != nil {
		forget()
		return err
	}
	context.AfterFunc(ctx, forget)
	return nil
}
