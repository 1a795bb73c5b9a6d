package conformance_test

import (
	"sync"
	"testing"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/harness"
)

// TestMemory has two runs side by side, since its cases do little but wait. It is not parallel: its bursts
// would hold up the tests that give a broken driver's late request only a short time to land.
func TestMemory(t *testing.T) {
	var runs sync.WaitGroup
	for _, sections := range conformance.Halves() {
		runs.Go(func() { conformance.Run(t, harness.Memory(), sections...) })
	}
	runs.Wait()
}
