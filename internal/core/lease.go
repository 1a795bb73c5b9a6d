package core

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// maxCalls caps a lease's calls in flight, so that no load can put a long queue
// in front of a renewal.
const maxCalls = 128

// A lease is one server-side session, and the clock that says how long it is
// safe to rely on it.
type lease struct {
	s       *Session
	drv     driver.Lease
	timeout time.Duration
	margin  time.Duration

	ctx      context.Context // ends when the lease may no longer be relied on
	cancel   context.CancelCauseFunc
	onServer context.Context // ends when its entries no longer need removing
	retired  context.CancelFunc

	calls     chan struct{}
	renewNow  chan struct{}
	roundTrip atomic.Int64 // of the last renewal
	lags      bool         // it counted from before it was sent; only renewals use this

	// Guarded by s.mu.
	deadline time.Time
	lapse    *time.Timer
	breaks   int // counts signs of a broken connection
	lines    map[string]*line
	nodes    map[string]*NodeHold
}

// openLease makes one attempt at a lease whose deadline a quorum has confirmed.
func (s *Session) openLease(ctx context.Context) (*lease, error) {
	// A silent host must leave time for the others.
	share := s.cfg.ConnectTimeout / time.Duration(max(len(s.cfg.Hosts), 1))
	ctx, cancel := context.WithTimeout(ctx, min(share, max(s.cfg.SessionTimeout, 2*time.Second)))
	defer cancel()

	l := &lease{
		s:        s,
		calls:    make(chan struct{}, maxCalls),
		renewNow: make(chan struct{}, 1),
		lines:    map[string]*line{},
		nodes:    map[string]*NodeHold{},
	}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.onServer, l.retired = context.WithCancel(context.Background())
	var err error
	if l.drv, err = s.cfg.Conn.OpenLease(ctx, l.notify); err != nil {
		return nil, err
	}
	l.timeout = l.drv.Timeout()
	l.margin = s.cfg.Margin
	if l.margin == 0 {
		l.margin = l.timeout / 10
	}
	if err = CheckMargin(l.margin, l.timeout); err != nil {
		err = Invalid(err)
	} else {
		err = l.renew(ctx)
	}
	if err != nil {
		s.mu.Lock()
		l.end(errExpired)
		s.unlock()
		_ = l.drv.Close(ctx) // It owns nothing, and expires by itself.
		return nil, err
	}
	return l, nil
}

// CheckMargin refuses a margin that leaves renewals too little of the timeout.
func CheckMargin(margin, timeout time.Duration) error {
	if margin > timeout/3 {
		return fmt.Errorf("stop margin %v is more than a third of the session timeout, %v", margin, timeout)
	}
	return nil
}

// keepAlive renews the lease until it ends.
func (l *lease) keepAlive() {
	next := time.NewTimer(l.timeout / 10)
	defer next.Stop()
	for failures := 0; ; {
		select {
		case <-l.ctx.Done():
			return
		case <-next.C:
		case <-l.renewNow:
		}
		sent := time.Now()
		ctx, cancel := context.WithTimeout(l.ctx, l.patience(l.timeout/3))
		err := l.renew(ctx)
		cancel()
		if err == nil {
			failures = 0
			next.Reset(l.period() - time.Since(sent))
			if l.s.State() == Suspended { // The connection broke again meanwhile.
				next.Reset(l.s.backoff(0))
			}
			continue
		}
		l.broke(err)
		next.Reset(l.s.backoff(failures) - time.Since(sent))
		failures++
	}
}

// period is the time between renewals. Where they count only with a lag, more
// of them keep that lag short.
func (l *lease) period() time.Duration {
	if l.lags {
		return l.timeout / 10
	}
	return l.timeout / 5
}

// patience is how long an attempt may take: floor, or more on a slow link.
func (l *lease) patience(floor time.Duration) time.Duration {
	return max(floor, 3*time.Duration(l.roundTrip.Load()))
}

// renew makes one renewal and moves the deadline.
func (l *lease) renew(ctx context.Context) error {
	s := l.s
	s.mu.Lock()
	breaks := l.breaks
	s.unlock()

	sent := time.Now()
	since, err := l.drv.Renew(ctx)
	if err != nil {
		return err
	}
	l.roundTrip.Store(int64(time.Since(sent)))
	l.lags = since.Before(sent)

	s.mu.Lock()
	defer s.unlock()
	if l.lapse == nil {
		l.deadline = since.Add(l.timeout)
		l.lapse = time.AfterFunc(l.timeout, l.watchClock)
	}
	if !l.live() { // A late answer revives nothing.
		return context.Cause(l.ctx)
	}
	if deadline := since.Add(l.timeout); deadline.After(l.deadline) {
		l.deadline = deadline
	}
	l.setAlarm()
	if s.lease == l && s.link.state == Suspended && l.breaks == breaks {
		s.setState(Reconnected)
	}
	return nil
}

