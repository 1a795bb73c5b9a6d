package discovery

import (
	"fmt"
	"testing"

	"github.com/coord/coord/recipes/discovery"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/fleet"
	"github.com/coord/coord/rig/testserver"
)

func TestNoCallIsLostInARollingDeploy(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s scene) {
		registry := s.registry()
		servers := []*fleet.Server{fleet.Serve(s.Fixture, registry, "old-1"), fleet.Serve(s.Fixture, registry, "old-2")}
		stop := fleet.Call(s.Fixture, s.registry())
		for i := range 6 {
			next := fleet.Serve(s.Fixture, registry, fmt.Sprint("new-", i))
			next.AwaitCalls()
			servers[0].Drain()
			servers = append(servers[1:], next)
		}
		servers[0].AwaitCalls()
		s.Logf("%d calls", stop())
	})
}

// The service has no instance for a moment in each takeover.
func TestNoCallIsLostWhenTheOnlyInstanceIsTakenOver(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s scene) {
		server := fleet.Serve(s.Fixture, s.registry(), "only")
		stop := fleet.Call(s.Fixture, s.registry())
		server.AwaitCalls()
		for range 4 {
			next := fleet.Serve(s.Fixture, s.registry(), "only")
			fixture.Receive(s.Fixture, server.Done(), "the old server to be displaced")
			s.WantErr(server.Err(), discovery.ErrDisplaced)
			next.AwaitCalls()
			server.Drain()
			server = next
		}
		server.AwaitCalls()
		s.Logf("%d calls", stop())
	})
}
