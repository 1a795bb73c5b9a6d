package roundtrips

import (
	"fmt"
	"testing"

	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestZooKeeperGuessesWhetherAPathExists(t *testing.T) {
	t.Parallel()
	server := testserver.New(t, testserver.ZooKeeper, testserver.Options{})
	const practice = 20
	existing, fresh := func(int) string { return "/lock" }, func(i int) string { return fmt.Sprint("/order-", i) }
	for name, c := range map[string]struct {
		path        func(i int) string
		earlier     int
		join, leave trip
	}{
		"the first new path": {fresh, 0, zooKeeperFirstJoin, trip{"multi", "delete"}},
		"a later new path":   {fresh, practice, trip{"multi"}, trip{"multi", "delete"}},
		"a persistent path":  {existing, 1, trip{"create", "getChildren"}, trip{"delete"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, server, protocols[0])
			for i := range c.earlier {
				s.Must(s.Lock(s.gated, c.path(i)).Release())
			}
			s.Must(fixture.ErrOf(s.gated.Nodes().Exists(s.Ctx, "/lock"))) // All earlier requests have gone out.
			joined := s.gate.allow(c.join)
			hold := s.Lock(s.gated, c.path(c.earlier))
			fixture.Receive(s.Fixture, joined, "the join")
			left := s.gate.allow(c.leave)
			s.Must(hold.Release())
			fixture.Receive(s.Fixture, left, "the leave")
		})
	}
}
