package zookeeper

import (
	"fmt"
	"testing"

	"github.com/coord/coord/recipes/counter"
	"github.com/coord/coord/recipes/multilock"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/recipes/semaphore"
	"github.com/coord/coord/rig/fixture"
)

func TestCuratorSemaphoreFollowsTheSameCount(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java, session := s.curator(), s.OpenWith()
	size, err := counter.New[int32](session, "/size")
	s.Must(err)
	s.Must(size.Set(s.Ctx, 1))
	permits, err := semaphore.NewFollowing(session, path, size)
	s.Must(err)
	acquire := func() (func() error, error) {
		hold, err := permits.Acquire(s.Ctx, 1)
		return func() error { return hold.Release() }, err
	}

	s.Start(acquire).MustSucceed()
	theirs := s.Start(java.party("semaphore.following", path, "/size")).MustWait()
	s.Must(size.Set(s.Ctx, 2))
	theirs.MustSucceed()
	ours := s.Start(acquire).MustWait()
	java.do("count.set", "/size", "3")
	ours.MustSucceed()
}

func TestCuratorMultiLockOfReadWriteLocks(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java, session := s.curator(), s.OpenWith()
	lock := func(reads, writes []string) fixture.Party {
		m, err := multilock.NewReadWrite(session, reads, writes)
		s.Must(err)
		return func() (func() error, error) {
			hold, err := m.Lock(s.Ctx)
			return func() error { return hold.Release() }, err
		}
	}
	theirs := s.Start(java.party("multilock", "/a", "/b")).MustSucceed() // It reads /a and writes /b.
	s.Start(lock([]string{"/a"}, []string{"/c"})).MustSucceed().MustRelease()
	ours := s.Start(lock([]string{"/a", "/b"}, nil)).MustWait()
	theirs.MustRelease()
	ours.MustSucceed()
	theirs = s.Start(java.party("multilock", "/a", "/b")).MustWait()
	ours.MustRelease()
	theirs.MustSucceed()
}

func TestCuratorTakesOurBatch(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java := s.curator()
	ours, err := queue.NewFIFO(s.OpenWith(), path)
	s.Must(err)
	var items [][]byte
	for i := range 25 { // Nodes then have several.
		items = append(items, fmt.Append(nil, i))
	}
	s.Must(ours.PutAll(s.Ctx, items))
	java.do("queue.consume", path, "fifo", queueLocks)
	for _, item := range items {
		fixture.Equal(t, "the item", java.do("event"), string(item))
		java.do("proceed")
	}
}

func TestCuratorSharesABoundedQueue(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java := s.curator()
	ours, err := queue.NewFIFO(s.OpenWith(), path, queue.WithLimit(1))
	s.Must(err)
	ack := func(want string) {
		t.Helper()
		item, err := ours.Take(s.Ctx)
		s.Must(err)
		fixture.Equal(t, "the item", string(item.Data), want)
		s.Must(item.Ack(s.Ctx))
	}

	fixture.Equal(t, "Curator's put", java.do("queue.offer", path, "theirs", "1"), "true")
	put := s.StartCall(func() error { return ours.Put(s.Ctx, []byte("ours")) }).MustWait()
	ack("theirs")
	put.MustSucceed()
	fixture.Equal(t, "Curator's put to a full queue", java.do("queue.offer", path, "too many", "1"), "false")
	ack("ours")
}
