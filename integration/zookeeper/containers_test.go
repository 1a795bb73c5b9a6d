package zookeeper

import (
	"bytes"
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func (s scene) set(nodes coord.Nodes, path string, conds ...coord.Condition) {
	s.Helper()
	s.Must(fixture.ErrOf(nodes.Set(s.Ctx, path, []byte("kept"), conds...)))
}

// wantKept checks that a node outlasts the reaper, and is then like any other.
func (s scene) wantKept(nodes coord.Nodes, path string) {
	s.Helper()
	s.awaitReaping()
	if node, err := nodes.Get(s.Ctx, path); err != nil || string(node.Data) != "kept" || node.Version != 1 {
		s.Fatalf("the node is %+v, with the error %v", node, err)
	}
	if children, err := nodes.Children(s.Ctx, path); err != nil || len(children) > 0 {
		s.Fatalf("the children are %q, with the error %v", children, err)
	}
	s.WantErr(nodes.Delete(s.Ctx, path, coord.IfVersion(0)), coord.ErrBadVersion)
	s.Must(nodes.Delete(s.Ctx, path, coord.IfVersion(1)))
	s.WantErr(fixture.ErrOf(nodes.Get(s.Ctx, path)), coord.ErrNoNode)
}

func TestAWriteToALockedPathIsKept(t *testing.T) {
	for _, path := range []string{"/jobs/nightly", "/jobs"} {
		t.Run(path[1:], func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
			session := s.Open()
			hold := s.Lock(session, "/jobs/nightly")
			s.set(session.Nodes(), path, coord.IfHeld(hold))
			s.WantErr(session.Nodes().Delete(s.Ctx, path), coord.ErrNotEmpty)
			s.Must(hold.Release())
			s.wantKept(session.Nodes(), path)
		})
	}
}

func TestATransactionKeepsAndDeletesContainers(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	session := s.Open()
	nodes, hold := session.Nodes(), s.Lock(session, "/jobs/nightly/run")
	var write, remove coord.Txn
	for _, path := range []string{"/jobs/nightly/run", "/jobs/nightly"} {
		write.Set(path, []byte("kept"))
		remove.Delete(path, coord.IfVersion(1))
	}
	write.Set("/jobs", []byte("kept"))
	s.Must(fixture.ErrOf(nodes.Transact(s.Ctx, write)))
	s.WantErr(fixture.ErrOf(nodes.Transact(s.Ctx, remove)), coord.ErrNotEmpty)
	s.Must(hold.Release())
	s.awaitReaping()
	s.Must(fixture.ErrOf(nodes.Transact(s.Ctx, remove)))
	s.wantKept(nodes, "/jobs")
}

// Curator makes the parents of data nodes as containers too, and so do older releases for locks.
func TestAWriteToAnotherClientsContainerIsKept(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	client, nodes := s.ZooKeeperClient(), s.Open().Nodes()
	for _, path := range []string{"", "/parent"} {
		s.Must(fixture.ErrOf(client.CreateContainer(s.Namespace+path, []byte{}, zk.FlagContainer, anyone)))
	}
	s.Must(fixture.ErrOf(nodes.Create(s.Ctx, "/parent/child", nil)))
	s.set(nodes, "/parent", coord.IfVersion(0))
	s.Must(nodes.Delete(s.Ctx, "/parent/child"))
	s.wantKept(nodes, "/parent")
}

func TestANodeBelowAContainerIsKept(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	session := s.Open()
	hold := s.Lock(session, "/jobs/nightly")
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/jobs/nightly/state", nil)))
	s.set(session.Nodes(), "/jobs/nightly/state")
	s.Must(hold.Release())
	s.wantKept(session.Nodes(), "/jobs/nightly/state")
}

// The container is emptied just before the write, so the reaper may come first.
func TestAWriteToAnEmptiedContainerIsKeptOrFails(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	session := s.Open()
	s.Eventually("a write that comes first", func() bool {
		s.lockAndClose("/lock")
		_, err := session.Nodes().Set(s.Ctx, "/lock", []byte("kept"))
		if !errors.Is(err, coord.ErrNoNode) && !errors.Is(err, coord.ErrUnknownOutcome) {
			s.Must(err)
		}
		return err == nil
	})
	s.wantKept(session.Nodes(), "/lock")
}

