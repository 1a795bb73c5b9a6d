package cluster

import (
	"testing"
	"time"

	"github.com/coord/coord/internal/rig/testserver"
)

func TestControlPlane(t *testing.T) {
	eachCluster(t, "COORD_CLUSTER", []testserver.Kind{testserver.Kubernetes}, func(t *testing.T, cluster *testserver.Server) {
		run := runner(t, cluster)
		run("APIServerKilled", func(s *scene) { apiServerFails(s, (*testserver.Member).Kill, (*testserver.Member).Start) })
		run("APIServerFrozen", func(s *scene) { apiServerFails(s, (*testserver.Member).Freeze, (*testserver.Member).Thaw) })
		run("EtcdLeaderKilled", etcdLeaderIsKilled)
	})
}

// apiServerFails has a session that can move to the other API server, and one that cannot.
func apiServerFails(s *scene, fail, mend func(*testserver.Member) error) {
	member := s.Server.Members()[0]
	session, _ := s.openStartingAt(roaming, member)
	other := s.open(lasting, s.without(member)...)
	t := s.traveller(session, other)
	stranded := s.contest(s.open(brief, member.Addr()), other)

	s.Must(fail(member))
	s.Cleanup(func() { s.Must(mend(member)) })
	struck := time.Now()
	stranded.requireToldFirst()
	t.requireArrived(struck)
}

func etcdLeaderIsKilled(s *scene) {
	contests := s.contestsAtEachMember(roaming)
	leader, err := s.Server.Behind().Leader()
	s.Must(err)
	s.Must(leader.Kill())
	killed := time.Now()
	for _, c := range contests {
		c.requireKept(killed)
		c.handOn()
	}
}
