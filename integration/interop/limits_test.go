package interop

import (
	"fmt"
	"testing"

	"github.com/coord/coord/recipes/counter"
	"github.com/coord/coord/recipes/multilock"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/recipes/semaphore"
	"github.com/coord/coord/rig/testserver"
)

func TestCuratorSemaphoreFollowsTheSameCount(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	java, session := s.curator(), s.open()
	size, err := counter.New[int32](session, "/size")
	s.Must(err)
	s.Must(size.Set(s.Ctx, 1))
	permits, err := semaphore.NewFollowing(session, path, size)
	s.Must(err)
	acquire := func() (func() error, error) {
		hold, err := permits.Acquire(s.Ctx, 1)
		return func() error { return hold.Release() }, err
	}

	s.start(acquire).mustSucceed()
	theirs := s.start(java.party("semaphore.following", path, "/size")).mustWait()
	s.Must(size.Set(s.Ctx, 2))
	theirs.mustSucceed()
	ours := s.start(acquire).mustWait()
	java.do("count.set", "/size", "3")
	ours.mustSucceed()
}

func TestCuratorMultiLockOfReadWriteLocks(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	java, session := s.curator(), s.open()
	lock := func(reads, writes []string) party {
		m, err := multilock.NewReadWrite(session, reads, writes)
		s.Must(err)
		return func() (func() error, error) {
			hold, err := m.Lock(s.Ctx)
			return func() error { return hold.Release() }, err
		}
	}
	theirs := s.start(java.party("multilock", "/a", "/b")).mustSucceed() // It reads /a and writes /b.
	s.start(lock([]string{"/a"}, []string{"/c"})).mustSucceed().mustRelease()
	ours := s.start(lock([]string{"/a", "/b"}, nil)).mustWait()
	theirs.mustRelease()
	ours.mustSucceed()
	theirs = s.start(java.party("multilock", "/a", "/b")).mustWait()
	ours.mustRelease()
	theirs.mustSucceed()
}

func TestCuratorTakesOurBatch(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	java := s.curator()
	ours, err := queue.NewFIFO(s.open(), path)
	s.Must(err)
	var items [][]byte
	for i := range 25 { // Nodes then have several.
		items = append(items, fmt.Append(nil, i))
	}
	s.Must(ours.PutAll(s.Ctx, items))
	java.do("queue.consume", path, "fifo", queueLocks)
	for _, item := range items {
		equal(t, "the item", java.do("event"), string(item))
		java.do("proceed")
	}
}

func TestCuratorSharesABoundedQueue(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	java := s.curator()
	ours, err := queue.NewFIFO(s.open(), path, queue.WithLimit(1))
	s.Must(err)
	ack := func(want string) {
		t.Helper()
		item, err := ours.Take(s.Ctx)
		s.Must(err)
		equal(t, "the item", string(item.Data), want)
		s.Must(item.Ack(s.Ctx))
	}

	equal(t, "Curator's put", java.do("queue.offer", path, "theirs", "1"), "true")
	put := s.startCall(func() error { return ours.Put(s.Ctx, []byte("ours")) }).mustWait()
	ack("theirs")
	put.mustSucceed()
	equal(t, "Curator's put to a full queue", java.do("queue.offer", path, "too many", "1"), "false")
	ack("ours")
}
