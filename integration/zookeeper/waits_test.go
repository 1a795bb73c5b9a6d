package zookeeper

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// The calls of one lease share their watch on an entry.
func TestADeniedWatchIsSetAgain(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	hold := s.Lock(s.Open(), "/lock")
	lease, client := s.OpenLease(s.Server.Addr(), time.Minute), s.ZooKeeperClient()
	line, err := lease.List(s.Ctx, "/lock", 0)
	s.Must(err)
	const callers = 8
	awaitAll := func() <-chan error {
		results := make(chan error, callers)
		for range callers {
			s.Go(func() { results <- fixture.ErrOf(lease.AwaitLeave(s.Ctx, "/lock", line)) })
		}
		return results
	}
	entry := s.Namespace + "/lock/" + line[0].Name

	s.Must(fixture.ErrOf(client.SetACL(entry, zk.WorldACL(zk.PermAdmin), -1)))
	denied := awaitAll()
	for range callers {
		s.WantErr(fixture.Receive(s.Fixture, denied, "a denial"), driver.ErrDenied)
	}
	s.Must(fixture.ErrOf(client.SetACL(entry, anyone, -1)))
	left := awaitAll()
	s.Must(hold.Release())
	for range callers {
		s.Must(fixture.Receive(s.Fixture, left, "the entry to leave"))
	}
}

func TestAContextEndsACallWhoseRequestCannotBeWritten(t *testing.T) {
	const opAddWatch = 106
	t.Parallel()
	s := scene{newScene(t, testserver.Shared(t, testserver.ZooKeeper)).Within(20 * time.Second)}
	ctx, giveUp := context.WithCancel(s.Ctx)
	defer giveUp()
	stalled := make(chan struct{})
	defer close(stalled)
	tap := fixture.ZooKeeperTap(func(conn net.Conn, op fixture.Op, frame []byte) (int, error) {
		if op == opAddWatch {
			giveUp()
			<-stalled
		}
		return conn.Write(frame)
	})
	session := s.OpenTapped(s.Server.Addr(), tap)
	feeder := core.Of(session).Lease()
	result := make(chan error, 1)
	s.Go(func() { result <- fixture.ErrOf(feeder.FeedChildren(ctx, "/queue")) })
	s.WantErr(fixture.Receive(s.Fixture, result, "the call to return"), context.Canceled)
}
