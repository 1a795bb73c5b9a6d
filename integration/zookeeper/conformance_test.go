package zookeeper

import (
	"testing"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

// TestConformance is not parallel, since some cases of the suite need a quiet machine.
func TestConformance(t *testing.T) {
	t.Run("zookeeper", func(t *testing.T) {
		conformance.Run(t, harness.Busy(testserver.New(t, testserver.ZooKeeper, testserver.Options{RaiseLimits: true})))
	})
}
