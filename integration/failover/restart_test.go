package failover

import (
	"errors"
	"sync"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/testserver"
)

// contestsAtEachMember gives each member a holder, and the next member's rival.
func (s *scene) contestsAtEachMember(timeout time.Duration) []*contest {
	var sessions []coord.Session
	for _, m := range s.Server.Members() {
		session, _ := s.openStartingAt(timeout, m)
		sessions = append(sessions, session)
	}
	var contests []*contest
	for i, holder := range sessions {
		contests = append(contests, s.contest(holder, sessions[(i+1)%len(sessions)]))
	}
	return contests
}

// requireWorking takes and frees another lock on the holder's session.
func (c *contest) requireWorking() {
	c.Helper()
	other, err := c.holder.Mutex(c.path + "/other").Lock(c.Ctx)
	c.Must(err)
	c.Must(other.Release())
}

// leaderIsKilled has holders that can move to another member, and latches that
// cannot. The latter is Curator's TestLeaderLatchCluster.testInCluster.
func leaderIsKilled(s *scene) {
	leader := s.leader()
	contests := s.contestsAtEachMember(lasting / 2)

	var terms termLog
	stranded := terms.latch(s, s.open(brief, leader.Addr()))
	first, err := stranded.Await(s.Ctx)
	s.Must(err)
	var survivors []*coord.LeaderLatch
	for _, addr := range s.without(leader) {
		survivors = append(survivors, terms.latch(s, s.open(lasting, addr)))
	}
	s.Eventually("three candidates", func() bool {
		candidates, _ := contests[0].holder.Election(latchPath).Participants(s.Ctx)
		return len(candidates) == 3
	})

	s.Must(leader.Kill())
	killed := time.Now()
	s.Eventually("a surviving latch to lead", func() bool { return survivors[0].HasLeadership() || survivors[1].HasLeadership() })
	if stranded.HasLeadership() || first.Err() == nil || survivors[0].HasLeadership() && survivors[1].HasLeadership() {
		s.Error("more than one latch leads")
	}
	for _, c := range contests {
		c.requireKept(killed)
		c.handOn()
	}

	s.Must(leader.Start())
	for _, latch := range survivors {
		s.Must(latch.Close())
	}
	_, err = stranded.Await(s.Ctx)
	s.Must(err)
}

const latchPath = "/leader"

// A termLog checks each term of an election against the one before.
type termLog struct {
	mu   sync.Mutex
	last coord.Hold
}

func (l *termLog) latch(s *scene, session coord.Session) *coord.LeaderLatch {
	latch, err := coord.NewLeaderLatch(session, latchPath, coord.LatchConfig{OnElected: func(term coord.Hold) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if term.Err() != nil {
			return // Its successor may have been logged already.
		}
		if l.last != nil && (l.last.Context().Err() == nil || term.Token() < l.last.Token()) {
			s.Errorf("a term with the token %d follows one with %d, whose error is %v", term.Token(), l.last.Token(), l.last.Err())
		}
		l.last = term
	}})
	s.Must(err)
	s.Cleanup(func() {
		s.Must(latch.Close())
		<-latch.Done()
	})
	return latch
}

func membersRestartInTurn(s *scene) {
	contests := s.contestsAtEachMember(lasting)
	for _, m := range s.Server.Members() {
		s.Must(m.Stop())
		for _, c := range contests {
			c.requireWorking()
		}
		s.Must(m.Start())
	}
	for _, c := range contests {
		c.requireHeld()
		c.handOn()
	}
}

// agentRestarts stops a Consul client agent, which deregisters its node and so
// ends the sessions that are bound to it.
func agentRestarts(s *scene) {
	agent, err := s.Server.StartAgent()
	s.Must(err)
	s.Cleanup(func() { s.Must(agent.Stop()) })
	rivals := s.open(lasting, s.Server.Addrs()...)
	kept := s.contest(s.open(lasting, agent.Addr()), rivals)
	expiring := s.contest(s.open(brief, agent.Addr()), rivals)
	waived := s.contest(s.OpenURL(agent.URL(s.Namespace, "agent_session=true"), coord.WithSessionTimeout(lasting)), rivals)

	promised := waived.hold.Deadline()
	s.Must(agent.Stop())
	expiring.requireToldFirst()
	// An agent that has left serves for a few more seconds, so holder and rival may hear in either order.
	if waived.awaitRival(); !waived.wonAt.Before(promised) {
		s.Error("with agent_session, the lock lasted until its Deadline: the agent's node cannot have been deregistered")
	}

	for _, start := range []func(*testserver.Member) error{(*testserver.Member).Start, (*testserver.Member).Restart} {
		s.Must(start(agent))
		kept.requireWorking()
		kept.requireHeld()
	}
	kept.handOn()
	s.Eventually("the holder with agent_session to hear of its loss", func() bool { return errors.Is(waived.hold.Err(), coord.ErrLost) })
}
