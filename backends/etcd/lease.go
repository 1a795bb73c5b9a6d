package etcd

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/kit/epochs"
	"github.com/coord/coord/internal/kit/fanout"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/kit/seats"
	"github.com/coord/coord/internal/names"
)

type lease struct {
	*kvtree.Tree
	*conn
	id      int64
	hex     string
	timeout time.Duration
	notify  func(error)

	// A join applies only while epochKey is unchanged since the revision in epoch.
	// So writing that key starts a new epoch, and turns away the joins on their way.
	epochKey string
	epoch    epochs.Counter

	seats    seats.Chart
	recorder *recorder
	late     *lateGrant // nil unless the server was full

	keepAlive *keepAlive // used by Renew, and after the last of those by Close
	renewedOn *link      // of the last renewal that counted; used by Renew
	safeUntil time.Time  // that renewal's deadline

	mirrors fanout.Shared[span, *mirror]
}

func (c *conn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	l := &lease{conn: c, notify: notify, mirrors: fanout.Shared[span, *mirror]{Linger: linger}}
	timeout := (c.cfg.SessionTimeout + time.Second - 1).Truncate(time.Second)
	err := c.vital(ctx, func(v via) error {
		var probing sync.WaitGroup
		defer probing.Wait()
		probing.Go(func() { c.probeBareKeys(ctx, v) })
		granted, err := grant(ctx, v, 0, timeout)
		if id := v.cluster.Load(); id != 0 {
			c.home.Store(id)
		}
		if errors.Is(err, errFull) {
			l.late, l.id = newLateGrant()
			l.timeout = timeout
			return nil
		}
		l.id, l.timeout = granted.GetID(), seconds(granted.GetTTL())
		return err
	})
	if err == nil {
		c.newestLease.Store(l.id)
	}
	if err == nil || c.clusters.Err() != nil { // Hosts that disagreed may have been put right.
		err = cmp.Or(c.clusters.Await(ctx, c.hosts()), err)
	}
	if err != nil {
		return nil, err // A lease that was granted owns nothing, and expires.
	}
	l.hex = strconv.FormatInt(l.id, 16)
	l.epochKey = c.epochKeyOf(l.id)
	l.Tree, l.recorder = kvtree.New(keys{l}), newRecorder(l)
	return l, nil
}

func (c *conn) epochKeyOf(lease int64) string {
	return c.key("/" + names.Reserved + "/fences/" + strconv.FormatInt(lease, 16))
}

// grant asks for a lease, with any id if that is zero. Behind a proxy, renewals go by
// the time left, which etcd rounds down to seconds. A spare second makes up for that,
// and is not counted in the answer.
func grant(ctx context.Context, v via, id int64, timeout time.Duration) (*pb.LeaseGrantResponse, error) {
	var spare int64
	if v.proxied.Load() {
		spare = 1
	}
	granted, err := send(ctx, v, pb.NewLeaseClient(v.cc).LeaseGrant, &pb.LeaseGrantRequest{ID: id, TTL: int64(timeout/time.Second) + spare})
	if err == nil && granted.TTL > spare {
		granted.TTL -= spare
	}
	return granted, err
}

// vital makes a call that the lease depends on. If that gets no answer, the
// next goes to another host, or at least over a new connection.
func (c *conn) vital(ctx context.Context, call func(via) error) error {
	began, before := time.Now(), c.currentSearch()
	err := c.do(ctx, call)
	switch {
	case err == nil, driverr.Answered(err), errors.Is(err, driver.ErrLeaseGone), errors.Is(ctx.Err(), context.Canceled):
	case before == nil, ctx.Err() != nil && before.tookMostOfTheTime(began): // The host has not had its chance.
	default:
		before.cancel()
	}
	return err
}

func (l *lease) Timeout() time.Duration { return l.timeout }

func (l *lease) Close(ctx context.Context) error {
	l.keepAlive.stop()
	l.late.close()
	l.recorder.close()
	err := l.vital(ctx, func(v via) error {
		_, err := send(ctx, v, pb.NewLeaseClient(v.cc).LeaseRevoke, &pb.LeaseRevokeRequest{ID: l.id})
		return err
	})
	if errors.Is(err, driver.ErrLeaseGone) {
		return nil
	}
	return err
}
