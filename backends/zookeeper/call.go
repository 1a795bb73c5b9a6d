package zookeeper

import (
	"context"
	"errors"
	"sync"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// A call is one request of the client. The client takes no context, so the call
// has a goroutine, which ends with the reply or the connection.
type call struct {
	done chan struct{}
	err  error
}

// start sends a request, with a tap if t is not nil. What op writes may be read
// only once wait has returned nil.
func (l *lease) start(ctx context.Context, b bulk, t *tap, op func() error) *call {
	c := newCall()
	l.launch(ctx, b, t, op, c.finish)
	return c
}

func newCall() *call { return &call{done: make(chan struct{})} }

func (c *call) finish(err error) {
	c.err = err
	close(c.done)
}

// launch sends a request once there is room for it, and gives its result to then,
// also if it is never sent.
func (l *lease) launch(ctx context.Context, b bulk, t *tap, op func() error, then func(error)) {
	makeRoom, err := l.traffic.admit(ctx, b)
	finish := func(err error) {
		if makeRoom != nil {
			makeRoom()
		}
		t.giveUp()
		then(err)
	}
	if err == nil {
		_, err = l.awaitLink(ctx)
	}
	if err != nil {
		finish(driver.NotApplied(err))
		return
	}
	presented := l.passwordsPresented()
	started := l.calls.Go(func() {
		untap := l.taps.add(t)
		err := translate(op())
		untap()
		if b != vital && errors.Is(err, driver.ErrDenied) {
			err = l.reconsider(ctx, err, presented)
		}
		finish(err)
	})
	if !started {
		finish(driver.ErrLeaseGone)
	}
}

func (c *call) failed() bool { return wait.Closed(c.done) && c.err != nil }

func (c *call) wait(ctx context.Context) error {
	if err := wait.For(ctx, c.done); err != nil {
		return err
	}
	return c.err
}

func (l *lease) do(ctx context.Context, b bulk, t *tap, op func() error) error {
	return l.start(ctx, b, t, op).wait(ctx)
}

// newBarrier returns a tap, and a channel that is closed once the tap's request
// has been written or has failed. A request sent after that is served after it.
func newBarrier(op uint32, path string) (*tap, <-chan struct{}) {
	written := make(chan struct{})
	return &tap{request: request{op, path}, written: sync.OnceFunc(func() { close(written) })}, written
}

// sync waits until the server has all that was written before the call.
func (l *lease) sync(ctx context.Context) error {
	return l.fresh(ctx, func() error { return nil })
}

// fresh runs a read directly behind a sync, since a follower may lag.
func (l *lease) fresh(ctx context.Context, read func() error) error {
	k, err := l.awaitConfirmedLink(ctx)
	if err != nil {
		return driver.NotApplied(err)
	}
	barrier, written := newBarrier(opSync, "/")
	synced := l.start(ctx, small, barrier, func() error {
		_, err := l.client.Sync("/")
		return err
	})
	if err := wait.For(ctx, written); err != nil {
		return driver.NotApplied(err)
	}
	err = l.do(ctx, largeReply, nil, read)
	if syncErr := synced.wait(ctx); syncErr != nil {
		err = syncErr
	} else if !k.alive() { // The answer may be the next link's.
		err = errDisconnected
	}
	return driver.NotApplied(err)
}
