package conformance_test

import (
	"sync"
	"testing"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/harness"
)

// TestMemory has two runs side by side, since its cases do little but wait.
func TestMemory(t *testing.T) {
	t.Parallel()
	var runs sync.WaitGroup
	for _, sections := range conformance.Halves() {
		runs.Go(func() { conformance.Run(t, harness.Memory(), sections...) })
	}
	runs.Wait()
}
