package core

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/wait"
)

// A lease is one server-side session, the clock that says how long it is safe to
// rely on it, and the holds that end when it no longer is.
//
// Nothing in this file or in renew.go waits for a line, a hook or the logger.
type lease struct {
	s         *Session
	port      port.Lease
	abilities port.Abilities
	timeout   time.Duration
	margin    time.Duration

	ctx       context.Context // ends when the lease may no longer be relied on
	cancel    context.CancelCauseFunc
	onServer  context.Context // ends when its entries no longer need removing
	retired   context.CancelFunc
	writing   context.Context // ends with ctx, but in a hand-over with onServer
	endWrites context.CancelFunc

	calls limiter
	// Joins that are not batched, and waiters' leaves, queue here first. So a burst of them is not ahead of other calls.
	joins, leaves limiter

	renewNow  wait.Bell
	roundTrip atomic.Int64 // of the last renewal
	lags      bool         // the driver confirms renewals only some time later; see period

	lines    lineTable
	throttle Throttle
	batcher  batcher
	settler  settler
	// suspensions is how a line learns of one, without the lease taking its lock.
	suspensions atomic.Uint64

	mu        sync.Mutex
	deadline  time.Time
	contact   time.Time   // when the last renewal that counted was sent
	alarm     *time.Timer // nil until the first renewal
	breaks    int         // counts signs of a broken connection
	adopted   bool        // it is or was the session's lease
	suspended bool
	busy      int // counts its writes under way and, in a hand-over, the holders that are awaited
	held      map[*ticket]struct{}
	stepDown  map[*Hold]struct{} // the terms that a suspension ends
	nodes     map[string]*NodeHold
	children  map[SortedChildren]*childList
}

// openLease makes one attempt at a lease whose deadline a quorum has confirmed.
func (s *Session) openLease(ctx context.Context, failures int) (*lease, error) {
	ctx, cancel := context.WithTimeout(ctx, s.attemptLimit(failures))
	defer cancel()

	l := &lease{
		s:        s,
		throttle: Throttle{few: fewRequests},
		calls:    make(limiter, maxCalls),
		joins:    make(limiter, maxCalls),
		leaves:   make(limiter, maxCalls),
		renewNow: make(wait.Bell, 1),
		lines:    lineTable{byPath: map[string]*line{}},
		held:     map[*ticket]struct{}{},
		stepDown: map[*Hold]struct{}{},
		nodes:    map[string]*NodeHold{},
		children: map[SortedChildren]*childList{},
	}
	l.batcher.lease, l.settler.lease = l, l
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.onServer, l.retired = context.WithCancel(context.Background())
	l.writing, l.endWrites = context.WithCancel(l.onServer)
	var err error
	if l.port, err = s.cfg.Conn.OpenLease(ctx, l.notify); err != nil {
		return nil, err
	}
	l.abilities = l.port.Facts().Abilities
	l.timeout = l.port.Timeout()
	l.margin = s.cfg.Margin
	if l.margin == 0 {
		l.margin = l.timeout / 10
	}
	if err = CheckMargin(l.margin, l.timeout); err != nil {
		err = Invalid(err)
	} else if err = l.renew(ctx); err == nil {
		err = l.checkFresh()
	}
	if err != nil {
		l.mu.Lock()
		l.end(errExpired)
		l.mu.Unlock()
		_ = l.port.Close(ctx) // It owns nothing, and expires by itself.
		return nil, err
	}
	return l, nil
}

// attemptLimit bounds an attempt at a lease, since a silent host must leave time for the
// others. On a slow link TLS, a login and a comparison of the hosts can take longer
// than that. So the last attempt of each round of the hosts has a whole round's time.
func (s *Session) attemptLimit(failures int) time.Duration {
	hosts := max(len(s.cfg.Hosts), 1)
	limit := min(s.cfg.ConnectTimeout/time.Duration(hosts), max(s.cfg.SessionTimeout, 2*time.Second))
	if round := max(hosts, 2); (failures+1)%round == 0 {
		return min(limit*time.Duration(round), s.cfg.ConnectTimeout)
	}
	return limit
}

// checkFresh refuses a new lease that was so long in the making, as on a server that
// was frozen, that it could lapse before a renewal counts. Its holds would be lost
// on a healthy server. On ZooKeeper that takes over a third of the timeout.
func (l *lease) checkFresh() error {
	left, needed := time.Until(l.currentDeadline())-l.margin, l.timeout*9/20
	if left < needed {
		return fmt.Errorf("%w: the server was so slow that a new lease had only %v of its %v left",
			driver.ErrUnavailable, left.Round(time.Millisecond), l.timeout)
	}
	return nil
}

// CheckMargin refuses a margin that leaves renewals too little of the timeout.
func CheckMargin(margin, timeout time.Duration) error {
	if margin > timeout/3 {
		return fmt.Errorf("stop margin %v is more than a third of the session timeout, %v", margin, timeout)
	}
	return nil
}

