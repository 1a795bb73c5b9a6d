package locks

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/recipes/rwlock"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func (a *actor) mutex(id string) coord.Mutex { return a.Mutex(path, coord.WithID(id)) }

func (a *actor) lock(id string) coord.Hold {
	a.s.Helper()
	return a.queue(a.s.Ctx, id).granted()
}

// A request is a call of Lock that may not have returned.
type request struct {
	s    *scene
	done chan struct{}
	hold coord.Hold
	err  error
}

func (a *actor) queue(ctx context.Context, id string) *request {
	r := &request{s: a.s, done: make(chan struct{})}
	a.s.Go(func() {
		defer close(r.done)
		r.hold, r.err = a.mutex(id).Lock(ctx)
	})
	return r
}

func (r *request) outcome() error {
	r.s.Helper()
	fixture.Receive(r.s.Fixture, r.done, "Lock to return")
	return r.err
}

func (r *request) granted() coord.Hold {
	r.s.Helper()
	r.s.Must(r.outcome())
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

func (s *scene) awaitLoss(hold coord.Hold) {
	s.Helper()
	fixture.Receive(s.Fixture, hold.Context().Done(), "a hold to end")
	s.WantErr(hold.Err(), coord.ErrLost)
}

// Locker, WithNamespace
func TestMutexIsHeldInsideItsScopeAndNamespace(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		var held coord.Hold
		s.Must(s.actor().mutex("a").Do(s.Ctx, func(ctx context.Context, hold coord.Hold) error {
			entries, err := s.Server.Entries(ctx, s.Namespace, path)
			s.require(len(entries) == 1 && entries[0].Token == hold.Token(), "the server has %v, %v", entries, err)
			held = hold
			return hold.Err()
		}))
		s.WantErr(held.Err(), coord.ErrReleased)
		s.awaitIDs()
	})
}

// 2Clients, WaitingProcessKilledServer
func TestMutexPassesOnAfterAnOutage(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a, b := s.actor(), s.actor()
		hold, next := a.lock("a"), b.queue(s.Ctx, "b")
		line := s.awaitIDs("a", "b")
		a.disconnect()
		b.disconnect()
		a.net.Heal()
		b.net.Heal()
		b.awaitState(coord.Reconnected)
		next.requireWaiting()
		s.Must(hold.Release())
		s.require(next.granted().Token() == line[1].Token, "the waiter has lost its place")
	})
}

// KilledSession. Curator never tells the holder, and lets it re-enter.
func TestMutexWaiterOutlivesTheSessionItSharedWithTheHolder(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		hold, next := a.lock("holder"), a.queue(s.Ctx, "waiter")
		s.awaitIDs("holder", "waiter")
		s.expire(hold.Token())
		next.granted()
		s.WantErr(hold.Err(), coord.ErrLost)
		s.WantErr(fixture.ErrOf(a.mutex("again").TryLock(context.WithoutCancel(hold.Context()))), coord.ErrLocked)
		s.WantErr(hold.Release(), coord.ErrLost)
		s.awaitIDs("waiter")
	})
}

// ReentrantSingleLock
func TestMutexValueExcludesTheGoroutinesThatShareIt(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		mutex := s.actor().mutex("a")
		s.together(10, func(int) error {
			return mutex.Do(s.Ctx, func(ctx context.Context, _ coord.Hold) error { return mutex.Do(ctx, s.work) })
		})
	})
}

// Reentrant, Reentrant2Threads
func TestMutexIsHeldUntilTheLastRelease(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		outer, other := a.lock("owner"), a.queue(s.Ctx, "other")
		line := s.awaitIDs("owner", "other")
		middle := a.queue(outer.Context(), "owner").granted()
		inner := a.queue(middle.Context(), "owner").granted()
		s.Must(errors.Join(inner.Release(), middle.Release()))
		other.requireWaiting()
		s.requireLine(line)
		s.Must(outer.Release())
		s.Must(other.granted().Release())
		s.awaitIDs()
	})
}

