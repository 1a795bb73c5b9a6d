package gateways

import (
	"os"
	"testing"
	"time"

	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

const patience = 2 * time.Minute

// begin makes a test parallel, and returns its fixture on a shared server.
func begin(t *testing.T, kind testserver.Kind) *fixture.Fixture {
	t.Parallel()
	return fixture.New(t, testserver.Shared(t, kind), patience)
}
