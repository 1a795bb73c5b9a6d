package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// watches counts those on data and on children.
func (s scene) watches() (count int) {
	s.Helper()
	report, err := s.Server.Members()[0].FourLetterWord(s.Ctx, "mntr")
	s.Must(err)
	_, rest, _ := strings.Cut(report, "zk_watch_count\t")
	s.Must(fixture.ErrOf(fmt.Sscan(rest, &count)))
	return count
}

// watchOnce ends a watch after its first value.
func watchOnce[T any](s scene, watch iter.Seq2[T, error]) {
	for _, err := range watch {
		if !errors.Is(err, coord.ErrNoNode) {
			s.Must(err)
		}
		break
	}
}

func TestEndedWatchesLeaveTheServer(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{}))
	session := s.Open()
	nodes := session.Nodes()
	s.Must(fixture.ErrOf(nodes.Create(s.Ctx, "/live", nil)))
	seen := make(chan string, 8)
	s.Go(func() {
		for node, err := range nodes.Watch(s.Ctx, "/live") {
			if err == nil {
				seen <- string(node.Data)
			}
		}
	})
	fixture.Receive(s.Fixture, seen, "the live watch")

	for i := range 300 {
		path := fmt.Sprint("/n", i)
		if i%2 == 0 {
			s.Must(fixture.ErrOf(nodes.Create(s.Ctx, path, []byte("data"))))
		}
		for _, path := range []string{path, "/live"} {
			watchOnce(s, nodes.Watch(s.Ctx, path))
		}
		watchOnce(s, nodes.WatchChildren(s.Ctx, path))
	}
	fixture.AwaitEqual(s.Fixture, "watches", 1, s.watches)

	s.Must(fixture.ErrOf(nodes.Set(s.Ctx, "/live", []byte("changed"))))
	if data := fixture.Receive(s.Fixture, seen, "the change"); data != "changed" {
		t.Errorf("the live watch saw %q", data)
	}
}

func TestAWaiterThatGivesUpLeavesNoWatch(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{}))
	client, mutex := s.ZooKeeperClient(), s.Open().Mutex("/lock")
	stock := zk.NewLock(client, s.Namespace+"/lock", anyone)
	s.Must(stock.Lock())
	wait := func(ctx context.Context) <-chan error {
		done := make(chan error, 1)
		s.Go(func() { done <- fixture.ErrOf(mutex.Lock(ctx)) })
		fixture.AwaitEqual(s.Fixture, "watches on the holder's entry and the waiter's", 2, s.watches)
		return done
	}
	ctx, giveUp := context.WithCancel(s.Ctx)
	first := wait(ctx)
	giveUp()
	s.WantErr(fixture.Receive(s.Fixture, first, "the first waiter"), context.Canceled)
	fixture.AwaitEqual(s.Fixture, "watches", 0, s.watches)

	second := wait(s.Ctx)
	s.Must(stock.Unlock())
	s.Must(fixture.Receive(s.Fixture, second, "the second waiter"))
}

func TestACacheHasOneWatchUntilItIsClosed(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{}))
	session := s.Open()
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/t/a/b/c", nil, coord.CreateParents)))
	c, err := cache.Open(s.Ctx, session, "/t")
	s.Must(err)
	if count := s.watches(); count < 1 || count > 2 { // Before 3.9 the server counts it twice.
		t.Errorf("the server has %d watches", count)
	}
	s.Must(c.Close())
	fixture.AwaitEqual(s.Fixture, "watches", 0, s.watches)
}

// That watch manager has no recursive watches.
func TestACacheWorksWithTheOptimizedWatchManager(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{Args: []string{"-Dzookeeper.watchManagerName=org.apache.zookeeper.server.watch.WatchManagerOptimized"}}))
	session := s.Open()
	await := s.Cache(session, "/t")
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/t/a/b", []byte("x"), coord.CreateParents)))
	await("map[/t: /t/a: /t/a/b:x]")
}
