package zookeeper

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/zookeeper"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// entryCost is what an entry adds to the length of its lock's path.
const entryCost = len("/_c_367cd829-fc40-415d-8969-d1c9c2733422-lock-0000000000") + 4

// A default server cannot read back a transaction of more than 2,097,150 bytes.
func TestTheServerRestartsAfterAFullSession(t *testing.T) {
	for limit, params := range map[int][]string{1536 << 10: nil, 2_090_000: {"max_ephemeral_bytes=2090000"}} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{}))
			session := s.OpenURL(s.URL(params...), coord.WithSessionTimeout(time.Minute))
			pathOf := func(i int) string { return fmt.Sprintf("/%0899d", i) }
			var held atomic.Int32
			var group errgroup.Group
			group.SetLimit(32)
			for i := range 3000 {
				group.Go(func() error {
					_, err := session.Mutex(pathOf(i)).Lock(s.Ctx)
					if err == nil {
						held.Add(1)
					}
					if errors.Is(err, coord.ErrRefused) && strings.Contains(err.Error(), fmt.Sprint("max_ephemeral_bytes, which is ", limit)) {
						return nil
					}
					return err
				})
			}
			s.Must(group.Wait())
			_ = session.Close() // A busy server takes longer over it than Close waits.
			s.Lock(s.Open(), pathOf(0))
			s.Must(s.Server.Restart())
			s.Lock(s.Open(), pathOf(1))

			// A recount among creates in flight counts those twice.
			fit := limit / (len(s.Namespace+pathOf(0)) + entryCost)
			if got := int(held.Load()); got > fit || got < fit-32 {
				t.Errorf("%d locks were held, and %d fit", got, fit)
			}
		})
	}
}

func TestTheBudgetComesBack(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.ZooKeeper))
	const path = "/a"
	session := s.OpenDriver(zookeeper.FromSettings(zookeeper.Settings{
		Servers: s.Server.Addrs(), MaxEphemeralBytes: len(s.Namespace+path) + entryCost,
	}))
	nodes, long := session.Nodes(), "/"+strings.Repeat("n", entryCost-4)
	create := func() error { return fixture.ErrOf(nodes.Create(s.Ctx, long, nil, coord.Ephemeral)) }
	var add, remove coord.Txn
	add.Create(long, nil, coord.Ephemeral)
	remove.Delete(long)
	for range 3 {
		hold := s.Lock(session, path)
		s.WantErr(create(), coord.ErrRefused, "max_ephemeral_bytes")
		s.Must(hold.Release())

		s.Must(create())
		s.WantErr(fixture.ErrOf(session.Mutex(path).Lock(s.Ctx)), coord.ErrRefused, "max_ephemeral_bytes")
		s.Must(nodes.Delete(s.Ctx, long))

		s.Must(fixture.ErrOf(nodes.Transact(s.Ctx, add)))
		s.WantErr(fixture.ErrOf(nodes.Transact(s.Ctx, add)), coord.ErrRefused, "max_ephemeral_bytes")
		s.Must(fixture.ErrOf(nodes.Transact(s.Ctx, remove)))
	}

	s.Must(create())
	s.Must(fixture.ErrOf(nodes.Create(s.Ctx, "/persistent", nil)))
	s.Must(s.Open().Nodes().Delete(s.Ctx, long))
	s.Eventually("room that another session has made", func() bool {
		_, err := session.Mutex(path).Lock(s.Ctx)
		return err == nil
	})
	s.WantErr(create(), coord.ErrRefused, "max_ephemeral_bytes")
}
