package moving

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/signpost"
)

// errPaused asks for another visit. A lease that has waited is not used, as nothing has renewed it.
var errPaused = fmt.Errorf("%w: sessions are paused while the namespace moves", driver.ErrUnavailable)

// passCloseWait bounds the closing of an unused lease that may have a pass. A switch would
// have to wait for that one to expire.
const passCloseWait = time.Second

// A visit is a lease that the core has not been given yet.
type visit struct {
	port.Lease
	conn    *Conn
	link    *link
	closing atomic.Bool
	mover   driver.Mover // nil if the driver cannot take part in a move
	reader  *signpost.Reader
	leaving *Pair // nil unless this is the FROM of a moving session
	reading       // the one that it is admitted by

	pass     application // once the lease is chosen, only reread uses it
	readOnly bool        // it was denied a pass when it was admitted

	notify func(error)

	mu     sync.Mutex
	chosen bool
	kept   error // news of a hand-over or of the lease's end, from before that
}

// relay keeps the news of a lease that is never used from the core. Of a broken connection,
// the renewal that comes next finds out again.
func (v *visit) relay(news error) {
	v.mu.Lock()
	chosen := v.chosen
	if !chosen && driverr.Is(news, core.ErrHandOver, driver.ErrLeaseGone) {
		v.kept = news
	}
	v.mu.Unlock()
	if chosen {
		v.notify(news)
	}
}

func (v *visit) read(ctx context.Context) (err error) {
	v.reading, err = takeReading(ctx, v.reader)
	return err
}

// enter returns nil if the lease may be used.
//
// Safety: the pass is taken before the last read, and a switch lists the passes after it has
// written Stopping. So either the lease sees the switch, or the switch waits for the lease.
func (v *visit) enter(ctx context.Context) error {
	if err := v.checkSide(); err != nil {
		return err
	}
	if v.post.Departure.Stage == signpost.Stopping {
		if err := v.outlastPause(ctx); err != nil {
			return err
		}
	}
	if v.readOnly || v.leaving == nil && !v.post.Departure.UnderWay() {
		return nil
	}
	err := v.takePass(ctx, v.post.Departure)
	if v.readOnly = errors.Is(err, driver.ErrDenied); v.readOnly {
		return nil
	}
	if err == nil {
		err = v.read(ctx)
	}
	if err == nil && v.post.Departure.Stage == signpost.Stopping {
		return errPaused
	}
	return errors.Join(err, v.checkSide())
}

func (v *visit) checkSide() error {
	if a := v.post.Arrival; a.Stage != "" && a.Stage != signpost.Live {
		return wrongSideError{a}
	}
	if d := v.post.Departure; d.Stage == signpost.Moved {
		return wrongSideError{d}
	}
	return v.closed.toChanges("/")
}

// outlastPause waits for a switch to end. If its command has died, it takes the namespace
// back to Started, so that the command could no longer commit. It returns nil only for a
// lease that may not do that, and so may only read.
func (v *visit) outlastPause(ctx context.Context) error {
	line, err := v.List(ctx, signpost.Commands, 0)
	if v.readOnly = errors.Is(err, driver.ErrDenied); v.readOnly {
		return nil
	}
	if err != nil {
		return err
	}
	if len(line) > 0 { // If that is a later command, it soon ends the pause or leaves.
		v.awaitSwitch(ctx, line[:1])
		return errPaused
	}
	resumed := v.post
	resumed.Departure.Stage = signpost.Started
	err = v.mover.WriteSignpost(ctx, resumed.Stored())
	if v.readOnly = errors.Is(err, driver.ErrDenied); v.readOnly {
		return nil
	}
	if err == nil || errors.Is(err, driver.ErrBadVersion) {
		return errPaused
	}
	return err
}

// awaitSwitch returns when the signpost changes or the command's entry leaves, and before
// the lease could expire.
func (v *visit) awaitSwitch(ctx context.Context, command []driver.Entry) {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, stop := context.WithTimeout(ctx, v.Timeout()/2)
	defer stop()
	watchers.Go(func() {
		if _, err := v.AwaitLeave(ctx, signpost.Commands, command); err == nil {
			stop()
		}
	})
	changed, err := v.mover.WatchSignpost(ctx)
	if err != nil {
		return
	}
	if now, err := v.mover.ReadSignpost(ctx); err != nil || now.Version != v.post.Version {
		return
	}
	select {
	case <-changed:
	case <-ctx.Done():
	}
}

// choose returns the lease as the core is to see it.
func (v *visit) choose() port.Lease {
	v.mu.Lock()
	v.chosen = true
	v.mu.Unlock()
	if v.kept != nil {
		v.notify(v.kept)
	}
	if v.mover == nil {
		return v.Lease
	}
	if v.post.Numbering == (port.Numbering{}) {
		return newLease(v)
	}
	return renumber(newLease(v), v.post.Numbering)
}

// Close ends the lease's use of its client even if it fails, as it does for good on a side that
// has been shut down. Once that client is closed, the lease is left to expire.
func (v *visit) Close(ctx context.Context) error {
	if v.closing.Swap(true) && !v.conn.client.useAgain(v.link) {
		return nil
	}
	defer v.conn.client.done(v.link)
	return v.Lease.Close(ctx)
}

// discard closes the lease. If that fails, it expires.
func (v *visit) discard(ctx context.Context) {
	if v.pass.id != "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), passCloseWait)
		defer cancel()
	}
	_ = v.Close(ctx)
}
