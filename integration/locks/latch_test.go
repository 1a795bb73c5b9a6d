package locks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A record has the terms that a latch or selector has begun and ended.
type record struct {
	s     *scene
	terms chan coord.Hold
	ends  chan error
}

func (s *scene) newRecord() record { return record{s, make(chan coord.Hold, 64), make(chan error, 64)} }

func (r record) elected() coord.Hold {
	r.s.Helper()
	return fixture.Receive(r.s.Fixture, r.terms, "a term to begin")
}

func (r record) deposed(cause error) {
	r.s.Helper()
	r.s.WantErr(fixture.Receive(r.s.Fixture, r.ends, "a term to end"), cause)
}

// requireNoNews requires that the test has taken all that the record has had.
func (r record) requireNoNews() {
	r.s.Helper()
	r.s.require(len(r.terms)+len(r.ends) == 0, "%d more terms have begun, and %d have ended", len(r.terms), len(r.ends))
}

type latch struct {
	*coord.LeaderLatch
	record
}

func (a *actor) latch(cfg coord.LatchConfig) latch {
	a.s.Helper()
	r := a.s.newRecord()
	cfg.OnElected = func(term coord.Hold) { r.terms <- term }
	cfg.OnDeposed = func(cause error) { r.ends <- cause }
	l, err := coord.NewLeaderLatch(a, path, cfg)
	a.s.Must(err)
	return latch{l, r}
}

// lineUp starts a latch for each actor, in order, with its index as its id.
func (s *scene) lineUp(actors ...*actor) (latches []latch, line []coord.Participant) {
	s.Helper()
	var ids []string
	for i, a := range actors {
		ids = append(ids, strconv.Itoa(i))
		latches = append(latches, a.latch(coord.LatchConfig{ID: ids[i]}))
		line = s.awaitIDs(ids...)
	}
	return latches, line
}

func countLeaders(latches []latch) (n int) {
	for _, l := range latches {
		if l.HasLeadership() {
			n++
		}
	}
	return n
}

// Basic, UncreatedPathGetLeader, RelativePath, CorrectWatching; and 14431d0b, where
// a follower's leaving was taken for a win
func TestLatchesLeadInTheOrderThatTheyStarted(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a, b := s.actor(), s.witness()
		s.WantErr(fixture.ErrOf(a.Election(path).Leader(s.Ctx)), coord.ErrNoLeader)
		s.WantErr(fixture.ErrOf(coord.NewLeaderLatch(a, "relative", coord.LatchConfig{})), coord.ErrInvalid)
		latches, _ := s.lineUp(a, b, a, b, a, b)
		s.Must(latches[2].Close())
		s.settle()
		latches = slices.Delete(latches, 2, 3)
		for _, l := range latches {
			l.elected()
			s.require(countLeaders(latches) == 1, "%d latches lead", countLeaders(latches))
			s.Must(l.Close())
		}
		s.awaitIDs()
	})
}

// Waiting, BasicAlt; and CURATOR-358, where asking for the leader failed as it left
func TestLatchesThatStartTogetherEachLeadAlone(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		actors := []*actor{s.actor(), s.actor()}
		s.together(10, func(i int) error {
			l, err := coord.NewLeaderLatch(actors[i%2], path, coord.LatchConfig{ID: "id"})
			if err != nil {
				return err
			}
			defer l.Close()
			if leader, err := actors[i%2].Election(path).Leader(s.Ctx); leader.ID != "id" && !errors.Is(err, coord.ErrNoLeader) {
				return fmt.Errorf("the leader is %v: %w", leader, err)
			}
			term, err := l.Await(s.Ctx)
			if err != nil {
				return err
			}
			return s.work(s.Ctx, term)
		})
	})
}

