package core

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/wait"
)

const (
	// maxCalls caps a lease's calls in flight, so that no load can put a long queue
	// in front of a renewal.
	maxCalls = 128
	// maxLineCalls caps one line's joins in flight, and also its waiters' leaves. A
	// crowd on one path then leaves room for the lease's other calls.
	maxLineCalls = 48
	// maxLeaveWait bounds how long a caller waits for its entry to be deleted.
	maxLeaveWait = 3 * time.Second
)

var errNotSent = fmt.Errorf("%w: the call was not sent", driver.ErrUnavailable)

// A limiter lets a fixed number of calls run at once, and the others in turn.
type limiter chan struct{}

// take waits for its turn, and reports false if either context ends first.
func (lim limiter) take(ctx, bound context.Context) bool {
	select {
	case lim <- struct{}{}:
		if ctx.Err() == nil && bound.Err() == nil {
			return true
		}
		lim.free()
	case <-ctx.Done():
	case <-bound.Done():
	}
	return false
}

func (lim limiter) free() { <-lim }

// call makes one attempt at a driver call. The attempt ends with ctx, with
// bound, or when it has taken too long.
func (l *lease) call(ctx, bound context.Context, op func(context.Context) error) error {
	if !l.calls.take(ctx, bound) {
		return errNotSent
	}
	defer l.calls.free()
	if ctx != bound {
		var cancel context.CancelFunc
		ctx, cancel = Both(ctx, bound)
		defer cancel()
	}
	attempt, stop := context.WithTimeout(ctx, l.callTimeout())
	defer stop()
	err := op(attempt)
	if ctx.Err() == nil {
		l.note(err)
	}
	return err
}

func (l *lease) callTimeout() time.Duration {
	return l.patience(max(l.timeout/2, time.Second))
}

// note acts on what a call's error says about the lease.
func (l *lease) note(err error) {
	switch {
	case errors.Is(err, driver.ErrLeaseGone):
		l.broke(err)
	case err != nil && !driverr.Answered(err) && l.healthy():
		l.hurry() // The renewal will show whether the session is in trouble.
	}
}

// pause waits before background work is tried again: briefly, or for as long as
// the session is suspended.
func (l *lease) pause(ctx context.Context, failures int) error {
	return l.pauseFor(ctx, l.s.backoff(failures))
}

// pauseCleanUp is pause for clean-up, which backs off further.
func (l *lease) pauseCleanUp(ctx context.Context, failures int) error {
	return l.pauseFor(ctx, l.s.cleanUpBackoff(failures))
}

func (l *lease) pauseFor(ctx context.Context, d time.Duration) error {
	var over <-chan time.Time
	now := l.s.status()
	if now.state != Suspended {
		over = time.After(d)
	}
	select {
	case <-over:
	case <-now.over:
	case <-ctx.Done():
	}
	return ctx.Err()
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

// outlast is persist for work that also rides out rebuffs. The path is for events.
func (l *lease) outlast(ctx context.Context, path string, op func() error) error {
	return l.s.Task(Forever).Rider(path).Do(ctx, func() error { return l.persist(ctx, op) })
}

// awaitCleanUp waits a bounded time for done to be closed, and reports whether it is.
func (l *lease) awaitCleanUp(ctx context.Context, done <-chan struct{}) bool {
	limit := time.NewTimer(min(l.patience(max(l.timeout/3, time.Second)), maxLeaveWait))
	defer limit.Stop()
	select {
	case <-done:
	case <-limit.C:
	case <-l.ctx.Done():
	case <-ctx.Done():
	}
	return wait.Closed(done)
}
