package scenarios

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/recipes/rwlock"
)

func (a *actor) mutex(id string) coord.Mutex { return a.Mutex(path, coord.WithID(id)) }

func (a *actor) lock(id string) coord.Hold {
	a.s.Helper()
	return a.queue(a.s.ctx, id).granted()
}

// A request is a call of Lock that may not have returned.
type request struct {
	s    *stage
	done chan struct{}
	hold coord.Hold
	err  error
}

func (a *actor) queue(ctx context.Context, id string) *request {
	r := &request{s: a.s, done: make(chan struct{})}
	a.s.workers.Go(func() {
		defer close(r.done)
		r.hold, r.err = a.mutex(id).Lock(ctx)
	})
	return r
}

func (r *request) outcome() error {
	r.s.Helper()
	receive(r.s, r.done, "Lock to return")
	return r.err
}

func (r *request) granted() coord.Hold {
	r.s.Helper()
	r.s.must(r.outcome())
	return r.hold
}

func (r *request) requireWaiting() {
	r.s.Helper()
	r.s.settle()
	select {
	case <-r.done:
		r.s.Fatalf("Lock has returned, with the error %v", r.err)
	default:
	}
}

func (s *stage) awaitLoss(hold coord.Hold) {
	s.Helper()
	receive(s, hold.Context().Done(), "a hold to end")
	s.want(hold.Err(), coord.ErrLost)
}

// Locker, WithNamespace
func TestMutexIsHeldInsideItsScopeAndNamespace(t *testing.T) {
	everywhere(t, func(s *stage) {
		var held coord.Hold
		s.must(s.actor().mutex("a").Do(s.ctx, func(ctx context.Context, hold coord.Hold) error {
			entries, err := s.server.Entries(ctx, s.namespace, path)
			s.require(len(entries) == 1 && entries[0].Token == hold.Token(), "the server has %v, %v", entries, err)
			held = hold
			return hold.Err()
		}))
		s.want(held.Err(), coord.ErrReleased)
		s.awaitLine()
	})
}

// 2Clients, WaitingProcessKilledServer
func TestMutexPassesOnAfterAnOutage(t *testing.T) {
	everywhere(t, func(s *stage) {
		a, b := s.actor(), s.actor()
		hold, next := a.lock("a"), b.queue(s.ctx, "b")
		line := s.awaitLine("a", "b")
		a.disconnect()
		b.disconnect()
		a.net.Heal()
		b.net.Heal()
		b.awaitState(coord.Reconnected)
		next.requireWaiting()
		s.must(hold.Release())
		s.require(next.granted().Token() == line[1].Token, "the waiter has lost its place")
	})
}

// KilledSession. Curator never tells the holder, and lets it re-enter.
func TestMutexWaiterOutlivesTheSessionItSharedWithTheHolder(t *testing.T) {
	everywhere(t, func(s *stage) {
		a := s.actor()
		hold, next := a.lock("holder"), a.queue(s.ctx, "waiter")
		s.awaitLine("holder", "waiter")
		s.expire(hold.Token())
		next.granted()
		s.want(hold.Err(), coord.ErrLost)
		s.want(errOf(a.mutex("again").TryLock(context.WithoutCancel(hold.Context()))), coord.ErrLocked)
		s.want(hold.Release(), coord.ErrLost)
		s.awaitLine("waiter")
	})
}

// ReentrantSingleLock
func TestMutexValueExcludesTheGoroutinesThatShareIt(t *testing.T) {
	everywhere(t, func(s *stage) {
		mutex := s.actor().mutex("a")
		s.together(10, func(int) error {
			return mutex.Do(s.ctx, func(ctx context.Context, _ coord.Hold) error { return mutex.Do(ctx, s.work) })
		})
	})
}

// Reentrant, Reentrant2Threads
func TestMutexIsHeldUntilTheLastRelease(t *testing.T) {
	everywhere(t, func(s *stage) {
		a := s.actor()
		outer, other := a.lock("owner"), a.queue(s.ctx, "other")
		line := s.awaitLine("owner", "other")
		middle := a.queue(outer.Context(), "owner").granted()
		inner := a.queue(middle.Context(), "owner").granted()
		s.must(errors.Join(inner.Release(), middle.Release()))
		other.requireWaiting()
		s.requireLine(line)
		s.must(outer.Release())
		s.must(other.granted().Release())
		s.awaitLine()
	})
}

