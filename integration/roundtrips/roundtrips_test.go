package roundtrips

import (
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

type protocol struct {
	kind        testserver.Kind
	driver      func(t *testing.T, addr string, g *gate) driver.Driver
	join, leave trip
	watch       []trip // made while the waiter would be idle anyway
}

// A session's first joins do not know whether the path exists, and provide for both cases.
var zooKeeperFirstJoin = trip{"create", "multi", "getChildren", "getACL"}

var protocols = []protocol{
	{testserver.ZooKeeper, zooKeeperDriver, zooKeeperFirstJoin, trip{"delete"}, []trip{{"getData", "getData"}}},
	{testserver.Etcd, etcdDriver, trip{"Txn"}, trip{"Txn"}, []trip{{"Watch", "Range"}}},
	{testserver.Consul, consulDriver, trip{"txn"}, trip{"txn"}, []trip{{"kv"}, {"blocking kv"}}},
}

func TestRoundTrips(t *testing.T) {
	t.Parallel()
	cases := []struct {
		name string
		run  func(*scene)
	}{
		{"OneToLockAndOneToRelease", uncontended},
		{"NoneByTheWaiterInAHandOff", handOff},
		{"NoneAtAllWithinASession", handOffWithinSession},
	}
	for _, p := range protocols {
		t.Run(p.kind.String(), func(t *testing.T) {
			t.Parallel()
			server := testserver.New(t, p.kind, testserver.Options{})
			for _, c := range cases {
				t.Run(c.name, func(t *testing.T) { c.run(newScene(t, server, p)) })
			}
			t.Run("FewBytesNearTheHeadOfALongLine", func(t *testing.T) { nearTheHeadOfALongLine(t, server) })
		})
	}
}

func uncontended(s *scene) {
	joined := s.gate.allow(s.join)
	hold := fixture.Receive(s.Fixture, s.lock(s.gated), "the lock")
	fixture.Receive(s.Fixture, joined, "the join")

	left := s.gate.allow(s.leave)
	s.Must(hold.Release())
	fixture.Receive(s.Fixture, left, "the leave")
	s.AwaitLine(s.other.Mutex("/lock"), 0)
}

func handOff(s *scene) {
	holder := fixture.Receive(s.Fixture, s.lock(s.other), "the first hold")
	watching := s.gate.allow(append([]trip{s.join}, s.watch...)...)
	waiter := s.lock(s.gated)
	fixture.Receive(s.Fixture, watching, "the watch")
	s.Must(holder.Release())
	fixture.Receive(s.Fixture, waiter, "the hand-off")
}

func handOffWithinSession(s *scene) {
	holder := fixture.Receive(s.Fixture, s.lock(s.gated), "the first hold")
	waiter := s.lock(s.gated)
	s.AwaitLine(s.other.Mutex("/lock"), 2)
	s.gate.allow()
	released := make(chan error, 1)
	go func() { released <- holder.Release() }()
	fixture.Receive(s.Fixture, waiter, "the hand-off")
	s.gate.open()
	s.Must(s.gated.Close())
	s.Must(fixture.Receive(s.Fixture, released, "the release"))
}

// A scene is a fixture with two sessions, one of them behind a gate.
type scene struct {
	*fixture.Fixture
	protocol
	gate         *gate
	gated, other coord.Session
}

func newScene(t *testing.T, server *testserver.Server, p protocol) *scene {
	t.Helper()
	s := &scene{Fixture: fixture.New(t, server, 30*time.Second), protocol: p, gate: &gate{}}
	s.Ctx = signpost.WithNotice(s.Ctx, time.Hour) // A reading in the background would take a trip that is meant for a lock.
	s.other = s.Open()
	s.gated = s.OpenDriver(p.driver(t, server.Addr(), s.gate), coord.WithSessionTimeout(time.Minute))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.gate)
		}
		s.gate.open() // so that the session can close
	})
	// ZooKeeper needs another trip for a namespace that is new, and Consul for its first lock on a node.
	if p.kind != testserver.Consul {
		s.Must(fixture.ErrOf(s.other.Nodes().Create(s.Ctx, "/lock", nil)))
	}
	return s
}

// lock starts to take the lock.
func (s *scene) lock(session coord.Session) <-chan coord.Hold {
	held := make(chan coord.Hold, 1)
	go func() {
		if hold, err := session.Mutex("/lock").Lock(s.Ctx); err == nil {
			held <- hold
		}
	}()
	return held
}