func (l *lease) currentDeadline() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.deadline
}

// healthy reports whether the lease is neither suspended nor ended.
func (l *lease) healthy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.suspended && l.ctx.Err() == nil
}

// setAlarm sets the next look at the clock. Timers stand still while a machine
// sleeps, so that is never far off. The caller holds l.mu.
func (l *lease) setAlarm() {
	l.alarm.Reset(min(time.Until(l.deadline)-l.margin, l.timeout/20))
}

func (l *lease) onAlarm() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.endIfLapsedLocked(); l.ctx.Err() == nil {
		l.setAlarm()
	}
}

// endIfLapsed ends the lease if its time is up. Whoever is about to rely on the
// lease calls it, since after a pause of the process the alarm may not have run yet.
func (l *lease) endIfLapsed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endIfLapsedLocked()
}

func (l *lease) endIfLapsedLocked() {
	// The monotonic clock stands still while a machine sleeps; the wall clock can
	// be set back. Either one passing the cut-off is enough.
	now, cutOff := time.Now(), l.deadline.Add(-l.margin)
	switch {
	case l.ctx.Err() != nil:
	case !now.Round(0).Before(cutOff):
		// The holds are given the wall clock's deadline, as the machine may have slept.
		// Or else that clock was set forward, and they still need their time to stop.
		// So the entries stay for a margin, as far as the monotonic deadline allows.
		monotonic := l.deadline
		l.deadline = monotonic.Round(0)
		l.end(errLapsed)
		l.deadline = now.Add(min(l.margin, monotonic.Sub(now)))
	case !now.Before(cutOff):
		l.end(errLapsed)
	}
}

// broke suspends the session, or ends the lease if the server has or a move asks for it.
func (l *lease) broke(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.breaks++
	if errors.Is(err, driver.ErrLeaseGone) {
		l.end(errExpired)
	} else if errors.Is(err, ErrHandOver) {
		l.handOver()
	}
	if !l.adopted || l.ctx.Err() != nil {
		return
	}
	if !l.suspended {
		l.suspend()
	}
	l.s.setState(Suspended, err)
}

// suspend ends the terms that do not ride out a suspension. The caller holds l.mu.
func (l *lease) suspend() {
	l.suspended = true
	l.suspensions.Add(1)
	var deposed []*ticket
	for term := range l.stepDown {
		term.end(errSuspended)
		deposed = append(deposed, term.ticket)
	}
	l.emitLater(deposed...)
	l.mustSpawn(l.nudgeLines)
}

// end tells every holder, and only then the session's followers. Waiters are told
// by endTickets, since that takes the lines' locks. The caller holds l.mu.
func (l *lease) end(cause error) {
	if l.ctx.Err() != nil {
		return
	}
	if l.alarm != nil {
		l.alarm.Stop()
	}
	holders := slices.Collect(maps.Keys(l.held))
	for _, t := range holders {
		t.endLocked(cause)
	}
	for _, h := range l.nodes {
		h.stop(cause)
		h.reportEnd(cause)
	}
	l.emitLater(holders...)
	if !driverr.Is(cause, errLapsed, ErrHandOver) {
		l.deadline = time.Now()
		l.retired()
	}
	if l.cancel(cause); !errors.Is(cause, ErrHandOver) {
		l.endWrites()
	}
	if l.adopted && !errors.Is(cause, ErrClosed) {
		l.s.setState(Lost, cause)
	}
}

// mustSpawn is Session.spawn for work that is due even if Close has begun. The
// caller holds l.mu, and the lease has not ended. So Session.keep is still running,
// and Close has yet to finish waiting.
func (l *lease) mustSpawn(f func()) { l.s.workers.Go(f) }

// closeRebuffs is how many rebuffs the closing of a lease rides out. The lease expires by itself.
const closeRebuffs = 5

// retire closes an ended lease on the server, once its holders have had until the
// deadline to stop.
func (l *lease) retire(deadline time.Time) {
	s := l.s
	waiting, cancel := Both(s.ctx, l.onServer)
	_ = wait.Sleep(waiting, time.Until(deadline))
	cancel()
	l.retired()

	for failures := 0; ; failures++ {
		ctx, cancel := context.WithTimeout(s.grace, l.patience(max(l.timeout/3, time.Second)))
		err := l.port.Close(ctx)
		cancel()
		if err == nil {
			return
		}
		stray := IsRebuff(err) && failures < closeRebuffs
		if driverr.Answered(err) && !stray || wait.Sleep(s.grace, s.backoff(failures)) != nil {
			s.mu.Lock()
			if s.lease == l {
				s.closeErr = fmt.Errorf("close: the lease is left to expire: %w", transient(err))
			}
			s.mu.Unlock()
			return
		}
	}
}