func TestAWriteToAContainerNotYetUsedIsKept(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	client, nodes := s.ZooKeeperClient(), s.Open().Nodes()
	s.Must(fixture.ErrOf(client.Create(s.Namespace, nil, 0, anyone)))
	s.Must(fixture.ErrOf(client.CreateContainer(s.Namespace+"/lock", []byte{}, zk.FlagContainer, anyone)))
	s.set(nodes, "/lock")
	stock := zk.NewLock(client, s.Namespace+"/lock", anyone)
	s.Must(stock.Lock())
	s.Must(stock.Unlock())
	s.wantKept(nodes, "/lock")
}

func TestAWriteThatFollowsAnUnansweredOneIsKept(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	proxy, other := fixture.Proxy(t, s.Server.Addr()), s.Open()
	tap := fixture.ZooKeeperTap(func(conn net.Conn, _ fixture.Op, frame []byte) (int, error) {
		if bytes.Contains(frame, []byte("first")) {
			proxy.Drop(faultproxy.Replies)
		}
		return conn.Write(frame)
	})
	nodes, hold := s.OpenTapped(proxy.Addr(), tap, coord.WithSessionTimeout(time.Minute)).Nodes(), s.Lock(other, "/lock")
	ctx, giveUp := context.WithCancel(s.Ctx)
	first := make(chan error, 1)
	s.Go(func() { first <- fixture.ErrOf(nodes.Set(ctx, "/lock", []byte("first"))) })
	s.Eventually("the first write", func() bool {
		node, err := other.Nodes().Get(s.Ctx, "/lock")
		return err == nil && node.Version == 1
	})
	giveUp()
	s.WantErr(fixture.Receive(s.Fixture, first, "its caller"), coord.ErrUnknownOutcome)
	proxy.Heal()

	// The first lease may never come back.
	s.set(other.Nodes(), "/lock", coord.IfVersion(1))
	s.Must(hold.Release())
	s.awaitReaping()
	s.Must(nodes.Delete(s.Ctx, "/lock", coord.IfVersion(2)))
}

func TestOrdinaryNodesGetNoHiddenChild(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	client, session := s.ZooKeeperClient(), s.Open()
	nodes := session.Nodes()
	s.Must(fixture.ErrOf(nodes.Create(s.Ctx, "/parent/blank", nil, coord.CreateParents)))
	s.Must(fixture.ErrOf(client.Create(s.Namespace+"/full", []byte("data"), 0, anyone)))
	s.Must(fixture.ErrOf(client.Create(s.Namespace+"/leaf", nil, 0, anyone)))
	for _, path := range []string{"/parent/blank", "/full"} {
		s.Must(s.Lock(session, path).Release())
	}
	for _, path := range []string{"/parent/blank", "/parent", "/full", "/leaf"} {
		s.set(nodes, path)
		s.Must(client.Delete(s.Namespace+path, 1))
	}
}

func TestTheStockLockWorksOnAKeptPath(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	session, client := s.Open(), s.ZooKeeperClient()
	hold := s.Lock(session, "/lock")
	s.set(session.Nodes(), "/lock")
	stock, locked := zk.NewLock(client, s.Namespace+"/lock", anyone), make(chan error, 1)
	s.Go(func() { locked <- stock.Lock() })
	s.AwaitLine(session.Mutex("/lock"), 2)
	s.Must(hold.Release())
	s.Must(fixture.Receive(s.Fixture, locked, "the stock lock"))
	s.Must(stock.Unlock())
	s.wantKept(session.Nodes(), "/lock")
}

func TestTheRightToWriteIsEnoughForANodeWithData(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	client, nodes := s.ZooKeeperClient(), s.Open().Nodes()
	s.Must(fixture.ErrOf(nodes.Create(s.Ctx, "/other", nil)))
	for _, path := range []string{"/config", "/config/child"} {
		s.Must(fixture.ErrOf(client.Create(s.Namespace+path, []byte("first"), 0, anyone)))
	}
	s.Lock(s.Open(), "/config")
	s.Must(fixture.ErrOf(client.SetACL(s.Namespace+"/config", zk.WorldACL(zk.PermRead|zk.PermWrite|zk.PermAdmin), -1)))
	s.set(nodes, "/config")
	s.set(nodes, "/config")
}
