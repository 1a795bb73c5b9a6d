package kubernetes

import (
	"os"
	"testing"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/internal/rig/harness"
	"github.com/coord/coord/internal/rig/testserver"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

// TestConformance stops the shared server, and so is not parallel.
func TestConformance(t *testing.T) {
	conformance.Run(t, harness.Busy(testserver.Shared(t, testserver.Kubernetes)))
}
