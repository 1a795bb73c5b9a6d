package zookeeper

import (
	"fmt"
	"iter"
	"strconv"
	"testing"
	"time"

	"github.com/coord/coord/recipes/barrier"
	"github.com/coord/coord/recipes/counter"
	"github.com/coord/coord/recipes/group"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/rig/fixture"
)

// awaitValue reads a watch until it yields what prints as want.
func awaitValue[T any](s scene, watch iter.Seq2[T, error], want string) {
	s.Helper()
	var got string
	for value, err := range watch {
		s.Must(err)
		if got = fmt.Sprint(value); got == want {
			return
		}
	}
	s.Fatalf("the watch ended on %s, want %s", got, want)
}

func TestCuratorSharedCount(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java := s.curator()
	count, err := counter.New[int32](s.OpenWith(), path)
	s.Must(err)

	s.Must(count.Set(s.Ctx, 258))
	fixture.Equal(t, "the count, to Curator", java.do("count.get", path), "258")
	set := s.StartCall(func() error { return java.run("count.set", path, "-70000") })
	awaitValue(s, count.Watch(s.Ctx), "-70000")
	set.MustSucceed()
	_, err = count.Add(s.Ctx, -1)
	s.Must(err)
	fixture.AwaitEqual(s.Within(patience), "the count, to Curator", "-70001", func() string { return java.do("count.get", path) })
}

func TestCuratorAtomicLong(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java := s.curator()
	long, err := counter.New[int64](s.OpenWith(), path)
	s.Must(err)

	const rounds, ourStep, theirStep = 25, -1 << 40, 3
	theirs := s.StartCall(func() (err error) {
		for i := 0; i < rounds && err == nil; i++ {
			err = java.run("long.add", path, strconv.Itoa(theirStep))
		}
		return err
	})
	for range rounds {
		_, err := long.Add(s.Ctx, ourStep)
		s.Must(err)
	}
	theirs.MustSucceed()

	const want int64 = rounds * (ourStep + theirStep)
	got, err := long.Get(s.Ctx)
	s.Must(err)
	fixture.Equal(t, "the sum, to us", got, want)
	fixture.Equal(t, "the sum, to Curator", java.do("long.add", path, "0"), strconv.FormatInt(want, 10))
}

// An ourQueue is any of the three kinds. A rank is a priority, or a due time in epoch milliseconds.
type ourQueue struct {
	put  func(item string, rank int64) error
	take fixture.Party // its release acknowledges
	last *queue.Item
}

const queueLocks = path + "-locks"

func (s scene) queue(kind string) *ourQueue {
	s.Helper()
	session := s.OpenWith()
	fifo, err := queue.NewFIFO(session, path)
	s.Must(err)
	priority, err := queue.NewPriority(session, path)
	s.Must(err)
	delay, err := queue.NewDelay(session, path)
	s.Must(err)

	q, take := new(ourQueue), fifo.Take
	switch kind {
	case "fifo":
		q.put = func(item string, _ int64) error { return fifo.Put(s.Ctx, []byte(item)) }
	case "priority":
		q.put = func(item string, rank int64) error { return priority.Put(s.Ctx, []byte(item), int32(rank)) }
		take = priority.Take
	case "delay":
		q.put = func(item string, rank int64) error { return delay.Put(s.Ctx, []byte(item), time.UnixMilli(rank)) }
		take = delay.Take
	}
	q.take = func() (ack func() error, err error) {
		q.last, err = take(s.Ctx)
		return func() error { return q.last.Ack(s.Ctx) }, err
	}
	return q
}

