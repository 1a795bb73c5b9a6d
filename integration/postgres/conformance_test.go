package postgres

import (
	"testing"

	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

// hostile are settings that the driver must override.
var hostile = []string{
	"synchronous_commit=off", "wal_writer_delay=10s", "default_transaction_isolation=serializable",
	"client_min_messages=error", "bytea_output=escape", "search_path=''",
}

// The role has only what an administrator's SQL grants it.
func TestConformance(t *testing.T) {
	for _, kind := range []testserver.Kind{testserver.Postgres, testserver.PgBouncer} {
		t.Run(kind.String(), func(t *testing.T) {
			server := testserver.New(t, kind, testserver.Options{Secure: true, Args: hostile})
			for _, sql := range []string{"REVOKE CREATE ON DATABASE coord FROM coord", postgres.Schema(testserver.Account)} {
				fixture.Must(t, server.SQL(t.Context(), testserver.Account, sql))
			}
			conformance.Run(t, harness.Busy(server))
		})
	}
}
