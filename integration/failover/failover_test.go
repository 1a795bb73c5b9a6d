package failover

import (
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
)

// roaming is the timeout of a session that must find another member in time.
// Silence takes a third of it to notice, so a longer one makes the cases slow.
const roaming = 9 * time.Second

// A traveller is a session that holds one lock and waits for another.
type traveller struct{ holding, waiting *contest }

func (s *scene) traveller(session, other coord.Session) traveller {
	return traveller{s.contest(session, other), s.contest(other, session)}
}

// requireArrived checks that its renewals, its calls and its watch have all moved.
func (t traveller) requireArrived(struck time.Time) {
	t.holding.Helper()
	t.holding.requireKept(struck)
	t.holding.handOn()
	t.waiting.handOn()
}

// addressesFail breaks, for good, the address that each of several sessions uses.
func addressesFail(s *scene) {
	other := s.open(lasting, s.Server.Addrs()...)
	var travellers []traveller
	for i, fault := range []func(*faultproxy.Proxy){
		(*faultproxy.Proxy).Refuse,
		func(p *faultproxy.Proxy) { p.Drop(faultproxy.Both) },
		func(p *faultproxy.Proxy) { p.Drop(faultproxy.Replies) },
	} {
		session, proxy := s.openStartingAt(roaming, s.Server.Members()[i])
		travellers = append(travellers, s.traveller(session, other))
		fault(proxy)
	}
	struck := time.Now()
	opensPastBadAddresses(s)
	for _, t := range travellers {
		t.requireArrived(struck)
	}
}

// opensPastBadAddresses gives Open a silent address, a dead one and a good one.
func opensPastBadAddresses(s *scene) {
	proxies, addrs := s.proxies()
	proxies[s.Server.Members()[0]].Drop(faultproxy.Both)
	proxies[s.Server.Members()[1]].Refuse()
	_, err := s.open(brief, addrs...).Mutex("/opened").Lock(s.Ctx)
	s.Must(err)
}

// sessionLeavesACutOffMember has an address that answers, but has no quorum behind it.
func sessionLeavesACutOffMember(s *scene) {
	member := s.follower()
	session, _ := s.openStartingAt(roaming, member)
	t := s.traveller(session, s.open(lasting, s.without(member)...))
	s.isolate(member)
	t.requireArrived(time.Now())
}
