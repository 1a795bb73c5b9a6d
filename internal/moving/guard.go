package moving

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/port"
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
	if !l.fresh(before.reading) || before.readOnly { // A new reading asks for a pass again.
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
	client := &l.v.conn.client // It stays open for the answer, or the outcome would be unknown.
	if !client.useAgain(l.v.link) {
		return driver.ErrLeaseGone
	}
	err = send(before.pass)
	client.done(l.v.link)
	// These refusals can tell the caller that an earlier try has succeeded.
	confirms := err == nil || driverr.Is(err, driver.ErrExists, driver.ErrNoNode, driver.ErrBadVersion)
	if !confirms || l.fresh(before.reading) {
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

func only(path string) driver.Subtree { return driver.Subtree{Path: path} }

func withChildren(path string) driver.Subtree { return driver.Subtree{Path: path, Depth: 1} }

// mayRead returns why a subtree may not be read, or nil.
func (l *lease) mayRead(s driver.Subtree) error { return l.standing.Load().closed.toReads(s) }

// read sends a read of nodes.
//
// Safety: its answer counts only if no switch can have committed before it came. Otherwise it
// might be out of date, or be taken as proof of a write that the switch has missed.
func read[T any](ctx context.Context, l *lease, s driver.Subtree, send func(context.Context, string) (T, error)) (none T, _ error) {
	l.use(port.HasNodes)
	if err := l.mayRead(s); err != nil {
		return none, err
	}
	found, err := send(ctx, s.Path)
	if err == nil || errors.Is(err, driver.ErrNoNode) {
		if doubt := l.requireStillHere(ctx, s); doubt != nil {
			return none, doubt
		}
	}
	return found, err
}

// requireStillHere fails unless a subtree had not moved away by the time of the call.
func (l *lease) requireStillHere(ctx context.Context, s driver.Subtree) (err error) {
	now := l.standing.Load()
	if !l.fresh(now.reading) || slices.ContainsFunc(now.closed, func(c closure) bool { return c.leaving && c.reaches(s) }) {
		if now, err = l.readAgain(ctx); err != nil {
			return err
		}
	}
	if err = now.closed.toReads(s); err == nil && now.over {
		return errPaused
	}
	return err
}

// mayWatch is mayRead for a watch that lasts until ctx ends.
func (l *lease) mayWatch(ctx context.Context, s driver.Subtree) error {
	l.watches.Store(&s, nil) // First, so that either this or the next reread sees the other.
	forget := func() { l.watches.Delete(&s) }
	if err := l.mayRead(s); err != nil {
		forget()
		return err
	}
	context.AfterFunc(ctx, forget)
	return nil
}

// watchNodes starts a watch of nodes that lasts until ctx ends.
func watchNodes[T any](ctx context.Context, l *lease, s driver.Subtree, start func(context.Context, string) (T, error)) (none T, _ error) {
	l.use(port.HasNodes)
	if err := l.mayWatch(ctx, s); err != nil {
		return none, err
	}
	return start(ctx, s.Path)
}
