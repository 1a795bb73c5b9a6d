package conformance

import (
	"testing"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// The two tests stop their servers. They can share them because neither is
// parallel, and each has one subtest for a server.

func TestConformance(t *testing.T) {
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		conformance.Run(t, harness.Busy(testserver.Shared(t, kind)))
	})
	// These have the whole suite in integration/cluster and in integration/deployed/postgres.
	fixture.OnEach(t, []testserver.Kind{testserver.Etcd34, testserver.Postgres}, func(t *testing.T, kind testserver.Kind) {
		conformance.Run(t, harness.Busy(testserver.Shared(t, kind)), conformance.Contract)
	})
	t.Run("native_locks", func(t *testing.T) {
		t.Parallel()
		server := testserver.New(t, testserver.Consul, testserver.Options{RaiseLimits: true})
		conformance.Run(t, harness.Busy(server, "native_locks=true"), conformance.Locks, conformance.Elections, conformance.Surveys, conformance.Evictions)
	})
}
