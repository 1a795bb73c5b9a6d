package etcd

import (
	"fmt"
	"strings"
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

// The relay looks like a member, but the server behind it numbers the watches.
func TestWaitersAreWokenThoughTheirWatchesAreRenumbered(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	var watches atomic.Int64
	holder, waiter := s.Open(), s.OpenAt(s.relay(each(func(message proto.Message, pass func(any) error) error {
		switch m := message.(type) {
		case *pb.WatchRequest:
			if create := m.GetCreateRequest(); create != nil {
				create.WatchId = 0
			}
		case *pb.WatchResponse:
			if m.Created && !m.Canceled {
				watches.Add(1)
			}
		}
		return pass(message)
	})))
	for i := range 3 {
		path, before := fmt.Sprint("/lock", i), watches.Load()
		hold := s.Lock(holder, path)
		waiting := s.queue(waiter, path)
		s.Eventually("a watch", func() bool { return watches.Load() > before })
		s.Must(hold.Release())
		s.Must(fixture.Receive(s.Fixture, waiting, "the hand-off"))
	}
}

func TestRenewEndsThoughTheTermsNeverAgree(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	var renewals atomic.Int64
	lease := s.openLease(s.relay(each(func(message proto.Message, pass func(any) error) error {
		if reply, ok := message.(*pb.LeaseKeepAliveResponse); ok {
			reply.Header.RaftTerm--
			renewals.Add(1)
		}
		return pass(message)
	})), time.Minute)
	_, err := lease.Renew(s.within(10 * time.Second))
	if s.WantErr(err, driver.ErrUnavailable); renewals.Load() > 5 {
		t.Errorf("one Renew has made %d renewals", renewals.Load())
	}
}

func TestAwaitLeaveEndsThoughReadsNeverCatchUp(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	var reads atomic.Int64
	lease := s.openLease(s.relay(each(func(message proto.Message, pass func(any) error) error {
		switch m := message.(type) {
		case *pb.WatchResponse:
			m.Header.Revision += 1 << 40
		case *pb.RangeRequest:
			reads.Add(1)
		}
		return pass(message)
	})), time.Minute)
	line, err := lease.Join(s.Ctx, "/lock", driver.JoinRequest{ID: "367cd829-fc40-415d-8969-d1c9c2733422", Kind: driver.Lock})
	s.Must(err)
	_, err = lease.AwaitLeave(s.within(10*time.Second), "/lock", line)
	if s.WantErr(err, driver.ErrUnavailable); reads.Load() > 5 {
		t.Errorf("one AwaitLeave has made %d reads", reads.Load())
	}
}

func TestJoinBacksOffWhileTheEpochKeepsChanging(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	var joins atomic.Int64
	lease := s.openLease(s.relay(each(func(message proto.Message, pass func(any) error) error {
		if txn, ok := message.(*pb.TxnRequest); ok {
			joins.Add(1)
			_, _ = s.operator.Put(s.Ctx, string(txn.Compare[0].Key), "") // If it fails, so does the test.
		}
		return pass(message)
	})), time.Minute)
	_, err := lease.Join(s.within(2*time.Second), "/lock", driver.JoinRequest{ID: "367cd829-fc40-415d-8969-d1c9c2733422", Kind: driver.Lock})
	if err == nil || joins.Load() > 60 {
		t.Errorf("Join has returned %v after %d requests", err, joins.Load())
	}
}

// gRPC turns such a request away before etcd sees it.
func TestAWriteBeyondTheServersLimitIsRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Etcd, testserver.Options{Args: []string{"--max-request-bytes=4096"}}))
	nodes, _ := driver.As[driver.Nodes](s.openLease(s.Server.Addrs(), time.Minute))
	for _, size := range []int{8 << 10, 600 << 10} {
		_, err := nodes.Create(s.Ctx, "/node", driver.CreateRequest{Data: []byte(strings.Repeat("x", size))})
		s.WantErr(err, coord.ErrRefused)
	}
}
