package locks

import (
	"context"
	"strconv"
	"sync"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A selector leads until its term's context ends, or it is told to finish.
type selector struct {
	*coord.LeaderSelector
	record
	finish chan struct{}
}

func (a *actor) selector(cfg coord.SelectorConfig) selector {
	a.s.Helper()
	r, finish := a.s.newRecord(), make(chan struct{}, 1)
	cfg.Lead = func(ctx context.Context, term coord.Hold) {
		r.terms <- term
		select {
		case <-finish:
		case <-ctx.Done():
		}
		r.ends <- context.Cause(ctx)
	}
	sel, err := coord.NewLeaderSelector(a, path, cfg)
	a.s.Must(err)
	return selector{sel, r, finish}
}

func (sel selector) serveTerm() {
	sel.s.Helper()
	sel.elected()
	sel.finish <- struct{}{}
	sel.deposed(nil)
}

// Interruption, InterruptLeadership, InterruptLeadershipWithRequeue, AutoRequeue, CURATOR-518
func TestSelectorLeadsAgainAfterInterrupts(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		sel := a.selector(coord.SelectorConfig{AutoRequeue: true})
		sel.serveTerm()
		sel.elected()
		rejoin := a.pauseAt(beforeJoin)
		sel.Interrupt()
		sel.deposed(coord.ErrInterrupted)
		rejoin.await()
		s.awaitIDs()
		sel.Interrupt()
		rejoin.resume()
		sel.serveTerm()
	})
}

// ErrorPolicies, LeaderNodeDeleteOnInterrupt
func TestSelectorStepsDownWhenSuspendedAndItsEntryGoesLater(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		for _, rideOut := range []bool{false, true} {
			a := s.actor()
			sel := a.selector(coord.SelectorConfig{ID: "a", RideOutSuspension: rideOut})
			sel.elected()
			a.disconnect()
			sel.Interrupt()
			if rideOut {
				sel.deposed(coord.ErrInterrupted)
			} else {
				sel.deposed(coord.ErrLost)
			}
			s.awaitIDs("a")
			a.net.Heal()
			s.awaitIDs()
			s.require(a.leases.Load() == 1, "the entry went only with its lease")
		}
	})
}

// ErrorPolicies, ServerDying; and 0c1af3bd, where an expired session ended auto-requeue
func TestSelectorThatRidesOutStopsWhenLostAndComesBack(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor(mortal, coord.WithRetryPolicy(coord.RetryNTimes(0, 0)))
		sel := a.selector(coord.SelectorConfig{RideOutSuspension: true, AutoRequeue: true})
		first := sel.elected()
		a.disconnect()
		sel.deposed(coord.ErrLost)
		s.require(a.State() == coord.Lost, "the term ended while %v", a.State())
		a.net.Heal()
		s.require(sel.elected().Token() > first.Token(), "the token has not risen")
	})
}

// RaceAtStateChanged, 37cf6524
func TestSelectorThatLosesItsLeaseOnWinningDoesNotLead(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		won, resume := make(chan uint64, 1), make(chan struct{})
		var once sync.Once
		a := s.actor(coord.WithHook(func(_ context.Context, e coord.Event) {
			if e.Kind == coord.EventAcquired {
				once.Do(func() {
					won <- e.Token
					select {
					case <-resume:
					case <-s.Ctx.Done():
					}
				})
			}
		}))
		sel := a.selector(coord.SelectorConfig{})
		lost := fixture.Receive(s.Fixture, won, "the selector to win")
		a.abandonLease()()
		close(resume)
		s.require(sel.elected().Token() > lost, "Lead ran on the lost entry")
	})
}

// KillSessionThenCloseShouldElectNewLeader
func TestSelectorsRequeueAfterTheirSessionIsKilled(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		first := a.selector(coord.SelectorConfig{ID: "first"})
		term := first.elected()
		second := a.selector(coord.SelectorConfig{ID: "second"})
		s.awaitIDs("first", "second")
		s.expire(term.Token())
		first.deposed(coord.ErrLost)
		second.elected() // It was waiting, so it needs no Requeue.
		s.require(first.Requeue() && second.Requeue(), "a Requeue was refused")
		s.awaitIDs("second", "first")
		first.requireNoNews()
		s.Must(second.Close())
		first.elected()
	})
}

// Closing; and CURATOR-337, where a selector released a lock that it never got
func TestClosingASelectorEndsOnlyItsOwnTerm(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		leader := a.selector(coord.SelectorConfig{ID: "leader"})
		term := leader.elected()
		follower := a.selector(coord.SelectorConfig{ID: "follower"})
		s.awaitIDs("leader", "follower")
		s.Must(follower.Close())
		s.awaitIDs("leader")
		s.Must(term.Err())
		s.Must(leader.Close())
		leader.deposed(coord.ErrClosed)
		follower.requireNoNews()
		s.awaitIDs()
	})
}

// RotatingLeadership
func TestSelectorsLeadOnceForEachRequeue(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		actors, leaders := []*actor{s.actor(), s.actor()}, make(chan int, 64)
		selectors := make([]*coord.LeaderSelector, 5)
		for i := range selectors {
			var err error
			selectors[i], err = coord.NewLeaderSelector(actors[i%2], path, coord.SelectorConfig{Lead: func(ctx context.Context, term coord.Hold) {
				if err := s.work(ctx, term); err != nil {
					s.Error(err)
				}
				leaders <- i
			}})
			s.Must(err)
		}
		for round := range 3 {
			led := map[int]bool{}
			for _, sel := range selectors {
				s.require(round == 0 || sel.Requeue(), "a Requeue was refused")
			}
			for range selectors {
				led[fixture.Receive(s.Fixture, leaders, "a term in round "+strconv.Itoa(round))] = true
			}
			s.require(len(led) == len(selectors), "in round %d, only %v led", round, led)
		}
		s.awaitIDs()
		s.require(len(leaders) == 0, "a selector led without a Requeue")
	})
}
