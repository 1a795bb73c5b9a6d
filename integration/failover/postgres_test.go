package failover

import (
	"testing"
	"time"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestStandbys(t *testing.T) {
	eachCluster(t, []testserver.Kind{testserver.Postgres}, func(t *testing.T, cluster *testserver.Server) {
		run := runner(t, cluster)
		run("Promoted", standbyIsPromoted)
		run("PrimaryFallsSilent", primaryFallsSilent)
		run("PrimaryCutOff", primaryIsCutOff)
	})
}

// failOver loses no commit. Sessions cannot know that, and would wait out the longest timeout.
func (s *scene) failOver() {
	s.Must(fixture.ErrOf(s.Server.Failover()))
	s.Must(s.Server.EndWait(s.Ctx))
}

// standbyIsPromoted has sessions that know every member, and one that knows only the
// primary. The second time round, the first primary is among the standbys.
func standbyIsPromoted(s *scene) {
	session, other := s.open(roaming, s.Server.Addrs()...), s.open(lasting, s.Server.Addrs()...)
	for range 2 {
		t := s.traveller(session, other)
		stranded := s.contest(s.open(brief, s.leader().Addr()), other)
		s.failOver()
		promoted := time.Now()
		s.Must(s.Server.StartAll())
		stranded.requireToldFirst()
		t.requireArrived(promoted)
	}
}

// primaryFallsSilent is a host that has vanished: nothing resets its connections.
func primaryFallsSilent(s *scene) {
	session, proxy := s.openStartingAt(roaming, s.leader())
	t := s.traveller(session, s.open(lasting, s.Server.Addrs()...))
	proxy.Drop(faultproxy.Both)
	s.failOver()
	t.requireArrived(time.Now())
}

// primaryIsCutOff leaves a holder talking to a primary whose commits no standby confirms.
// Its renewals must not count, since the next primary knows nothing of them.
func primaryIsCutOff(s *scene) {
	primary := s.leader()
	c := s.contest(s.open(brief, primary.Addr()), s.open(lasting, s.Server.Addrs()...))
	c.requireKept(time.Now())
	s.Must(primary.Isolate())
	s.Eventually("the holder to hear of its loss", func() bool { return c.hold.Err() != nil })
	s.failOver()
	c.requireToldFirst()
}
