package interop

import (
	"context"
	"errors"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/recipes/rwlock"
	"github.com/coord/coord/recipes/semaphore"
	"github.com/coord/coord/rig/testserver"
)

// lock returns ours of a kind that the peer's "lock" takes.
func (s scene) lock(kind string) coord.Mutex {
	s.Helper()
	session := s.open()
	rw, err := rwlock.New(session, path)
	s.Must(err)
	return map[string]coord.Mutex{"mutex": session.Mutex(path), "read": rw.Reader(), "write": rw.Writer()}[kind]
}

func TestCuratorWriterExcludes(t *testing.T) {
	t.Parallel()
	for _, kinds := range []struct{ ours, theirs string }{{"write", "write"}, {"read", "write"}, {"write", "read"}} {
		t.Run("our "+kinds.ours+" their "+kinds.theirs, func(t *testing.T) {
			s := newScene(t, testserver.ZooKeeper)
			s.excludeEachOther(s.curator().party("lock", path, kinds.theirs), s.ours(s.lock(kinds.ours).Lock))
		})
	}
}

func TestCuratorReadersShareAndWaitBehindAWriter(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	ourRead, theirRead := s.ours(s.lock("read").Lock), s.curator().party("lock", path, "read")
	for _, writer := range []party{s.ours(s.lock("write").Lock), s.curator().party("lock", path, "write")} {
		first, second := s.start(theirRead).mustSucceed(), s.start(ourRead).mustSucceed()
		writing := s.start(writer)
		s.awaitEntries(path, 3)
		ours, theirs := s.start(ourRead), s.start(s.curator().party("lock", path, "read"))
		s.awaitEntries(path, 5)

		first.mustRelease()
		writing.mustWait()
		second.mustRelease()
		writing.mustSucceed()
		ours.mustWait()
		theirs.mustWait()
		writing.mustRelease()
		ours.mustSucceed()
		theirs.mustSucceed().mustRelease()
		ours.mustRelease()
	}
}

func TestOurDowngradeKeepsCuratorsWriterOut(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	rw, err := rwlock.New(s.open(), path)
	s.Must(err)
	write, err := rw.Writer().Lock(s.Ctx)
	s.Must(err)
	writer := s.start(s.curator().party("lock", path, "write"))
	s.awaitEntries(path, 2)

	read, err := rw.Reader().Lock(write.Context())
	s.Must(err)
	s.Must(write.Release())
	writer.mustWait()
	s.Must(read.Release())
	writer.mustSucceed()
}

func TestCuratorRevocation(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"mutex", "read", "write"} {
		t.Run("ours asks their "+kind, func(t *testing.T) {
			s := newScene(t, testserver.ZooKeeper)
			java := s.curator()
			java.do("lock", path, kind, "revocable")
			heard := s.startCall(func() error { return java.run("event") }).mustWait()
			asked, err := revoke.Request(s.Ctx, s.open(), path)
			s.Must(err)
			equal(t, "holders asked", asked, 1)
			heard.mustSucceed()
		})
		t.Run("theirs asks our "+kind, func(t *testing.T) {
			s := newScene(t, testserver.ZooKeeper)
			hold, err := s.lock(kind).Lock(s.Ctx)
			s.Must(err)
			heard := s.startCall(func() error { return revoke.Await(s.Ctx, hold) }).mustWait()
			s.curator().do("revoke", path, kind)
			heard.mustSucceed()
			s.Must(hold.Release()) // A request takes nothing away.
		})
	}
}

func TestCuratorSemaphore(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	sem, err := semaphore.New(s.open(), path, 3)
	s.Must(err)
	ours := func(n int) party {
		return s.ours(func(ctx context.Context) (coord.Hold, error) { return sem.Acquire(ctx, n) })
	}
	theirs := func() party { return s.curator().party("semaphore", path, "3") }

	ourTwo, theirFirst := s.start(ours(2)).mustSucceed(), s.start(theirs()).mustSucceed()
	if _, err := sem.TryAcquire(s.Ctx, 1); !errors.Is(err, coord.ErrLocked) {
		t.Fatalf("TryAcquire: %v, want ErrLocked", err)
	}
	s.awaitEntries(path+"/leases", 3)
	theirSecond := s.start(theirs())
	s.awaitEntries(path+"/leases", 4)
	theirSecond.mustWait()
	ourTwo.mustRelease()
	theirSecond.mustSucceed()

	ourTwo = s.start(ours(2)).mustWait()
	theirFirst.mustRelease()
	ourTwo.mustSucceed().mustRelease()
	theirSecond.mustRelease()

	s.compete(3, ours(1), ours(1), ours(1), theirs(), theirs(), theirs())
	s.awaitEntries(path+"/leases", 0)
}
