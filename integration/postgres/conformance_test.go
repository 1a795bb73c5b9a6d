package postgres

import (
	"testing"

	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

// TestConformance is not parallel, since some cases of the suite need a quiet machine.
func TestConformance(t *testing.T) {
	t.Run("postgres", func(t *testing.T) {
		conformance.Run(t, harness.Busy(strictPostgres(t, testserver.Postgres, testserver.Options{})))
	})
}

func TestSoakConformanceWithTLS(t *testing.T) {
	fixture.OnlyInSoak(t)
	for _, kind := range []testserver.Kind{testserver.Postgres, testserver.PgBouncer} {
		t.Run(kind.String(), func(t *testing.T) {
			conformance.Run(t, harness.Busy(strictPostgres(t, kind, testserver.Options{Secure: true})))
		})
	}
}

// strictPostgres starts a server with settings that the driver must override. The role
// has only what an administrator's SQL grants it.
func strictPostgres(t *testing.T, kind testserver.Kind, options testserver.Options) *testserver.Server {
	options.Args = hostile
	server := testserver.New(t, kind, options)
	for _, sql := range []string{"REVOKE CREATE ON DATABASE coord FROM coord", postgres.Schema(testserver.Account)} {
		fixture.Must(t, server.SQL(t.Context(), testserver.Account, sql))
	}
	return server
}

// hostile are settings that the driver must override.
var hostile = []string{
	"synchronous_commit=off", "wal_writer_delay=10s", "default_transaction_isolation=serializable",
	"client_min_messages=error", "bytea_output=escape", "search_path=''",
}
