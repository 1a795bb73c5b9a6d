package postgres

import (
	"os"
	"testing"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/internal/rig/harness"
	"github.com/coord/coord/internal/rig/testserver"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

func TestDirect(t *testing.T) {
	conformance.Run(t, harness.Busy(testserver.New(t, testserver.Postgres, testserver.Options{})))
}

func TestConformanceThroughPgBouncer(t *testing.T) {
	conformance.Run(t, harness.Busy(testserver.New(t, testserver.PgBouncer, testserver.Options{})))
}
