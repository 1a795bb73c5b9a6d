package postgres

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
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
type pool struct {
	conn  *conn
	turns chan struct{}

	mu   sync.Mutex
	idle []*link // the last is the latest used
}

func newPool(c *conn) *pool { return &pool{conn: c, turns: make(chan struct{}, poolSize)} }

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
	select {
	case p.turns <- struct{}{}:
	case <-ctx.Done():
		return driver.NotApplied(ctx.Err())
	}
	lasting, breakOff := context.WithCancel(p.conn.ctx)
	var decided atomic.Bool // by whoever is first: the call that begins, or the caller who gives up
	done := make(chan error, 1)
	begun := p.conn.spawn(func() {
		defer func() { <-p.turns }()
		defer breakOff()
		k, err := p.take(lasting)
		switch {
		case err != nil:
			done <- err
		case ctx.Err() != nil || decided.Swap(true):
			p.put(k)
		default:
			done <- p.run(lasting, k, call)
		}
	})
	if !begun {
		breakOff()
		<-p.turns
		return driver.NotApplied(p.conn.ctx.Err())
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	time.AfterFunc(grace, breakOff)
	if decided.Swap(true) {
		return ctx.Err()
	}
	return driver.NotApplied(ctx.Err())
}

// run makes a call, and gives its link back or closes it.
func (p *pool) run(ctx context.Context, k *link, call func(context.Context, *link) error) error {
	err := call(ctx, k)
	if k.unconfirmed {
		err = errUnconfirmed
	}
	switch {
	case k.unconfirmed || hasState(err, readOnlyTransaction):
		p.conn.closeIdle()
	case k.IsClosed():
		p.closeIdle(0) // The other pool's may work, and a busy server may take no new ones.
	default:
		p.put(k)
		return translate(err)
	}
	k.close()
	p.conn.dialer.avoid(k)
	return translate(err)
}

func (p *pool) take(ctx context.Context) (*link, error) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		defer p.mu.Unlock()
		k := p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
		return k, nil
	}
	p.mu.Unlock()
	return p.conn.dialer.dial(ctx)
}

func (p *pool) put(k *link) {
	k.idleSince = time.Now()
	p.mu.Lock()
	p.idle = append(p.idle, k)
	p.mu.Unlock()
	p.closeIdle(maxIdle)
}

// closeIdle closes the links that have been idle for at least so long.
func (p *pool) closeIdle(age time.Duration) {
	var old []*link
	p.mu.Lock()
	for len(p.idle) > 0 && time.Since(p.idle[0].idleSince) >= age {
		old = append(old, p.idle[0])
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	p.mu.Unlock()
	for _, k := range old {
		k.close()
	}
}
