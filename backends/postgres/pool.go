package postgres

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord/driver"
)

const (
	// poolSize is small because connections are dear, and writes take turns anyway.
	poolSize = 3
	maxIdle  = 10 * time.Second
	// grace is how long a call goes on after its caller has given up. To break it off costs its link.
	grace = time.Second
)

var errUnconfirmed = errors.New("the server has committed, but no standby has confirmed that")

// A pool lends links. Unlike pgxpool, it can tell a caller who gives up whether anything was sent.
//
// It dials in the background, one link at a time however many callers wait, and each caller takes
// the first link that is free. So a dial that fails or hangs harms nobody while the pool has a link.
type pool struct {
	conn *conn
	// dial is told whether the pool has a link already.
	dial func(ctx context.Context, extra bool) (*link, error)
	// thrift is how long the pool makes do with one link, once it has lost a link or been refused one.
	thrift time.Duration

	mu      sync.Mutex
	idle    []*link // the last is the latest used
	lent    int
	lentAt  time.Time // of the latest loan
	waiting []*borrower

	dials, dialing int // how many have begun, and how many of those are under way
	failures       int // of dials, in a row
	nextDial       time.Time
	alarm          *time.Timer // calls grow

	thriftyUntil time.Time
	shedding     bool      // links that come back are closed, until one is left
	emptiedAt    time.Time // when the pool lost its last link; zero while it has one
	outage       outage    // the latest
}

// An outage is a time in which a pool had no link.
type outage struct {
	length time.Duration
	end    time.Time
}

// A borrower waits for a link, or for the failure of a dial that has begun after it came.
type borrower struct {
	dials int // of the pool, when it came
	ready chan struct{}
	link  *link
	err   error
}

// query is queryLink on a link of the pool. Its error follows the rules of package driver,
// for a write. If it fails, the arguments may still be in use.
func query[Row any](ctx context.Context, p *pool, sql string, args ...any) ([]Row, error) {
	var rows []Row
	err := p.use(ctx, func(ctx context.Context, k *link) (err error) {
		rows, err = queryLink[Row](ctx, k, sql, args...)
		return err
	})
	if err != nil {
		return nil, err
	}
	return rows, nil
}

// use lends a link to a call. The call may outlast a use that has failed.
func (p *pool) use(ctx context.Context, call func(context.Context, *link) error) error {
	ctx, cancel := p.conn.bound(ctx)
	defer cancel()
	k, err := p.take(ctx, false)
	if err != nil {
		return err
	}
	lasting, breakOff := context.WithCancel(p.conn.ctx)
	done := make(chan error, 1)
	begun := ctx.Err() == nil && p.conn.workers.Go(func() {
		defer breakOff()
		done <- p.run(lasting, k, call)
	})
	if !begun {
		breakOff()
		p.put(k)
		return driver.NotApplied(cmp.Or(ctx.Err(), p.conn.ctx.Err()))
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		time.AfterFunc(grace, breakOff)
		return ctx.Err()
	}
}

// run makes a call, and gives its link back or closes it.
func (p *pool) run(ctx context.Context, k *link, call func(context.Context, *link) error) error {
	began := time.Now()
	err := call(ctx, k)
	if isQueueFull(err) {
		k.trimQueue(ctx)
	}
	if k.unconfirmed {
		err = errUnconfirmed
	}
	switch {
	case k.unconfirmed || hasState(err, readOnlyTransaction):
		p.conn.closeIdle()
	case k.IsClosed() && ctx.Err() != nil:
		// A link that has answered while this one was silent works, and the server may let no other in.
		p.closeIdleWhile(func(idle *link) bool { return !idle.idleSince.After(began) })
	case k.IsClosed():
		p.closeIdle() // The other pool's may work, and a busy server may take no new ones.
	default:
		p.put(k)
		return translate(err)
	}
	k.close()
	p.conn.dialer.avoid(k)
	p.writeOff()
	return translate(err)
}

// take borrows a link, which must go to put or be written off. An urgent caller is served first.
func (p *pool) take(ctx context.Context, urgent bool) (*link, error) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		defer p.mu.Unlock()
		k := p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
		p.lent, p.lentAt = p.lent+1, time.Now()
		return k, nil
	}
	b := &borrower{dials: p.dials, ready: make(chan struct{})}
	if urgent {
		p.waiting = slices.Insert(p.waiting, 0, b)
	} else {
		p.waiting = append(p.waiting, b)
	}
	p.grow()
	p.mu.Unlock()

	select {
	case <-b.ready:
		return b.link, b.err
	case <-ctx.Done():
	case <-p.conn.ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.waiting, b); i >= 0 {
		p.waiting = slices.Delete(p.waiting, i, i+1)
		return nil, driver.NotApplied(cmp.Or(ctx.Err(), p.conn.ctx.Err()))
	}
	return b.link, b.err
}

