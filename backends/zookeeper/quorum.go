package zookeeper

import (
	"context"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
)

// confirm sends an empty transaction, which needs a quorum where a ping or a sync does not.
func (l *lease) confirm(ctx context.Context, k *link) error {
	if !k.alive() {
		return errDisconnected
	}
	err := l.do(ctx, vital, nil, func() error {
		_, err := l.client.Multi(&zk.CheckVersionRequest{Path: "/", Version: -1})
		if errors.Is(err, zk.ErrNoAuth) {
			return nil // The quorum agrees on a transaction's failure too.
		}
		return err
	})
	if err != nil {
		return err
	}
	if !k.alive() { // It may have gone out on the next link.
		return errDisconnected
	}
	k.confirmed.Store(true)
	return nil
}

// awaitConfirmedLink waits for a link that has had a quorum behind it. A new one
// may lead to a deposed leader, which knows nothing of the writes whose replies
// were lost with the link before.
func (l *lease) awaitConfirmedLink(ctx context.Context) (*link, error) {
	k, err := l.awaitLink(ctx)
	if err != nil || k.confirmed.Load() {
		return k, err
	}
	if err := k.confirming.Take(ctx); err != nil {
		return nil, err
	}
	defer k.confirming.Free()
	if k.confirmed.Load() {
		return k, nil
	}
	return k, l.confirm(ctx, k)
}

type renewal struct{ sent, confirmed time.Time }

// Renew has a quorum confirm the session, and returns the last renewal that the
// leader is sure to have heard of.
//
// A follower reports a session's activity only in answer to the leader's next
// heartbeat, up to a quarter of the timeout later. A trip to the leader that starts
// after that comes back behind the heartbeat, and the confirmation then travels behind
// the report. A handshake goes to the leader itself, and needs only the confirmation.
func (l *lease) Renew(ctx context.Context) (time.Time, error) {
	if err := l.ensembles.Err(); err != nil {
		return time.Time{}, err
	}
	called := time.Now()
	k, err := l.linkToRenew(ctx)
	if err != nil {
		return time.Time{}, err
	}
	began := time.Now()
	trip, err := l.latestTrip(ctx, k)
	sent := time.Now()
	if err == nil {
		err = l.confirm(ctx, k)
	}
	if err != nil {
		hadNoChance := k.sent.Add(k.trip).After(called) && ctx.Err() != nil && time.Since(began) < 2*k.trip // The reconnect took the time.
		if !errors.Is(err, driver.ErrLeaseGone) && !errors.Is(ctx.Err(), context.Canceled) && !hadNoChance {
			k.fail(err) // Another server may still have its quorum.
		}
		return time.Time{}, err
	}

	if k.counted.IsZero() {
		k.counted = k.sent
	}
	for len(k.uncounted) > 0 && trip.Sub(k.uncounted[0].confirmed) >= l.hello.timeout/4 {
		k.counted, k.uncounted = k.uncounted[0].sent, k.uncounted[1:]
	}
	k.uncounted = append(k.uncounted, renewal{sent, time.Now()})
	return k.counted, nil
}

var errOldHandshake = errors.New("the lease shakes hands again, since it was slow to open")

// linkToRenew gives the first renewal a recent handshake. The first deadline counts from the
// handshake, and it takes four trips and a heartbeat to move it. On a slow link, the checks that
// come before the first renewal leave too little time for that.
func (l *lease) linkToRenew(ctx context.Context) (*link, error) {
	k, err := l.awaitLink(ctx)
	if err != nil || l.renewed {
		return k, err
	}
	l.renewed = true
	if timeout := l.hello.timeout; k.trip < timeout/40 || time.Since(k.sent) < timeout/8 {
		return k, nil
	}
	l.returnTo.Store(&k.host)
	k.fail(errOldHandshake)
	return l.awaitLink(ctx)
}

// latestTrip returns the start of a finished trip to the leader. It makes a new
// one, unless the link is so slow that the last renewal is nearly as recent.
func (l *lease) latestTrip(ctx context.Context, k *link) (time.Time, error) {
	if len(k.uncounted) == 0 {
		return time.Time{}, nil
	}
	if last := k.uncounted[len(k.uncounted)-1]; last.confirmed.Sub(last.sent) > l.hello.timeout/20 {
		return last.sent, nil
	}
	start := time.Now()
	return start, l.do(ctx, vital, nil, func() error {
		_, err := l.client.Sync("/zookeeper") // Not "/", which the barrier of a read looks for.
		return err
	})
}