// CallbackSanity, CallbackNotifyLeader, CallbackDontNotify
func TestLatchListenersHearOfEachTermAsTheCloseModeSays(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		for _, c := range []struct {
			configured coord.CloseMode
			close      func(*coord.LeaderLatch) error
			notified   bool
		}{
			{coord.CloseSilently, (*coord.LeaderLatch).Close, false},
			{coord.CloseNotifying, (*coord.LeaderLatch).Close, true},
			{coord.CloseSilently, func(l *coord.LeaderLatch) error { return l.CloseWith(coord.CloseNotifying) }, true},
			{coord.CloseNotifying, func(l *coord.LeaderLatch) error { return l.CloseWith(coord.CloseSilently) }, false},
		} {
			leader := a.latch(coord.LatchConfig{ID: "leader", CloseMode: c.configured})
			s.Must(leader.elected().Release())
			leader.deposed(coord.ErrReleased)
			leader.elected()
			follower := a.latch(coord.LatchConfig{ID: "follower", CloseMode: c.configured})
			s.awaitIDs("leader", "follower")
			for _, l := range []latch{follower, leader} {
				s.Must(c.close(l.LeaderLatch))
				fixture.Receive(s.Fixture, l.Done(), "the latch to stop")
			}
			if c.notified {
				leader.deposed(coord.ErrClosed)
			}
			leader.requireNoNews()
			follower.requireNoNews()
		}
	})
}

// SessionErrorPolicy; and CURATOR-644 and 645, where latches rejoined on reconnecting
func TestLatchKeepsItsEntryThroughAShortOutage(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		for _, rideOut := range []bool{false, true} {
			a := s.actor()
			leader := a.latch(coord.LatchConfig{ID: "leader", RideOutSuspension: rideOut})
			term := leader.elected()
			follower := a.latch(coord.LatchConfig{ID: "follower"})
			line := s.awaitIDs("leader", "follower")
			a.disconnect()
			s.require(leader.HasLeadership() == rideOut, "while suspended, leading is %v", !rideOut)
			a.net.Heal()
			a.awaitState(coord.Reconnected)
			if !rideOut {
				leader.deposed(coord.ErrLost)
				s.require(leader.elected().Token() == term.Token(), "the latch leads on another entry")
			}
			s.settle()
			s.requireLine(line)
			leader.requireNoNews()
			follower.requireNoNews()
			s.Must(a.Close())
		}
	})
}

// ErrorPolicies, LostConnection, WithCircuitBreaker; and CURATOR-724, since
// ZooKeeper reaps the emptied path
func TestLatchesRecoverFromALongOutage(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor(mortal)
		states := a.States(s.Ctx)
		latches := []latch{a.latch(coord.LatchConfig{ID: "id", RideOutSuspension: true})}
		latches[0].elected()
		latches = append(latches, a.latch(coord.LatchConfig{ID: "id"}), a.latch(coord.LatchConfig{ID: "id"}))
		s.awaitIDs("id", "id", "id")

		a.disconnect()
		latches[0].deposed(coord.ErrLost)
		s.require(a.State() == coord.Lost && countLeaders(latches) == 0, "%d lead while %v", countLeaders(latches), a.State())
		s.awaitIDs()
		s.awaitReaped()
		a.net.Heal()
		s.awaitIDs("id", "id", "id")
		fixture.AwaitEqual(s.Fixture, "the number of leaders", 1, func() int { return countLeaders(latches) })

		s.Must(a.Close())
		seen := fmt.Sprint(slices.Collect(states))
		s.require(strings.Contains(seen, "suspended lost reconnected"), "the states were %s", seen)
	})
}

// Under its session policy, Curator has two leaders for a while.
func TestLatchThatRidesOutSilenceStopsBeforeItsRivalLeads(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor(mortal)
		term := a.latch(coord.LatchConfig{ID: "a", RideOutSuspension: true}).elected()
		rival := s.witness().latch(coord.LatchConfig{ID: "rival"})
		a.net.Drop(faultproxy.Both)
		rival.elected()
		s.WantErr(context.Cause(term.Context()), coord.ErrLost)
	})
}

// NoServerAtStart, ProperCloseWithoutConnectionEstablished
func TestLatchStartedDuringAnOutageJoinsUnlessClosed(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor(coord.WithRetryPolicy(coord.RetryNTimes(0, 0)))
		a.disconnect()
		closed, kept := a.latch(coord.LatchConfig{ID: "closed"}), a.latch(coord.LatchConfig{ID: "kept"})
		s.Must(closed.Close())
		a.net.Heal()
		kept.elected()
		s.settle()
		s.awaitIDs("kept")
		closed.requireNoNews()
		kept.requireNoNews()
	})
}

