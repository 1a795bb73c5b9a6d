package postgres

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// maxDials is how many of a lane's dials can overlap, if the earlier ones hang.
const maxDials = 3

// A lane has at most one link. It dials in the background when a caller needs a link, however many callers wait.
type lane struct {
	conn  *conn
	dial  func(context.Context) (*link, error)
	grace time.Duration // of its requests

	mu      sync.Mutex
	link    *link
	waiting []*waiter

	dials, dialing int // how many have begun, and how many of those are under way
	failures       int // of dials, in a row
	nextDial       time.Time
	alarm          *time.Timer // calls redial

	lostAt time.Time // when the lane found its link broken; zero while it has one
	outage outage    // the latest
}

// An outage is a time in which a lane had no link.
type outage struct {
	length time.Duration
	end    time.Time
}

// A waiter waits for a link, or for the failure of a dial that has begun after it came.
type waiter struct {
	dials int // of the lane, when it came
	ready chan struct{}
	link  *link
	err   error
}

func (n *lane) do(ctx context.Context, r *request) error {
	ctx, cancel := n.conn.bound(ctx)
	defer cancel()
	for r.grace = n.grace; ; {
		k, err := n.connect(ctx)
		if err != nil {
			return err
		}
		switch err = k.do(ctx, r); {
		case errors.Is(err, errUnsent):
			continue
		case isQueueFull(err):
			k.trimQueue(ctx)
		case errors.Is(err, errUnconfirmed) || hasState(err, readOnlyTransaction):
			n.conn.work.retire()
			n.conn.renewals.retire()
		}
		return err
	}
}

// connect returns the lane's link, once it has one. Its error says that nothing was sent.
func (n *lane) connect(ctx context.Context) (*link, error) {
	n.mu.Lock()
	if k := n.working(); k != nil {
		n.mu.Unlock()
		return k, nil
	}
	w := &waiter{dials: n.dials, ready: make(chan struct{})}
	n.waiting = append(n.waiting, w)
	n.redial()
	n.mu.Unlock()

	select {
	case <-w.ready:
		return w.link, w.err
	case <-ctx.Done():
	case <-n.conn.ctx.Done():
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if i := slices.Index(n.waiting, w); i >= 0 {
		n.waiting = slices.Delete(n.waiting, i, i+1)
	}
	return nil, driver.NotApplied(cmp.Or(ctx.Err(), n.conn.ctx.Err()))
}

// current returns the lane's link, or nil. The link may yet turn out to be broken.
func (n *lane) current() *link {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.working()
}

func (n *lane) retire() {
	if k := n.current(); k != nil {
		k.retire()
	}
}

// surrender gives the lane's link away, if it has one.
func (n *lane) surrender() *link {
	n.mu.Lock()
	defer n.mu.Unlock()
	k := n.working()
	if k != nil {
		n.link, n.lostAt = nil, time.Now()
		k.turnAway()
	}
	return k
}

func (n *lane) lastOutage() outage {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.outage
}

// dialOne makes the lane's ith dial, and tells those who wait for it.
func (n *lane) dialOne(i int) {
	ctx, cancel := context.WithTimeout(n.conn.ctx, n.conn.dialLimit())
	defer cancel()
	k, err := n.dial(ctx)
	if !n.endDial(i, k, err) && k != nil {
		k.close()
	}
}

func (n *lane) endDial(i int, k *link, err error) (kept bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.dialing--; n.working() != nil { // Another dial was quicker.
		return false
	}
	if err != nil {
		n.nextDial, n.failures = time.Now().Add(n.conn.backoff(n.failures)), n.failures+1
	} else {
		if !n.conn.own(k) {
			return false
		}
		if !n.lostAt.IsZero() {
			n.outage, n.lostAt = outage{time.Since(n.lostAt), time.Now()}, time.Time{}
		}
		n.link, n.failures, n.nextDial = k, 0, time.Time{}
	}
	n.waiting = slices.DeleteFunc(n.waiting, func(w *waiter) bool {
		if err != nil && w.dials >= i {
			return false
		}
		w.link, w.err = k, err
		close(w.ready)
		return true
	})
	n.redial()
	return err == nil
}

// The callers of the following methods hold n.mu.

func (n *lane) working() *link {
	if n.link != nil && wait.Closed(n.link.broken) {
		n.conn.dialer.avoid(n.link)
		n.link, n.lostAt = nil, time.Now()
	}
	return n.link
}

// redial begins a dial if a caller waits, or sets the alarm if it is too early for one.
func (n *lane) redial() {
	if len(n.waiting) == 0 || n.dialing >= maxDials {
		return
	}
	if pause := time.Until(n.nextDial); pause > 0 {
		n.setAlarm(pause)
		return
	}
	if i := n.dials + 1; n.conn.workers.Go(func() { n.dialOne(i) }) {
		// If this dial hangs, the next begins beside it.
		n.dials, n.dialing, n.nextDial = i, n.dialing+1, time.Now().Add(n.conn.dialLimit()/maxDials)
		n.setAlarm(time.Until(n.nextDial))
	}
}

func (n *lane) setAlarm(pause time.Duration) {
	if n.alarm != nil {
		n.alarm.Reset(pause)
		return
	}
	n.alarm = time.AfterFunc(pause, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.redial()
	})
}
