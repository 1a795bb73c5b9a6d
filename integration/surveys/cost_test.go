package surveys

import (
	"flag"
	"fmt"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

var few = flag.Int("locks", 150, "the smaller number of locks in TestCostGrowsWithTheLocks")

// meter returns a function that gives the bytes of one call of Locks.
func (s scene) meter() func(prefix string, want int) int64 {
	proxy := fixture.Proxy(s.TB, s.Server.Addr())
	operator := s.OpenAt([]string{proxy.Addr()})
	return func(prefix string, want int) int64 {
		before := proxy.Stats()
		if got := len(s.Locks(operator, prefix)); got != want {
			s.Fatalf("found %d locks at %s, want %d", got, prefix, want)
		}
		after := proxy.Stats()
		bytes := after.RequestBytes + after.ReplyBytes - before.RequestBytes - before.ReplyBytes
		s.Logf("%d locks: %d bytes, %d round trips", want, bytes, after.RoundTrips-before.RoundTrips)
		return bytes
	}
}

func TestCostGrowsWithTheLocks(t *testing.T) {
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		s := newScene(t, testserver.Shared(t, kind))
		cost := s.meter()
		s.LockMany(s.Open(), "/few", *few)
		small := cost("/few", *few)
		s.LockMany(s.Open(), "/all", 10**few)
		if large := cost("/all", 10**few); large > 15*small {
			t.Errorf("ten times the locks cost %d bytes, against %d", large, small)
		}
		if beside := cost("/few", *few); beside > 2*small {
			t.Errorf("locks at another path have raised the cost from %d bytes to %d", small, beside)
		}
	})
}

func TestNodesDataIsNotFetched(t *testing.T) {
	const size = 100 << 10
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		s := newScene(t, testserver.Shared(t, kind))
		session := s.Open()
		for i := range 5 {
			// On etcd, an entry's name starts with hex digits too.
			s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, fmt.Sprint("/app/c0ffee00-", i), make([]byte, size), coord.CreateParents)))
		}
		s.LockAsHolder(session, "/app/lock")
		if bytes := s.meter()("/", 1); bytes > size {
			t.Errorf("one lock beside large nodes costs %d bytes", bytes)
		}
	})
}
