package zookeeper

import (
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/rig/fixture"
)

func TestCuratorsEntriesAreFoundAndEvicted(t *testing.T) {
	t.Parallel()
	for kind, command := range map[string][]string{
		"lock": {"lock", path, "mutex"}, "read": {"lock", path, "read"}, "write": {"lock", path, "write"}, "latch": {"latch", path, "java é"},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, unreaped(t))
			s.curator().do(command...)
			holder := s.EvictFor(s.OpenWith(), path, kind)
			fixture.Equal(t, "its age is known", holder.Since.IsZero(), false)
			if kind == "latch" {
				fixture.Equal(t, "its id", holder.ID, "java é")
			}
		})
	}
	t.Run("lease", func(t *testing.T) {
		t.Parallel()
		s := newScene(t, unreaped(t))
		s.curator().do("semaphore", path, "1")
		operator := s.OpenWith()
		lease := s.AwaitLock(operator, path+"/leases", "*lease")[0]
		waiter := s.Start(s.curator().party("semaphore", path, "1")).MustWait()
		s.Must(operator.Evict(s.Ctx, path+"/leases", lease.Token))
		waiter.MustSucceed()
	})
}

func TestCuratorsHolderKeepsItsIDWhenRevoked(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java, operator := s.curator(), s.OpenWith()
	java.do("selector", path, "java é") // It holds a mutex, under an id.
	before, children := s.AwaitLock(operator, path, "*lock")[0], java.do("children", path)
	fixture.Equal(t, "its id", before.ID, "java é")

	s.Must(fixture.ErrOf(revoke.Request(s.Ctx, operator, path)))
	before.Revoked = true
	fixture.Equal(t, "the holder", s.AwaitLock(operator, path, "*lock")[0], before)
	fixture.Equal(t, "the children, to Curator", java.do("children", path), children)
	fixture.Equal(t, "the participants, to Curator", strings.Count(java.do("selector.participants", path), "__REVOKE__"), 1)
	waiter := s.Start(s.curator().party("lock", path, "mutex")).MustWait()
	java.do("release")
	waiter.MustSucceed().MustRelease()
	fixture.Equal(t, "the children at the end", java.do("children", path), "")
}

func TestOurHolderIsShownAsRevokedByCurator(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	s.Start(s.Ours(s.mutexOf("mutex").Lock)).MustSucceed()
	s.curator().do("revoke", path, "mutex")
	holder := s.AwaitLock(s.OpenWith(), path, "*lock")[0]
	fixture.Equal(t, "revoked, with no id", holder.Revoked && holder.ID == "", true)
}

func TestZooKeeperLockIsFoundAndEvicted(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	conn, err := s.Server.ZooKeeperClient(s.Ctx)
	s.Must(err)
	defer conn.Close()
	s.Must(zk.NewLock(conn, s.Namespace+path, zk.WorldACL(zk.PermAll)).LockWithData([]byte("stock")))
	fixture.Equal(t, "its id", s.EvictFor(s.OpenWith(), path, "lock").ID, "stock")
}
