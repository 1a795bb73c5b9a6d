package discovery

import (
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/discovery"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/fleet"
	"github.com/coord/coord/rig/testserver"
)

// The server is down until every lease is lost. Then one instance is back at once, while the
// server still has its old node, and one only after the server has dropped it.
func TestNoCallIsLostThroughAnOutage(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		const patience = 3 * time.Minute
		f := fixture.New(t, testserver.New(t, kind, testserver.Options{}), patience)
		var sessions []coord.Session
		registryAt := func(addr string) *discovery.Registry {
			session := f.OpenAt([]string{addr}, coord.WithSessionTimeout(4*time.Second))
			sessions = append(sessions, session)
			registry, err := discovery.New(session, "/services", discovery.WithGrace(patience))
			f.Must(err)
			return registry
		}
		proxy, client := fixture.Proxy(t, f.Server.Addr()), registryAt(f.Server.Addr())
		quick, slow := fleet.Serve(f, registryAt(f.Server.Addr()), "quick"), fleet.Serve(f, registryAt(proxy.Addr()), "slow")
		stop := fleet.Call(f, client)
		awaitCalls := func() {
			t.Helper()
			quick.AwaitCalls()
			slow.AwaitCalls()
		}
		awaitCalls()

		f.Must(f.Server.KillAll())
		proxy.Refuse()
		for _, session := range sessions {
			fixture.AwaitEqual(f, "a session's state", coord.Lost, session.State)
		}
		time.Sleep(sessions[0].Timeout() / 2) // A session gives up a little before its timeout.
		awaitCalls()

		f.Must(f.Server.StartAll())
		witness, err := discovery.New(f.Open(), "/services")
		f.Must(err)
		listed := func() (ids string) {
			instances, err := witness.Instances(f.Ctx, fleet.Service)
			f.Must(err)
			for _, in := range instances {
				ids += in.ID + ";"
			}
			return ids
		}
		fixture.AwaitEqual(f, "the instances", "quick;", listed)
		fleet.Serve(f, witness, "newcomer").AwaitCalls() // So the client has heard that the slow one is gone.
		awaitCalls()

		proxy.Heal()
		fixture.AwaitEqual(f, "the instances", "newcomer;quick;slow;", listed)
		awaitCalls()
		f.Must(quick.Err())
		f.Must(slow.Err())
		t.Logf("%d calls", stop())
	})
}
