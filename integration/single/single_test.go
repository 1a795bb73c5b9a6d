package single

import (
	"os"
	"testing"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/internal/rig/fixture"
	"github.com/coord/coord/internal/rig/harness"
	"github.com/coord/coord/internal/rig/testserver"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

// The two tests stop their servers. They can share them because neither is
// parallel, and each has one subtest for a server.

func TestConformance(t *testing.T) {
	fixture.OnEach(t, append(testserver.Kinds(), testserver.Etcd34), func(t *testing.T, kind testserver.Kind) {
		conformance.Run(t, harness.Busy(testserver.Shared(t, kind)))
	})
	t.Run("postgres", func(t *testing.T) { // The whole suite is in integration/deployed/postgres.
		t.Parallel()
		conformance.Run(t, harness.Busy(testserver.Shared(t, testserver.Postgres)), conformance.Contract)
	})
	t.Run("native_locks", func(t *testing.T) {
		t.Parallel()
		server := testserver.New(t, testserver.Consul, testserver.Options{RaiseLimits: true})
		conformance.Run(t, harness.Busy(server, "native_locks=true"), conformance.Locks, conformance.Elections, conformance.Surveys, conformance.Evictions)
	})
}
