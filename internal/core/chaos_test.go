package core_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
)

// dice is a seeded source of choices for many goroutines.
type dice struct {
	mu   sync.Mutex
	rand *rand.Rand
}

func (d *dice) below(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rand.IntN(n)
}

func (d *dice) percent(p int) bool { return d.below(100) < p }

// upTo returns whole milliseconds, so that some goroutines wake together and race.
func (d *dice) upTo(limit time.Duration) time.Duration {
	return time.Duration(d.below(int(limit/time.Millisecond)+1)) * time.Millisecond
}

// weather says how badly a network behaves.
type weather struct {
	delay   time.Duration // the most that an ordinary message takes, each way
	slow    int           // percent of messages that take ten times as long
	failing int           // percent of calls that fail, in one of three ways
}

var errNoReply = errors.New("no reply")

// A chaosConn does to a driver's calls all that the contract allows.
type chaosConn struct {
	driver.Conn
	dice     *dice
	inFlight *sync.WaitGroup
	batches  atomic.Int64

	mu       sync.Mutex
	weather  weather
	cutUntil time.Time // nothing is delivered before
}

func (c *chaosConn) setWeather(w weather) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.weather = w
}

func (c *chaosConn) cut(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cutUntil = time.Now().Add(d)
}

func (c *chaosConn) conditions() (w weather, cutFor time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.weather, max(time.Until(c.cutUntil), 0)
}

// travel takes as long as one message does.
func (c *chaosConn) travel() {
	w, cutFor := c.conditions()
	if c.dice.percent(w.slow) {
		w.delay *= 10
	}
	time.Sleep(cutFor + c.dice.upTo(w.delay))
}

// send delivers a request whether or not its caller is still waiting.
func send[T any](ctx context.Context, c *chaosConn, apply func() (T, error)) (none T, _ error) {
	w, _ := c.conditions()
	const refused, replyLost, deliveredLate, sound = 0, 1, 2, 3
	fate := sound
	if c.dice.percent(w.failing) {
		fate = c.dice.below(sound)
	}
	type reply struct {
		value T
		err   error
	}
	replies := make(chan reply, 2)
	c.inFlight.Go(func() {
		c.travel()
		switch fate {
		case refused:
			replies <- reply{err: driver.ErrUnavailable}
			return
		case deliveredLate:
			replies <- reply{err: errNoReply}
			time.Sleep(c.dice.upTo(30 * w.delay))
		}
		value, err := apply()
		c.travel()
		if fate == replyLost {
			value, err = *new(T), errNoReply
		}
		replies <- reply{value, err}
	})
	select {
	case r := <-replies:
		return r.value, r.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func (c *chaosConn) do(ctx context.Context, apply func() error) error {
	_, err := send(ctx, c, func() (struct{}, error) { return struct{}{}, apply() })
	return err
}

// OpenLease passes on no news, so that only the core's own clock protects it.
func (c *chaosConn) OpenLease(ctx context.Context, _ func(error)) (driver.Lease, error) {
	return send(ctx, c, func() (driver.Lease, error) {
		inner, err := c.Conn.OpenLease(ctx, func(error) {})
		return &chaosLease{Lease: inner, conn: c}, err
	})
}

type chaosLease struct {
	driver.Lease
	conn *chaosConn
	own  sync.Map // of entry IDs
}

func (l *chaosLease) owns(e driver.Entry) bool {
	_, ok := l.own.Load(e.ID)
	return ok
}

// bare leaves out all that a listing need not have.
func (l *chaosLease) bare(line []driver.Entry, joined string) []driver.Entry {
	for i, e := range line {
		if e.ID != joined {
			line[i].Token = 0
		}
		if !l.owns(e) {
			line[i].ID = ""
		}
	}
	return line
}

func (l *chaosLease) Renew(ctx context.Context) (time.Time, error) {
	sent := time.Now()
	_, err := send(ctx, l.conn, func() (time.Time, error) { return l.Lease.Renew(ctx) })
	return sent, err
}

func (l *chaosLease) Close(ctx context.Context) error {
	return l.conn.do(ctx, func() error { return l.Lease.Close(ctx) })
}

func (l *chaosLease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	l.own.Store(req.ID, nil)
	return send(ctx, l.conn, func() ([]driver.Entry, error) {
		line, err := l.Lease.Join(ctx, path, req)
		if err != nil || l.conn.dice.percent(50) {
			return l.bare(line, req.ID), err
		}
		// Some drivers list in a second request.
		l.conn.travel()
		later, _ := l.Lease.List(ctx, path, 0)
		if slices.ContainsFunc(later, func(e driver.Entry) bool { return e.ID == req.ID }) {
			line = later
		}
		return l.bare(line, req.ID), nil
	})
}

func (l *chaosLease) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	l.own.Store(req.ID, nil)
	return send(ctx, l.conn, func() (driver.Entry, error) { return l.Lease.(driver.Adder).Add(ctx, path, req) })
}

func (l *chaosLease) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	return send(ctx, l.conn, func() ([]driver.Entry, error) {
		line, err := l.Lease.List(ctx, path, detail)
		return l.bare(line, "none"), err
	})
}

func (l *chaosLease) Leave(ctx context.Context, path string, e driver.Entry) error {
	return l.conn.do(ctx, func() error { return l.Lease.Leave(ctx, path, e) })
}

func (l *chaosLease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	return send(ctx, l.conn, func() ([]driver.Entry, error) {
		left, err := l.Lease.AwaitLeave(ctx, path, entries)
		// A driver need not know of every foreign entry that has left.
		known := slices.DeleteFunc(slices.Clone(left), func(e driver.Entry) bool { return !l.owns(e) && l.conn.dice.percent(25) })
		if len(known) == 0 {
			return left, err
		}
		return known, err
	})
}