func TestCuratorQueues(t *testing.T) {
	t.Parallel()
	now := time.Now().UnixMilli()
	items := []string{"a é", "b 東", "c", "d"} // put by us and by Curator in turn
	for kind, test := range map[string]struct {
		ranks []int64
		order []int
	}{
		"fifo":     {[]int64{0, 0, 0, 0}, []int{0, 1, 2, 3}},
		"priority": {[]int64{300, 11, -2, -1}, []int{2, 3, 1, 0}},
		"delay":    {[]int64{now - 1000, now + 24*time.Hour.Milliseconds(), now + 24*time.Hour.Milliseconds(), now - 2000}, []int{3, 0}},
	} {
		fill := func(s scene) *ourQueue {
			ours, java := s.queue(kind), s.curator()
			for i := 0; i < len(items); i += 2 {
				s.Must(ours.put(items[i], test.ranks[i]))
				java.do("queue.put", path, kind, items[i+1], strconv.FormatInt(test.ranks[i+1], 10))
			}
			return ours
		}
		t.Run(kind+" to us", func(t *testing.T) {
			t.Parallel()
			s := newScene(t, unreaped(t))
			ours := fill(s)
			for _, i := range test.order {
				s.Start(ours.take).MustSucceed().MustRelease()
				fixture.Equal(t, "the item", string(ours.last.Data), items[i])
			}
			s.Start(ours.take).MustWait()
		})
		t.Run(kind+" to Curator", func(t *testing.T) {
			t.Parallel()
			s := newScene(t, unreaped(t))
			fill(s)
			java := s.curator()
			java.do("queue.consume", path, kind, queueLocks)
			for _, i := range test.order {
				fixture.Equal(t, "the item", java.do("event"), items[i])
				java.do("proceed")
			}
			s.StartCall(func() error { return java.run("event") }).MustWait()
		})
	}
}

func TestCuratorConsumerSharesAQueue(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	ours, java := s.queue("fifo"), s.curator()
	s.Must(ours.put("first", 0))
	s.Must(ours.put("second", 0))

	first := s.Start(ours.take).MustSucceed()
	java.do("queue.consume", path, "fifo", queueLocks)
	fixture.Equal(t, "Curator's item while we have the first", java.do("event"), "second")
	first.MustRelease()

	second := s.Start(ours.take).MustWait()
	java.do("close")
	second.MustSucceed()
	fixture.Equal(t, "the item that Curator abandoned", string(ours.last.Data), "second")
}

func TestCuratorBarrier(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java := s.curator()
	ours, err := barrier.New(s.OpenWith(), path)
	s.Must(err)

	s.Must(ours.Set(s.Ctx))
	waiter := s.StartCall(func() error { return java.run("barrier.wait", path) }).MustWait()
	s.Must(ours.Remove(s.Ctx))
	waiter.MustSucceed()

	java.do("barrier.set", path)
	waiter = s.StartCall(func() error { return ours.Wait(s.Ctx) }).MustWait()
	java.do("barrier.remove", path)
	waiter.MustSucceed()
}

func TestCuratorDoubleBarrier(t *testing.T) {
	t.Parallel()
	// Each member's name is random, and who leaves last depends on the names.
	for _, test := range []struct {
		name          string
		first, second int
	}{{"ours first", 0, 1}, {"theirs first", 1, 0}} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, unreaped(t))
			double, err := barrier.NewDouble(s.OpenWith(), path, 2)
			s.Must(err)
			for range 3 {
				java := s.curator()
				members := []fixture.Party{
					func() (func() error, error) {
						member, err := double.Enter(s.Ctx)
						return func() error { return member.Leave(s.Ctx) }, err
					},
					func() (func() error, error) {
						return func() error { return java.run("barrier.leave", path, "2") }, java.run("barrier.enter", path, "2")
					},
				}
				first := s.Start(members[test.first])
				s.AwaitEntries(path, 1)
				first.MustWait()
				second := s.Start(members[test.second]).MustSucceed()
				leaving := s.StartCall(first.MustSucceed().Release).MustWait()
				second.MustRelease()
				leaving.MustSucceed()
				fixture.Equal(t, "what is left", java.do("children", path), "")
			}
		})
	}
}

func TestCuratorGroup(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java := s.curator()
	ours, err := group.New(s.OpenWith(), path)
	s.Must(err)
	weSee := func(want map[string][]byte) {
		t.Helper()
		awaitValue(s, ours.Watch(s.Ctx), fmt.Sprint(want))
	}
	theySee := func(want string) {
		t.Helper()
		fixture.AwaitEqual(s.Within(patience), "the members, to Curator", want, func() string { return java.do("group.members", path) })
	}

	member, err := ours.Join(s.Ctx, "go", []byte("one"))
	s.Must(err)
	java.do("group.join", path, "java", "two")
	weSee(map[string][]byte{"go": []byte("one"), "java": []byte("two")})
	theySee("{go=one, java=two}")

	s.Must(member.SetData(s.Ctx, []byte("three")))
	theySee("{go=three, java=two}")
	s.Must(member.Close())
	theySee("{java=two}")
	java.do("release")
	weSee(nil)
}