// Revoking
func TestMutexHolderLetsGoWhenAsked(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		hold, b := s.actor().lock("a"), s.witness()
		s.together(2, func(i int) error {
			if i == 0 {
				return errors.Join(revoke.Await(s.Ctx, hold), hold.Release())
			}
			return errors.Join(fixture.ErrOf(revoke.Request(s.Ctx, b, path)), b.mutex("b").Do(s.Ctx, s.work))
		})
	})
}

// CURATOR-45; and a4ee4b58, where running out of retries leaked the node
func TestEntryGoesWhenItsReplyIsLostAndNoRetryIsLeft(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor(coord.WithRetryPolicy(coord.RetryNTimes(0, 0)))
		reply := a.pauseAt(afterJoin)
		reply.err = errors.New("connection lost")
		attempt := a.queue(s.Ctx, "a")
		reply.await()
		s.awaitIDs("a")
		a.disconnect()
		reply.resume()
		s.WantErr(attempt.outcome(), coord.ErrUnavailable)
		a.net.Heal()
		s.awaitIDs()
		s.require(a.leases.Load() == 1, "the entry went only with its lease")
	})
}

// CURATOR-79
func TestEntryGoesWhenItsJoinIsCancelled(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		ctx, cancel := context.WithCancel(s.Ctx)
		reply := a.pauseAt(afterJoin)
		attempt := a.queue(ctx, "a")
		reply.await()
		s.awaitIDs("a")
		cancel()
		s.WantErr(attempt.outcome(), context.Canceled)
		s.awaitIDs()
		s.require(a.leases.Load() == 1, "the entry went only with its lease")
	})
}

// CURATOR-498, and the clean-up of the old node that misses under a namespace
func TestRetriedJoinDoesNotAdoptTheOldSessionsEntry(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		reply := a.pauseAt(afterJoin)
		attempt := a.queue(s.Ctx, "a")
		reply.await()
		letGo := a.abandonLease()
		reply.resume()
		line := s.awaitIDs("a", "a")
		attempt.requireWaiting()
		letGo()
		s.require(attempt.granted().Token() == line[1].Token, "the hold is not on the new entry")
		s.requireLine(line[1:])
	})
}

// Curator's locks decide from the listing alone, whoever owns the node.
func TestWaiterIsNotGrantedOnTheOldSessionsEntry(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		hold, attempt := s.witness().lock("holder"), a.queue(s.Ctx, "a")
		s.awaitIDs("holder", "a")
		letGo := a.abandonLease()
		line := s.awaitIDs("holder", "a", "a")
		s.Must(hold.Release())
		attempt.requireWaiting()
		letGo()
		s.require(attempt.granted().Token() == line[2].Token, "the hold is not on the new entry")
	})
}

// Curator's acquire outlasts its timeout by the connection timeout and the retries.
func TestContextBoundsLockWhileDisconnected(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		a.disconnect()
		ctx, cancel := context.WithTimeout(s.Ctx, 100*time.Millisecond)
		defer cancel()
		s.WantErr(a.queue(ctx, "a").outcome(), context.DeadlineExceeded)
	})
}

// Curator lists and sorts the whole line at each hand-off.
func TestHandOffNeedsNoListing(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		a.pauseAt(beforeList)
		hold, next := s.witness().lock("holder"), a.queue(s.Ctx, "a")
		s.awaitIDs("holder", "a")
		s.Must(hold.Release())
		next.granted()
	})
}

// In Curator, each of these has a marker that the others do not know.
func TestRecipesOnOnePathExcludeEachOther(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		latch := s.witness().latch(coord.LatchConfig{ID: "latch"})
		latch.elected()
		selector := a.selector(coord.SelectorConfig{ID: "selector"})
		s.awaitIDs("latch", "selector")
		s.settle()
		s.require(!selector.HasLeadership(), "a selector leads beside a latch")
		s.Must(latch.Close())
		selector.elected()
		rw, err := rwlock.New(s.witness(), path)
		s.Must(err)
		for _, mutex := range []coord.Mutex{s.witness().mutex("mutex"), rw.Writer(), rw.Reader()} {
			s.WantErr(fixture.ErrOf(mutex.TryLock(s.Ctx)), coord.ErrLocked)
		}
	})
}
