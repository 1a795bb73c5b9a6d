package consul

import (
	"testing"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

// TestConformance is not parallel, since some cases of the suite need a quiet machine.
func TestConformance(t *testing.T) {
	t.Run("consul", func(t *testing.T) {
		conformance.Run(t, harness.Busy(testserver.New(t, testserver.Consul, testserver.Options{RaiseLimits: true})))
	})
	t.Run("native_locks", func(t *testing.T) {
		h := harness.Busy(testserver.New(t, testserver.Consul, testserver.Options{RaiseLimits: true}), "native_locks=true")
		conformance.Run(t, h, conformance.Locks, conformance.Elections, conformance.Surveys, conformance.Evictions)
	})
}

func TestSoakConformanceThroughAnAgent(t *testing.T) {
	fixture.OnlyInSoak(t)
	server := testserver.New(t, testserver.Consul, testserver.Options{RaiseLimits: true})
	agent, err := server.StartAgent()
	fixture.Must(t, err)
	h := harness.Busy(server)
	h.Addrs = []string{agent.Addr()}
	conformance.Run(t, h)
}
