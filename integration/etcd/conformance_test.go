package etcd

import (
	"testing"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

// TestConformance is not parallel, since some cases of the suite need a quiet machine.
func TestConformance(t *testing.T) {
	t.Run("etcd", func(t *testing.T) {
		t.Parallel()
		conformance.Run(t, harness.Busy(testserver.New(t, testserver.Etcd, testserver.Options{RaiseLimits: true})))
	})
	t.Run("etcd34", func(t *testing.T) { // The soak runs the whole suite on it.
		t.Parallel()
		conformance.Run(t, harness.Busy(testserver.New(t, testserver.Etcd34, testserver.Options{})), conformance.Contract)
	})
}

func TestSoakConformanceBehindAProxy(t *testing.T) {
	fixture.OnlyInSoak(t)
	server := testserver.New(t, testserver.Etcd, testserver.Options{})
	h := harness.Busy(server)
	h.Addrs = []string{testserver.NewEtcdProxy(t, testserver.Etcd, server.Addrs()...)}
	conformance.Run(t, h)
}
