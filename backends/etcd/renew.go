package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// maxRenewals is how many tries a Renew makes while the leader changes.
const maxRenewals = 3

var (
	errUnconfirmed = fmt.Errorf("%w: the leader is changing", driver.ErrUnavailable)
	errNotPassedOn = fmt.Errorf("%w: the proxy gets no answer to its keep-alives, as when the cluster wants a login for them", driver.ErrUnavailable)
	errStopped     = errors.New("the stream was closed")
)

// Renew asks the leader, which answers alone, and beside that makes a read that
// needs a quorum. If both saw the same term, the leader was still the real one.
// Any later leader gives every lease a full timeout.
func (l *lease) Renew(ctx context.Context) (since time.Time, err error) {
	if err := l.clusters.Err(); err != nil {
		return since, err
	}
	err = l.vital(ctx, func(v via) (err error) {
		for range maxRenewals {
			if since, err = l.renew(ctx, v); !errors.Is(err, errUnconfirmed) {
				break
			}
		}
		if err != nil {
			l.keepAlive.stop() // Its next reply might be the one to this request.
		}
		switch {
		case err == nil:
			l.renewedOn, l.safeUntil = v.link, since.Add(l.timeout)
		case errors.Is(err, driver.ErrLeaseGone) && v.link != l.renewedOn && time.Now().Before(l.safeUntil):
			l.amnesia.suspect() // It went early, and during an outage.
		}
		return err
	})
	return since, err
}

func (l *lease) renew(ctx context.Context, v via) (since time.Time, err error) {
	sent := time.Now()
	if l.late.pending() {
		if _, err := l.readTerm(ctx, v); err != nil {
			return since, err
		}
		return l.late.limit(sent)
	}
	if ka := l.keepAlive; ka == nil || ka.ctx.Err() != nil || ka.proxied != v.proxied.Load() {
		ka.stop()
		l.keepAlive = l.startKeepAlive(v)
	}
	renew := l.renewOnMember
	if l.keepAlive.proxied {
		renew = l.renewBehindProxy
	}
	left, err := renew(ctx, v, l.keepAlive)
	return sent.Add(min(left-l.timeout, 0)), err
}

// readTerm returns the raft term, as a quorum has confirmed it.
func (l *lease) readTerm(ctx context.Context, v via) (uint64, error) {
	read, err := l.readVia(ctx, v, &pb.RangeRequest{Key: []byte(l.epochKey), CountOnly: true})
	return read.GetHeader().GetRaftTerm(), err
}

// renewOnMember returns how long the lease will last from the start of the call.
func (l *lease) renewOnMember(ctx context.Context, v via, ka *keepAlive) (time.Duration, error) {
	ka.requests <- struct{}{}
	term, err := l.readTerm(ctx, v)
	if err != nil {
		return 0, err
	}
	select {
	case reply := <-ka.replies:
		switch {
		case reply.TTL <= 0:
			return 0, driver.ErrLeaseGone
		case reply.Header.GetRaftTerm() != term:
			return 0, errUnconfirmed
		}
		return seconds(reply.TTL), nil
	case <-ka.ctx.Done():
		return 0, context.Cause(ka.ctx)
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// renewBehindProxy is renewOnMember for a proxy, whose reply to a keep-alive shows
// nothing: it renews on its own schedule, and hands out whichever reply comes next,
// however long ago the leader gave it. So the leader is asked how long is left, which
// the proxy passes on. This keep-alive will show in the answer to a later call.
func (l *lease) renewBehindProxy(ctx context.Context, v via, ka *keepAlive) (time.Duration, error) {
	select {
	case <-ka.replies:
		ka.asked = time.Time{}
	default:
	}
	if ka.asked.IsZero() {
		ka.asked = time.Now()
		ka.requests <- struct{}{}
	}
	// The proxy sends within half a second, or at worst a third of the timeout later.
	overdue := time.Since(ka.asked) > l.timeout/3+3*time.Second/2

	var reading sync.WaitGroup
	var term uint64
	var readErr error
	reading.Go(func() { term, readErr = l.readTerm(ctx, v) })
	left, err := send(ctx, v, pb.NewLeaseClient(v.cc).LeaseTimeToLive, &pb.LeaseTimeToLiveRequest{ID: l.id})
	reading.Wait()
	switch {
	case err != nil || readErr != nil:
		return 0, cmp.Or(err, readErr)
	case left.GrantedTTL == 0:
		return 0, driver.ErrLeaseGone
	case left.Header.GetRaftTerm() != term || left.TTL >= forever:
		return 0, errUnconfirmed
	case overdue:
		return 0, errNotPassedOn
	case left.TTL <= 0: // It is rounded towards zero, so the time may be up.
		return seconds(left.TTL - 1), nil
	}
	return seconds(left.TTL), nil
}

// forever is the time left that a leader may report as it steps down.
const forever = int64(math.MaxInt64 / time.Second)

func seconds(n int64) time.Duration { return time.Duration(n) * time.Second }

// A keepAlive is a stream with one request under way at most. It stays open,
// and so is the first to show that the connection has broken.
type keepAlive struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	requests chan struct{}
	replies  chan *pb.LeaseKeepAliveResponse
	proxied  bool
	asked    time.Time // behind a proxy, when the request under way was made
}

func (ka *keepAlive) stop() {
	if ka != nil {
		ka.cancel(errStopped)
	}
}

func (l *lease) startKeepAlive(v via) *keepAlive {
	ka := &keepAlive{requests: make(chan struct{}, 1), replies: make(chan *pb.LeaseKeepAliveResponse, 1), proxied: v.proxied.Load()}
	ka.ctx, ka.cancel = context.WithCancelCause(v.ctx)
	l.workers.Go(func() {
		var err error
		for err == nil {
			err = v.translate(l.runKeepAlive(v, ka))
		}
		ka.cancel(err)
		if !driverr.Is(context.Cause(ka.ctx), errStopped, errStaleToken) {
			l.notify(err)
		}
	})
	return ka
}

// runKeepAlive runs one stream. Behind a proxy that ends with its first reply, since
// the proxy goes on renewing while it is open, even for a process that has hung.
func (l *lease) runKeepAlive(v via, ka *keepAlive) error {
	ctx, cancel := context.WithCancel(ka.ctx)
	defer cancel()
	stream, err := pb.NewLeaseClient(v.cc).LeaseKeepAlive(v.outgoing(ctx))
	if err != nil {
		return err
	}
	l.workers.Go(func() {
		for more := true; more; more = !ka.proxied {
			select {
			case <-ka.requests:
				_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: l.id}) // Recv reports a failure.
			case <-ctx.Done():
				return
			}
		}
	})
	for more := true; more; more = !ka.proxied {
		reply, err := stream.Recv()
		if err != nil {
			return err
		}
		select {
		case ka.replies <- reply:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
