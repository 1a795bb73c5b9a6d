package failover

import (
	"context"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestControlPlane(t *testing.T) {
	eachCluster(t, []testserver.Kind{testserver.Kubernetes}, func(t *testing.T, cluster *testserver.Server) {
		run := runner(t, cluster)
		run("ManyPaths", func(s *scene) { manyPathsLeaveNoObjects(s, 2) })
		run("APIServerKilled", func(s *scene) { apiServerFails(s, (*testserver.Member).Kill, (*testserver.Member).Start) })
		run("APIServerFrozen", func(s *scene) { apiServerFails(s, (*testserver.Member).Freeze, (*testserver.Member).Thaw) })
		run("EtcdLeaderKilled", etcdLeaderIsKilled)
	})
}

func TestSoakManyPaths(t *testing.T) {
	fixture.OnlyInSoak(t)
	eachCluster(t, []testserver.Kind{testserver.Kubernetes}, func(t *testing.T, cluster *testserver.Server) {
		manyPathsLeaveNoObjects(newScene(t, cluster), 10)
	})
}

// manyPathsLeaveNoObjects counts as it goes, with the session open, since closing that could hide a pile.
func manyPathsLeaveNoObjects(s *scene, batches int) {
	const paths = 1000
	session := s.open(lasting, s.Server.Addrs()...)
	for batch := range batches {
		f := fixture.New(s.TB, s.Server, patience)
		var locks errgroup.Group
		locks.SetLimit(16)
		for i := range paths {
			locks.Go(func() error {
				return session.Mutex(fmt.Sprint("/order/", batch, "/", i)).Do(f.Ctx, func(context.Context, coord.Hold) error { return nil })
			})
		}
		f.Must(locks.Wait())
		fixture.AwaitEqual(f, "the number of objects, with the session's and the one that names the cluster", 2, func() int {
			names, err := s.Server.LeaseNames(f.Ctx, testserver.Account)
			f.Must(err)
			return len(names)
		})
	}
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
