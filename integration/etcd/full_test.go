package etcd

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func newSmallScene(t *testing.T, kind testserver.Kind) *scene {
	return newScene(t, testserver.New(t, kind, testserver.Options{Args: []string{"--quota-backend-bytes=1048576"}}))
}

// fill writes keys under /ballast until the alarm is raised.
func (s *scene) fill() {
	_, err := s.operator.Put(s.Ctx, s.Namespace+"/ballast", "")
	for i := 0; err == nil; i++ {
		_, err = s.operator.Put(s.Ctx, fmt.Sprint(s.Namespace, "/ballast/", i), strings.Repeat("x", 32<<10))
	}
	s.WantErr(err, rpctypes.ErrNoSpace)
	s.Eventually("the alarm", func() bool {
		alarms, err := s.operator.AlarmList(s.Ctx)
		return err == nil && len(alarms.Alarms) > 0
	})
}

// makeRoom is what an operator does once the ballast has been deleted.
func (s *scene) makeRoom() {
	now, err := s.operator.Get(s.Ctx, "any")
	s.Must(err)
	s.Must(fixture.ErrOf(s.operator.Compact(s.Ctx, now.Header.Revision, clientv3.WithCompactPhysical())))
	s.Must(fixture.ErrOf(s.operator.Defragment(s.Ctx, s.Server.Addr())))
	s.Must(fixture.ErrOf(s.operator.AlarmDisarm(s.Ctx, &clientv3.AlarmMember{})))
}

func (s *scene) wantFull(err error) {
	s.Helper()
	if s.WantErr(err, coord.ErrRefused); !strings.Contains(err.Error(), "database space exceeded") {
		s.Fatalf("the error does not name its cause: %v", err)
	}
}

func (s *scene) writesAreRefused(session coord.Session) {
	s.Helper()
	nodes := session.Nodes()
	s.wantFull(fixture.ErrOf(session.Mutex("/free").Lock(s.Ctx)))
	s.wantFull(fixture.ErrOf(nodes.Set(s.Ctx, "/node", []byte("new"))))
	s.wantFull(fixture.ErrOf(nodes.Create(s.Ctx, "/new", nil)))
	s.wantFull(fixture.ErrOf(nodes.Create(s.Ctx, "/new", nil, coord.Ephemeral)))
	var txn coord.Txn // The server would take its delete alone.
	txn.Delete("/node")
	txn.Create("/new", nil)
	s.wantFull(fixture.ErrOf(nodes.Transact(s.Ctx, txn)))
}

func TestAFullServer(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, versions, func(t *testing.T, kind testserver.Kind) {
		t.Run("direct", func(t *testing.T) {
			t.Parallel()
			s := newSmallScene(t, kind)
			s.useAFullServer(s.Server.Addrs())
		})
		t.Run("behind a proxy", func(t *testing.T) {
			t.Parallel()
			s := newSmallScene(t, kind)
			s.useAFullServer(s.proxy(s.Server.Addr()))
		})
	})
}

func (s *scene) useAFullServer(hosts []string) {
	const timeout = 6 * time.Second
	older := s.OpenAt(hosts)
	held := s.Lock(older, "/held")
	s.Must(fixture.ErrOf(older.Nodes().Create(s.Ctx, "/node", []byte("old"))))
	s.Must(fixture.ErrOf(s.operator.Put(s.Ctx, s.Namespace+"/keyless/child", "")))
	s.fill()

	session := s.OpenAt(hosts, coord.WithSessionTimeout(timeout))
	s.writesAreRefused(older)
	s.writesAreRefused(session)
	nodes := session.Nodes()
	if node, err := nodes.Get(s.Ctx, "/node"); err != nil || string(node.Data) != "old" {
		s.Fatalf("the node is %+v, %v", node, err)
	}
	s.AwaitLine(session.Mutex("/held"), 1)
	s.Must(held.Release())
	s.AwaitLine(session.Mutex("/held"), 0)
	s.Must(nodes.Delete(s.Ctx, "/node"))
	s.Must(nodes.Delete(s.Ctx, "/keyless/child"))
	s.Must(nodes.DeleteTree(s.Ctx, "/ballast"))
	if children, err := nodes.Children(s.Ctx, "/"); err != nil || len(children) > 0 {
		s.Fatalf("the nodes left are %q, %v", children, err)
	}
	s.Must(s.OpenAt(hosts).Close())

	s.makeRoom()
	s.Must(s.Lock(older, "/free").Release())
	s.Outlast(s.Lock(session, "/free"), timeout)
	s.Must(session.Close())
	if entries := s.Entries("/free"); len(entries) > 0 {
		s.Errorf("Close has left %v", entries)
	}
}

func isPut(op *pb.RequestOp) bool { return op.GetRequestPut() != nil }

// hasPut reports whether a message is the answer to a transaction that has written a key.
func hasPut(message proto.Message) bool {
	txn, _ := message.(*pb.TxnResponse)
	return slices.ContainsFunc(txn.GetResponses(), func(op *pb.ResponseOp) bool { return op.GetResponsePut() != nil })
}

func TestRefusedLocksLeaveNothingToCleanUp(t *testing.T) {
	t.Parallel()
	s := newSmallScene(t, testserver.Etcd)
	var writes, renewals atomic.Int64
	session := s.OpenAt(s.relay(each(func(message proto.Message, pass func(any) error) error {
		switch m := message.(type) {
		case *pb.TxnRequest:
			if slices.ContainsFunc(m.Success, isPut) {
				writes.Add(1)
			}
		case *pb.LeaseKeepAliveRequest:
			renewals.Add(1)
		}
		return pass(message)
	})))
	s.fill()
	const locks = 100
	for range locks {
		s.wantFull(fixture.ErrOf(session.Mutex("/lock").Lock(s.Ctx)))
	}
	before := renewals.Load()
	s.Eventually("two renewals", func() bool { return renewals.Load() >= before+2 })
	if writes.Load() != locks {
		t.Errorf("%d calls of Lock have sent %d writes", locks, writes.Load())
	}
}

// fillingRelay answers each put as a full server does, once full is set.
func (s *scene) fillingRelay(full *atomic.Bool) []string {
	return s.relay(each(func(message proto.Message, pass func(any) error) error {
		if full.Load() && hasPut(message) {
			return rpctypes.ErrGRPCNoSpace
		}
		return pass(message)
	}))
}

// etcd applies the write that takes it past its quota, and answers with the error.
func TestAWriteThatFillsTheServerIsNotCalledRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	var full atomic.Bool
	session := s.OpenAt(s.fillingRelay(&full))
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/node", nil)))
	full.Store(true)

	for _, err := range []error{
		fixture.ErrOf(session.Nodes().Set(s.Ctx, "/node", []byte("new"))),
		fixture.ErrOf(session.Nodes().Create(s.Ctx, "/new", nil)),
	} {
		if !errors.Is(err, coord.ErrUnknownOutcome) || errors.Is(err, coord.ErrRefused) {
			t.Errorf("a write that was applied has returned %v", err)
		}
	}
	s.wantFull(fixture.ErrOf(session.Mutex("/lock").Lock(s.Ctx)))
	if entries := s.Entries("/lock"); len(entries) > 0 {
		t.Errorf("a refused Lock has left %v", entries)
	}
}
