package etcd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// A full server grants no lease and takes no put, but it reads and deletes. So a
// lease that is opened there has a lateGrant: it owns nothing, and asks the server
// again when it is about to. A nil lateGrant is that of a lease which was granted.
type lateGrant struct {
	turn wait.Slots // one request at a time

	mu      sync.Mutex
	asked   time.Time // when the request that is under way, or has succeeded, was sent
	granted bool
	closed  bool
}

// newLateGrant also returns an id for the lease, which the client may choose.
func newLateGrant() (*lateGrant, int64) {
	return &lateGrant{turn: make(wait.Slots, 1)}, 1 + rand.N[int64](math.MaxInt64)
}

// pending reports whether the lease has yet to be granted.
func (g *lateGrant) pending() bool {
	if g == nil {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return !g.granted
}

// limit returns the moment that a renewal counts from, if it was sent before the
// grant. The server's clock for the lease may have started with a request under way.
func (g *lateGrant) limit(sent time.Time) (time.Time, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.closed:
		return time.Time{}, driver.ErrLeaseGone
	case !g.asked.IsZero() && g.asked.Before(sent):
		return g.asked, nil
	}
	return sent, nil
}

func (g *lateGrant) close() {
	if g != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.closed = true
	}
}

// requireGrant comes before any write of a key that the lease is to own.
func (l *lease) requireGrant(ctx context.Context) error {
	g := l.late
	if !g.pending() {
		return nil
	}
	if err := g.turn.Take(ctx); err != nil {
		return driver.NotApplied(err)
	}
	defer g.turn.Free()
	g.mu.Lock()
	granted, closed := g.granted, g.closed
	if !granted {
		g.asked = time.Now()
	}
	g.mu.Unlock()
	switch {
	case closed:
		return driver.ErrLeaseGone
	case granted:
		return nil
	}

	err := l.do(ctx, func(v via) error {
		_, err := grant(ctx, v, l.id, l.timeout)
		return err
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.granted = err == nil; !g.granted {
		g.asked = time.Time{}
	}
	switch {
	case errors.Is(err, errFull):
		return refused(err)
	case errors.Is(err, rpctypes.ErrLeaseExist):
		// A request that had failed was applied after all, and nothing has renewed that lease.
		g.closed = true
		return driver.ErrLeaseGone
	}
	return driver.NotApplied(err)
}

// refused takes the doubt out of errFull.
func refused(full error) error { return fmt.Errorf("%w: %w", driver.ErrRefused, full) }

// settleFull finds out whether a write that got errFull was applied. A server that has
// answered is done with it, so it was not if what it would have changed is as before.
func (c *conn) settleFull(ctx context.Context, full error, unchanged ...*pb.Compare) error {
	// With no read in it, a member would answer a transaction from its own copy.
	read := span{key: string(unchanged[0].Key)}.get()
	read.GetRequestRange().CountOnly = true
	resp, err := c.txn(ctx, &pb.TxnRequest{Compare: unchanged, Success: []*pb.RequestOp{read}})
	if err == nil && resp.Succeeded {
		return refused(full)
	}
	return full
}