// CreateDeleteRace, CURATOR-18
func TestLatchClosedWhileJoiningLeavesNoEntry(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		for _, at := range []point{beforeJoin, afterJoin} {
			a := s.actor()
			joining := a.pauseAt(at)
			l := a.latch(coord.LatchConfig{ID: "a"})
			joining.await()
			s.Must(l.Close())
			joining.resume()
			s.awaitIDs()
			l.requireNoNews()
		}
	})
}

// ResetRace. Overlapping joins have left Curator's latch with two entries.
func TestLatchWhoseJoinsOverlapHasOneEntry(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		reply := a.pauseAt(afterJoin)
		reply.err = errors.New("connection lost")
		l := a.latch(coord.LatchConfig{ID: "a"})
		reply.await()
		line := s.awaitIDs("a")
		a.pauses.Delete(afterJoin)
		reply.resume()
		l.elected()
		s.requireLine(line)
	})
}

// SessionInterruptionDoNotCauseBrainSplit, CURATOR-696
func TestLatchDoesNotLeadOnItsOldSessionsEntry(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		latches, _ := s.lineUp(a, s.witness())
		latches[0].elected()
		letGo := a.abandonLease()
		latches[0].deposed(coord.ErrLost)
		s.awaitIDs("0", "1", "0")
		s.settle()
		s.require(countLeaders(latches) == 0, "a latch leads behind the old entry")
		letGo()
		latches[1].elected()
		s.settle()
		latches[0].requireNoNews()
	})
}

// ResettingOfLeadershipAfterConcurrentLeadershipChange, WatchedNodeDeletedOnReconnect, CURATOR-653
func TestLatchThatComesFirstWhileRejoiningDoesNotLead(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		latches, _ := s.lineUp(s.witness(), a)
		rejoin := a.pauseAt(beforeJoin)
		letGo := a.abandonLease()
		rejoin.await()
		s.Must(latches[0].elected().Release())
		s.awaitIDs("1", "0")
		letGo()
		latches[0].elected()
		rejoin.resume()
		s.awaitIDs("0", "1")
		s.settle()
		latches[1].requireNoNews()

		s.Must(latches[0].Close())
		latches[1].elected()
		s.awaitIDs("1")
	})
}

// LeadershipElectionWhenNodeDisappearsAfterChildrenAreRetrieved
func TestLatchLeadsWhenItsPredecessorLeavesBeforeItWatches(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a := s.actor()
		watch := a.pauseAt(beforeWatch)
		latches, line := s.lineUp(s.witness(), a, s.witness())
		watch.await()
		s.Must(latches[0].Close())
		watch.resume()
		latches[1].elected()
		s.requireLine(line[1:])
		latches[2].requireNoNews()
	})
}

// CURATOR-495, where a blocked callback stalled reconnection
func TestBlockedListenerHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		a, r := s.actor(), s.newRecord()
		s.Must(fixture.ErrOf(coord.NewLeaderLatch(a, path, coord.LatchConfig{OnElected: func(term coord.Hold) {
			r.terms <- term
			<-s.Ctx.Done()
		}})))
		term := r.elected()
		s.expire(term.Token())
		s.awaitLoss(term)
		a.lock("after")
	})
}

// Curator's leaders do not watch their own nodes, and go on beside their successors.
func TestLeadersStepDownWhenTheirEntriesAreDeleted(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		l := s.actor().latch(coord.LatchConfig{ID: "latch"})
		term := l.elected()
		selector := s.witness().selector(coord.SelectorConfig{ID: "selector"})
		s.awaitIDs("latch", "selector")
		s.Must(s.Server.DeleteEntry(s.Ctx, s.Namespace, path, term.Token()))
		l.deposed(coord.ErrLost)
		s.Must(s.Server.DeleteEntry(s.Ctx, s.Namespace, path, selector.elected().Token()))
		selector.deposed(coord.ErrLost)
		l.elected()
	})
}
