package etcd

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestHoldersAndWaitersBehindAProxy(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, versions, func(t *testing.T, kind testserver.Kind) {
		const timeout = 6 * time.Second
		s := newScene(t, testserver.Shared(t, kind))
		proxy := s.proxy(s.Server.Addr())
		holder, waiter := s.OpenAt(proxy, coord.WithSessionTimeout(timeout)), s.OpenAt(proxy)
		var holds []coord.Hold
		var waits []<-chan error
		for i := range 10 {
			path := fmt.Sprint("/lock", i)
			holds, waits = append(holds, s.Lock(holder, path)), append(waits, s.queue(waiter, path))
		}
		s.Outlast(holds[0], timeout)

		for i, hold := range holds {
			if i%2 == 0 {
				s.Must(hold.Release())
			} else {
				path := fmt.Sprint("/lock", i)
				s.Must(s.Server.DeleteEntry(s.Ctx, s.Namespace, path, s.Entries(path)[0].Token))
				fixture.Receive(s.Fixture, hold.Context().Done(), "the holder to hear of its loss")
			}
			s.Must(fixture.Receive(s.Fixture, waits[i], "the hand-off"))
		}
	})
}

// The cluster gets one keep-alive, and its reply is held up. The proxy then gives
// that reply to a later request.
func TestALateReplyToTheProxyPromisesNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	var passed atomic.Bool
	expiry := make(chan time.Time, 1) // the latest that it can be
	lease := s.openLease(s.proxy(s.relay(each(func(message proto.Message, pass func(any) error) error {
		switch m := message.(type) {
		case *pb.LeaseKeepAliveRequest:
			if passed.Swap(true) {
				return nil
			}
		case *pb.LeaseKeepAliveResponse:
			expiry <- time.Now().Add(time.Duration(m.TTL) * time.Second)
			time.Sleep(3 * time.Second)
		}
		return pass(message)
	}))...), 6*time.Second)

	var promised time.Time
	s.Eventually("the lease to expire", func() bool {
		since, err := lease.Renew(s.within(time.Second))
		if end := since.Add(lease.Timeout()); err == nil && end.After(promised) {
			promised = end
		}
		if errors.Is(err, driver.ErrLeaseGone) {
			return true
		}
		_, err = lease.Join(s.Ctx, "/lock", driver.JoinRequest{ID: "367cd829-fc40-415d-8969-d1c9c2733422", Kind: driver.Lock})
		return errors.Is(err, driver.ErrLeaseGone)
	})
	if promised.IsZero() {
		t.Fatal("no renewal has succeeded")
	}
	if excess := promised.Sub(fixture.Receive(s.Fixture, expiry, "a keep-alive")); excess > 0 {
		t.Errorf("a renewal has promised %v more than the cluster did", excess)
	}
}

// A proxy's own watch can stall, as on a member that is cut off, and it does not say.
func TestAWaiterOutlastsAStalledWatchOfTheProxy(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	reads := make(chan struct{}, 1)
	proxy := s.proxy(s.relay(func() filter {
		keysOnly := false
		return func(message proto.Message, pass func(any) error) error {
			switch m := message.(type) {
			case *pb.WatchResponse:
				if len(m.Events) > 0 {
					return nil
				}
			case *pb.RangeRequest:
				keysOnly = m.KeysOnly
			case *pb.RangeResponse:
				if keysOnly && len(reads) == 0 {
					reads <- struct{}{}
				}
			}
			return pass(message)
		}
	})...)
	hold := s.Lock(s.Open(), "/lock")
	waiting := s.queue(s.OpenAt(proxy, coord.WithSessionTimeout(6*time.Second)), "/lock")
	fixture.Receive(s.Fixture, reads, "the waiter to have read the line")
	s.Must(hold.Release())
	s.Must(fixture.Receive(s.Fixture, waiting, "the hand-off"))
}