// put takes back a link that works.
func (p *pool) put(k *link) {
	p.mu.Lock()
	p.lent--
	p.shedding = p.shedding && p.size() > 0
	var unneeded []*link
	switch {
	case p.shedding || p.conn.ctx.Err() != nil:
		unneeded = []*link{k}
		p.grow()
	case len(p.waiting) > 0:
		p.lent, p.lentAt = p.lent+1, time.Now()
		p.waiting[0].link = k
		close(p.waiting[0].ready)
		p.waiting[0], p.waiting = nil, p.waiting[1:]
		p.grow()
	default:
		k.idleSince = time.Now()
		p.idle = append(p.idle, k)
		for time.Since(p.idle[0].idleSince) >= maxIdle && len(p.idle) > 1 {
			unneeded = append(unneeded, p.idle[0])
			p.idle = slices.Delete(p.idle, 0, 1)
		}
	}
	p.mu.Unlock()
	for _, k := range unneeded {
		k.close()
	}
}

// writeOff notes that a borrowed link will not come back.
func (p *pool) writeOff() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lent--
	p.noteLoss()
	p.grow()
}

func (p *pool) closeIdle() { p.closeIdleWhile(func(*link) bool { return true }) }

// closeIdleWhile begins with the link that has been idle for longest.
func (p *pool) closeIdleWhile(suspect func(*link) bool) {
	p.mu.Lock()
	var closing []*link
	for len(p.idle) > 0 && suspect(p.idle[0]) {
		closing = append(closing, p.idle[0])
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	if len(closing) > 0 {
		p.noteLoss()
	}
	p.mu.Unlock()
	for _, k := range closing {
		k.close()
	}
}

// connected reports whether the pool has a link, which may yet turn out to be broken.
func (p *pool) connected() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.size() > 0
}

// connect returns once the pool has a link.
func (p *pool) connect(ctx context.Context) error {
	if p.connected() {
		return nil
	}
	k, err := p.take(ctx, true)
	if err == nil {
		p.put(k)
	}
	return err
}

func (p *pool) lastOutage() outage {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.outage
}

// dialOne adds the link of the pool's nth dial, or else turns away those who have no other to wait for.
func (p *pool) dialOne(n int, extra bool) {
	ctx, cancel := context.WithTimeout(p.conn.ctx, p.conn.dialLimit())
	defer cancel()
	k, err := p.dial(ctx, extra)

	p.mu.Lock()
	p.dialing--
	if err != nil {
		defer p.mu.Unlock()
		p.noteFailure(n, err)
		p.grow()
		return
	}
	if !p.emptiedAt.IsZero() {
		p.outage, p.emptiedAt = outage{time.Since(p.emptiedAt), time.Now()}, time.Time{}
	}
	p.shedding = !extra && p.thrifty() // Two dials can overlap, if the first is slow.
	p.lent, p.failures, p.nextDial = p.lent+1, 0, time.Time{}
	p.mu.Unlock()
	p.put(k)
}

// The callers of the following methods hold p.mu.

func (p *pool) size() int     { return len(p.idle) + p.lent }
func (p *pool) thrifty() bool { return time.Now().Before(p.thriftyUntil) }

func (p *pool) noteLoss() {
	p.thriftyUntil = time.Now().Add(p.thrift)
	if p.size() == 0 {
		p.emptiedAt = time.Now()
	}
}

func (p *pool) noteFailure(n int, err error) {
	p.nextDial, p.failures = time.Now().Add(p.conn.backoff(p.failures)), p.failures+1
	p.thriftyUntil, p.shedding = time.Now().Add(p.thrift), p.thrift > 0
	if p.size() > 0 {
		return
	}
	p.waiting = slices.DeleteFunc(p.waiting, func(b *borrower) bool {
		if b.dials < n {
			b.err = err
			close(b.ready)
		}
		return b.err != nil
	})
}

// grow begins a dial if a caller waits, or sets the alarm if it is too early for one.
func (p *pool) grow() {
	if len(p.waiting) == 0 || p.size()+p.dialing >= poolSize {
		return
	}
	extra, pause := p.size() > 0, time.Until(p.nextDial)
	if extra && p.thrifty() { // Only a link that seems stuck is a reason for another.
		pause = max(pause, grace-time.Since(p.lentAt))
	}
	if pause > 0 {
		p.setAlarm(pause)
		return
	}
	if n := p.dials + 1; p.conn.workers.Go(func() { p.dialOne(n, extra) }) {
		// If this dial hangs, the next begins beside it.
		p.dials, p.dialing, p.nextDial = n, p.dialing+1, time.Now().Add(p.conn.dialLimit()/poolSize)
		p.setAlarm(time.Until(p.nextDial))
	}
}

func (p *pool) setAlarm(pause time.Duration) {
	if p.alarm != nil {
		p.alarm.Reset(pause)
		return
	}
	p.alarm = time.AfterFunc(pause, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.grow()
	})
}
