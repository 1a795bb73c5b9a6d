package apiserver

import (
	"testing"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	conformance.Run(t, harness.Busy(testserver.Shared(t, testserver.Kubernetes)), conformance.Contract, conformance.Evictions, conformance.Moves)
}
