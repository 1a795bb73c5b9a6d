package postgres

import (
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestHostsOfTwoClustersAreRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Postgres))
	other := testserver.New(t, testserver.Postgres, testserver.Options{Cluster: true, Asynchronous: true})
	ours, primary, standby := s.Server.Addr(), other.Addrs()[0], other.Addrs()[1]
	url := func(hosts ...string) string { return s.Server.URLAt(hosts, s.Namespace) }
	s.wantRefusal(url(ours, primary), coord.ErrRefused, "different clusters", ours, primary)
	s.wantRefusal(url(standby, ours), coord.ErrRefused, "different clusters", ours, standby)

	// A host that is silent at first ends the holds when it answers.
	late := fixture.Proxy(t, primary)
	late.Drop(faultproxy.Both)
	hold := s.Lock(s.OpenURL(url(ours, late.Addr()), brief), "/job")
	late.Heal()
	fixture.Receive(s.Fixture, hold.Context().Done(), "the holder to be told")

	// A standby that is promoted while its primary goes on is as another cluster.
	s.Must(s.OpenURL(url(primary, standby)).Close())
	s.Must(other.Members()[1].PromoteBeside())
	s.wantRefusal(url(primary, standby), coord.ErrRefused, "each a primary", primary, standby)
}
