package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/recipes/rwlock"
	"github.com/coord/coord/recipes/semaphore"
	"github.com/coord/coord/rig/fixture"
)

// mutexOf returns ours of a kind that the peer's "lock" takes.
func (s scene) mutexOf(kind string) coord.Mutex {
	s.Helper()
	session := s.OpenWith()
	rw, err := rwlock.New(session, path)
	s.Must(err)
	return map[string]coord.Mutex{"mutex": session.Mutex(path), "read": rw.Reader(), "write": rw.Writer()}[kind]
}

func TestCuratorWriterExcludes(t *testing.T) {
	t.Parallel()
	for _, kinds := range []struct{ ours, theirs string }{{"write", "write"}, {"read", "write"}, {"write", "read"}} {
		t.Run("our "+kinds.ours+" their "+kinds.theirs, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, unreaped(t))
			s.ExcludeEachOther(path, s.curator().party("lock", path, kinds.theirs), s.Ours(s.mutexOf(kinds.ours).Lock))
		})
	}
}

func TestCuratorReadersShareAndWaitBehindAWriter(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	ourRead, theirRead := s.Ours(s.mutexOf("read").Lock), s.curator().party("lock", path, "read")
	for _, writer := range []fixture.Party{s.Ours(s.mutexOf("write").Lock), s.curator().party("lock", path, "write")} {
		first, second := s.Start(theirRead).MustSucceed(), s.Start(ourRead).MustSucceed()
		writing := s.Start(writer)
		s.AwaitEntries(path, 3)
		ours, theirs := s.Start(ourRead), s.Start(s.curator().party("lock", path, "read"))
		s.AwaitEntries(path, 5)

		first.MustRelease()
		writing.MustWait()
		second.MustRelease()
		writing.MustSucceed()
		ours.MustWait()
		theirs.MustWait()
		writing.MustRelease()
		ours.MustSucceed()
		theirs.MustSucceed().MustRelease()
		ours.MustRelease()
	}
}

func TestOurDowngradeKeepsCuratorsWriterOut(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	rw, err := rwlock.New(s.OpenWith(), path)
	s.Must(err)
	write, err := rw.Writer().Lock(s.Ctx)
	s.Must(err)
	writer := s.Start(s.curator().party("lock", path, "write"))
	s.AwaitEntries(path, 2)

	read, err := rw.Reader().Lock(write.Context())
	s.Must(err)
	s.Must(write.Release())
	writer.MustWait()
	s.Must(read.Release())
	writer.MustSucceed()
}

func TestCuratorRevocation(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"mutex", "read", "write"} {
		t.Run("ours asks their "+kind, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, unreaped(t))
			java := s.curator()
			java.do("lock", path, kind, "revocable")
			heard := s.StartCall(func() error { return java.run("event") }).MustWait()
			asked, err := revoke.Request(s.Ctx, s.OpenWith(), path)
			s.Must(err)
			fixture.Equal(t, "holders asked", asked, 1)
			heard.MustSucceed()
		})
		t.Run("theirs asks our "+kind, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, unreaped(t))
			hold, err := s.mutexOf(kind).Lock(s.Ctx)
			s.Must(err)
			heard := s.StartCall(func() error { return revoke.Await(s.Ctx, hold) }).MustWait()
			s.curator().do("revoke", path, kind)
			heard.MustSucceed()
			s.Must(hold.Release()) // A request takes nothing away.
		})
	}
}

func TestCuratorSemaphore(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	sem, err := semaphore.New(s.OpenWith(), path, 3)
	s.Must(err)
	ours := func(n int) fixture.Party {
		return s.Ours(func(ctx context.Context) (coord.Hold, error) { return sem.Acquire(ctx, n) })
	}
	theirs := func() fixture.Party { return s.curator().party("semaphore", path, "3") }

	ourTwo, theirFirst := s.Start(ours(2)).MustSucceed(), s.Start(theirs()).MustSucceed()
	if _, err := sem.TryAcquire(s.Ctx, 1); !errors.Is(err, coord.ErrLocked) {
		t.Fatalf("TryAcquire: %v, want ErrLocked", err)
	}
	s.AwaitEntries(path+"/leases", 3)
	theirSecond := s.Start(theirs())
	s.AwaitEntries(path+"/leases", 4)
	theirSecond.MustWait()
	ourTwo.MustRelease()
	theirSecond.MustSucceed()

	ourTwo = s.Start(ours(2)).MustWait()
	theirFirst.MustRelease()
	ourTwo.MustSucceed().MustRelease()
	theirSecond.MustRelease()

	s.Compete(3, ours(1), ours(1), ours(1), theirs(), theirs(), theirs())
	s.AwaitEntries(path+"/leases", 0)
}

// Our crowd takes idle permits without the mutex, while Curator counts every lease under it.
func TestCuratorSemaphoreBesideACrowd(t *testing.T) {
	const size = 16
	t.Parallel()
	s := newScene(t, unreaped(t))
	var pastTheMutex atomic.Int64
	count := coord.WithHook(func(_ context.Context, e coord.Event) {
		if e.Kind == coord.EventAcquired {
			pastTheMutex.Add(map[string]int64{path + "/leases": 1, path + "/locks": -1}[e.Path])
		}
	})
	parties := []fixture.Party{s.curator().party("semaphore", path, fmt.Sprint(size)), s.curator().party("semaphore", path, fmt.Sprint(size))}
	for range 2 {
		sem, err := semaphore.New(s.Open(count), path, size)
		s.Must(err)
		ours := s.Ours(func(ctx context.Context) (coord.Hold, error) { return sem.Acquire(ctx, 1) })
		parties = append(parties, slices.Repeat([]fixture.Party{ours}, size)...)
	}
	for pastTheMutex.Load() <= 0 {
		s.Compete(size, parties...)
	}
	s.AwaitEntries(path+"/leases", 0)
}