// setAlarm sets the next look at the clock. Timers stand still while a machine
// sleeps, so that is never far off. The caller holds s.mu.
func (l *lease) setAlarm() {
	l.lapse.Reset(min(time.Until(l.deadline)-l.margin, l.timeout/20))
}

func (l *lease) watchClock() {
	l.s.mu.Lock()
	defer l.s.unlock()
	if l.live() {
		l.setAlarm()
	}
}

func (l *lease) checkClock() {
	l.s.mu.Lock()
	defer l.s.unlock()
	l.live()
}

// live reports whether the lease can be relied on now, and ends it if its time
// is up. The caller holds s.mu.
func (l *lease) live() bool {
	// The monotonic clock stands still while a machine sleeps; the wall clock can
	// be set back. Either one passing the cut-off is enough.
	now, cutOff := time.Now(), l.deadline.Add(-l.margin)
	switch {
	case l.ctx.Err() != nil:
	case !now.Round(0).Before(cutOff):
		// The holds get the deadline by the wall clock. That may only have been set
		// forward, so the entries stay for a margin more, if they would have.
		kept := l.deadline
		l.deadline = kept.Round(0)
		l.end(errLapsed)
		l.deadline = now.Add(min(l.margin, kept.Sub(now)))
	case !now.Before(cutOff):
		l.end(errLapsed)
	}
	return l.ctx.Err() == nil
}

// notify takes news from the driver.
func (l *lease) notify(err error) {
	// Bad news for a suspended session must not cut its backoff short: it may be
	// the echo of the last renewal.
	l.s.mu.Lock()
	news := err == nil || l.s.link.state != Suspended
	l.s.unlock()
	if err != nil {
		l.broke(err)
	}
	if news {
		l.hurry()
	}
}

func (l *lease) hurry() {
	select {
	case l.renewNow <- struct{}{}:
	default:
	}
}

// broke suspends the session, or ends the lease if the server has.
func (l *lease) broke(err error) {
	s := l.s
	s.mu.Lock()
	defer s.unlock()
	l.breaks++
	if errors.Is(err, driver.ErrLeaseGone) {
		l.end(errExpired)
	}
	if s.lease != l || l.ctx.Err() != nil {
		return
	}
	s.trouble = err
	if s.link.state == Suspended {
		return
	}
	for _, ln := range l.lines {
		ln.suspend()
	}
	s.setState(Suspended)
}

// end tells every holder and waiter, and only then the session's followers.
// The caller holds s.mu.
func (l *lease) end(cause error) {
	if l.ctx.Err() != nil {
		return
	}
	if l.lapse != nil {
		l.lapse.Stop()
	}
	for _, ln := range l.lines {
		for t := range ln.tickets {
			t.end(cause)
		}
	}
	for _, h := range l.nodes {
		h.cancel(cause)
	}
	if !errors.Is(cause, errLapsed) {
		l.deadline = time.Now()
		l.retired()
	}
	l.cancel(cause)
	if l.s.lease == l && !errors.Is(cause, ErrClosed) {
		l.s.trouble = cause
		l.s.setState(Lost)
	}
}

// retire closes an ended lease on the server, once its holders have had their
// margin to stop in.
func (l *lease) retire() {
	s := l.s
	s.mu.Lock()
	deadline := l.deadline
	s.unlock()
	_ = sleep(s.ctx, time.Until(deadline))
	l.retired()

	for failures := 0; ; failures++ {
		ctx, cancel := context.WithTimeout(s.grace, l.patience(max(l.timeout/3, time.Second)))
		err := l.drv.Close(ctx)
		cancel()
		if err == nil {
			return
		}
		if driverr.Answered(err) || sleep(s.grace, s.backoff(failures)) != nil {
			s.mu.Lock()
			if s.lease == l {
				s.closeErr = fmt.Errorf("close: the lease is left to expire: %w", transient(err))
			}
			s.unlock()
			return
		}
	}
}

// call makes one attempt at a driver call. The attempt ends with ctx, with
// bound, or when it has taken too long.
func (l *lease) call(ctx, bound context.Context, op func(context.Context) error) error {
	ctx, cancel := Both(ctx, bound)
	defer cancel()
	select {
	case l.calls <- struct{}{}:
		defer func() { <-l.calls }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil || bound.Err() != nil {
		return fmt.Errorf("%w: the call was not sent", driver.ErrUnavailable)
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
	case err != nil && !driverr.Answered(err) && l.s.State().healthy():
		l.hurry() // The renewal will show whether the session is in trouble.
	}
}

// pause waits before background work is tried again: briefly, or for as long as
// the session is suspended.
func (l *lease) pause(ctx context.Context, failures int) error {
	if link := l.s.currentLink(); link.state == Suspended {
		select {
		case <-link.changed:
		case <-ctx.Done():
		}
		return ctx.Err()
	}
	return sleep(ctx, l.s.backoff(failures))
}
