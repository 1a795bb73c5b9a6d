package failover

import (
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
)

// deposedLeaderShowsNoSignpost keeps a lease on a leader that has lost its peers. They may have
// committed a switch since, so what that leader has stored must not count as a reading.
func deposedLeaderShowsNoSignpost(s *scene) {
	leader := s.leader()
	finder, _ := driver.As[driver.SignpostFinder](s.OpenLease(leader.Addr(), lasting))
	other := s.OpenLease(leader.Addr(), lasting)
	own := []string{finder.Namespace()}
	s.Must(fixture.ErrOf(finder.FindSignposts(s.Ctx, own)))

	s.isolate(leader)
	// Answers from its peers may still be on their way, until a request that needs them fails.
	s.Eventually("the leader to lose its quorum", func() bool { return fixture.ErrOf(other.Renew(s.Within(tick/4).Ctx)) != nil })
	if found, err := finder.FindSignposts(s.Within(tick/4).Ctx, own); err == nil {
		s.Errorf("a leader without a quorum has shown the signpost %+v", found)
	}
}
