package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestThousandsOfHoldsAndWaitersRecoverOnAFewConnections(t *testing.T) {
	const locks, timeout = 2000, 15 * time.Second
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{}))
	proxy := fixture.Proxy(t, s.Server.Addr())
	session := s.OpenAt([]string{proxy.Addr()}, coord.WithSessionTimeout(timeout))
	rival := s.OpenAt([]string{proxy.Addr()}, coord.WithSessionTimeout(timeout))
	holds := make([]coord.Hold, locks)
	eachLock := func(do func(i int, path string) error) *errgroup.Group {
		var all errgroup.Group
		for i := range locks {
			all.Go(func() error { return do(i, fmt.Sprint("/locks/", i)) })
		}
		return &all
	}
	s.Must(eachLock(func(i int, path string) (err error) {
		holds[i], err = session.Mutex(path).Lock(s.Ctx)
		return err
	}).Wait())
	waiters := eachLock(func(_ int, path string) error {
		return rival.Mutex(path).Do(s.Ctx, func(context.Context, coord.Hold) error { return nil })
	})
	client := s.ZooKeeperClient()
	for i := range locks {
		s.Eventually("a waiter", func() bool {
			_, stat, err := client.Exists(fmt.Sprint(s.Namespace, "/locks/", i))
			return err == nil && stat.NumChildren == 2
		})
	}

	dials := proxy.Stats().Accepted
	proxy.Reset()
	renewed := time.Now().Add(timeout)
	s.Eventually("both sessions to be back, and a renewal", func() bool {
		s.Must(holds[0].Err())
		return session.State() == coord.Reconnected && rival.State() == coord.Reconnected && holds[0].Deadline().After(renewed)
	})
	s.Must(eachLock(func(i int, _ string) error { return errors.Join(holds[i].Err(), holds[i].Release()) }).Wait())
	s.Must(waiters.Wait())
	if dials = proxy.Stats().Accepted - dials; dials > 6 {
		t.Errorf("two sessions dialled %d times", dials)
	}
}
