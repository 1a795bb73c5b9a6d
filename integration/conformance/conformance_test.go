package conformance

import (
	"testing"

	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { fixture.Main(m) }

var roomy = testserver.Options{RaiseLimits: true}

// TestConformance runs every case on every backend. The suite stops its server, so
// each run has a server of its own.
func TestConformance(t *testing.T) {
	t.Parallel()
	kinds := append(testserver.Kinds(), testserver.Postgres, testserver.Kubernetes)
	fixture.OnEach(t, kinds, func(t *testing.T, kind testserver.Kind) {
		if kind == testserver.Postgres {
			conformance.Run(t, harness.Busy(strictPostgres(t, kind, testserver.Options{})))
		} else {
			conformance.Run(t, harness.Busy(testserver.New(t, kind, roomy)))
		}
	})
}

func TestConformanceWithNativeLocks(t *testing.T) {
	t.Parallel()
	t.Run("consul", func(t *testing.T) {
		t.Parallel()
		h := harness.Busy(testserver.New(t, testserver.Consul, roomy), "native_locks=true")
		conformance.Run(t, h, conformance.Locks, conformance.Elections, conformance.Surveys, conformance.Evictions)
	})
	t.Run("kubernetes", func(t *testing.T) {
		t.Parallel()
		h := withFlatPaths(testserver.New(t, testserver.Kubernetes, roomy))
		conformance.Run(t, h, conformance.Locks, conformance.Elections)
	})
}

// TestContract runs the driver's contract on set-ups that have the whole suite only in the soak.
func TestContract(t *testing.T) {
	t.Parallel()
	kinds := []testserver.Kind{testserver.Etcd34, testserver.PgBouncer}
	fixture.OnEach(t, kinds, func(t *testing.T, kind testserver.Kind) {
		conformance.Run(t, harness.Busy(testserver.New(t, kind, roomy)), conformance.Contract)
	})
}

// strictPostgres starts a server with settings that the driver must override. The role
// has only what an administrator's SQL grants it.
func strictPostgres(t *testing.T, kind testserver.Kind, options testserver.Options) *testserver.Server {
	options.Args = testserver.HostilePostgres()
	server := testserver.New(t, kind, options)
	for _, sql := range []string{"REVOKE CREATE ON DATABASE coord FROM coord", postgres.Schema(testserver.Account)} {
		fixture.Must(t, server.SQL(t.Context(), testserver.Account, sql))
	}
	return server
}