// Revoking
func TestMutexHolderLetsGoWhenAsked(t *testing.T) {
	everywhere(t, func(s *stage) {
		hold, b := s.actor().lock("a"), s.witness()
		s.together(2, func(i int) error {
			if i == 0 {
				return errors.Join(revoke.Await(s.ctx, hold), hold.Release())
			}
			return errors.Join(errOf(revoke.Request(s.ctx, b, path)), b.mutex("b").Do(s.ctx, s.work))
		})
	})
}

// CURATOR-45; and a4ee4b58, where running out of retries leaked the node
func TestEntryGoesWhenItsReplyIsLostAndNoRetryIsLeft(t *testing.T) {
	everywhere(t, func(s *stage) {
		a := s.actor(coord.WithRetryPolicy(coord.RetryNTimes(0, 0)))
		reply := a.pauseAt(afterJoin)
		reply.err = errors.New("connection lost")
		attempt := a.queue(s.ctx, "a")
		reply.await()
		s.awaitLine("a")
		a.disconnect()
		reply.resume()
		s.want(attempt.outcome(), coord.ErrUnavailable)
		a.net.Heal()
		s.awaitLine()
		s.require(a.leases.Load() == 1, "the entry went only with its lease")
	})
}

// CURATOR-79
func TestEntryGoesWhenItsJoinIsCancelled(t *testing.T) {
	everywhere(t, func(s *stage) {
		a := s.actor()
		ctx, cancel := context.WithCancel(s.ctx)
		reply := a.pauseAt(afterJoin)
		attempt := a.queue(ctx, "a")
		reply.await()
		s.awaitLine("a")
		cancel()
		s.want(attempt.outcome(), context.Canceled)
		s.awaitLine()
		s.require(a.leases.Load() == 1, "the entry went only with its lease")
	})
}

// CURATOR-498, and the clean-up of the old node that misses under a namespace
func TestRetriedJoinDoesNotAdoptTheOldSessionsEntry(t *testing.T) {
	everywhere(t, func(s *stage) {
		a := s.actor()
		reply := a.pauseAt(afterJoin)
		attempt := a.queue(s.ctx, "a")
		reply.await()
		letGo := a.abandonLease()
		reply.resume()
		line := s.awaitLine("a", "a")
		attempt.requireWaiting()
		letGo()
		s.require(attempt.granted().Token() == line[1].Token, "the hold is not on the new entry")
		s.requireLine(line[1:])
	})
}

// Curator's locks decide from the listing alone, whoever owns the node.
func TestWaiterIsNotGrantedOnTheOldSessionsEntry(t *testing.T) {
	everywhere(t, func(s *stage) {
		a := s.actor()
		hold, attempt := s.witness().lock("holder"), a.queue(s.ctx, "a")
		s.awaitLine("holder", "a")
		letGo := a.abandonLease()
		line := s.awaitLine("holder", "a", "a")
		s.must(hold.Release())
		attempt.requireWaiting()
		letGo()
		s.require(attempt.granted().Token() == line[2].Token, "the hold is not on the new entry")
	})
}

// Curator's acquire outlasts its timeout by the connection timeout and the retries.
func TestContextBoundsLockWhileDisconnected(t *testing.T) {
	everywhere(t, func(s *stage) {
		a := s.actor()
		a.disconnect()
		ctx, cancel := context.WithTimeout(s.ctx, 100*time.Millisecond)
		defer cancel()
		s.want(a.queue(ctx, "a").outcome(), context.DeadlineExceeded)
	})
}

// Curator lists and sorts the whole line at each hand-off.
func TestHandOffNeedsNoListing(t *testing.T) {
	everywhere(t, func(s *stage) {
		a := s.actor()
		a.pauseAt(beforeList)
		hold, next := s.witness().lock("holder"), a.queue(s.ctx, "a")
		s.awaitLine("holder", "a")
		s.must(hold.Release())
		next.granted()
	})
}

// In Curator, each of these has a marker that the others do not know.
func TestRecipesOnOnePathExcludeEachOther(t *testing.T) {
	everywhere(t, func(s *stage) {
		a := s.actor()
		latch := s.witness().latch(coord.LatchConfig{ID: "latch"})
		latch.elected()
		selector := a.selector(coord.SelectorConfig{ID: "selector"})
		s.awaitLine("latch", "selector")
		s.settle()
		s.require(!selector.HasLeadership(), "a selector leads beside a latch")
		s.must(latch.Close())
		selector.elected()
		rw, err := rwlock.New(s.witness(), path)
		s.must(err)
		for _, mutex := range []coord.Mutex{s.witness().mutex("mutex"), rw.Writer(), rw.Reader()} {
			s.want(errOf(mutex.TryLock(s.ctx)), coord.ErrLocked)
		}
	})
}
