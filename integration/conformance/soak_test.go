package conformance

import (
	"testing"
	"time"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

// These tests repeat the suite on further set-ups, one at a time.

func TestSoakOnClusters(t *testing.T) {
	fixture.OnlyInSoak(t)
	options := testserver.Options{Cluster: true, RaiseLimits: true, Tick: time.Second}
	for _, kind := range append(testserver.Kinds(), testserver.Etcd34) {
		t.Run(kind.String(), func(t *testing.T) { conformance.Run(t, harness.Server(testserver.New(t, kind, options))) })
	}
	t.Run("kubernetes", func(t *testing.T) {
		conformance.Run(t, harness.Busy(testserver.New(t, testserver.Kubernetes, options)))
	})
}

func TestSoakOnPostgresWithTLS(t *testing.T) {
	fixture.OnlyInSoak(t)
	for _, kind := range []testserver.Kind{testserver.Postgres, testserver.PgBouncer} {
		t.Run(kind.String(), func(t *testing.T) {
			conformance.Run(t, harness.Busy(strictPostgres(t, kind, testserver.Options{Secure: true})))
		})
	}
}

func TestSoakBehindEtcdsProxy(t *testing.T) {
	fixture.OnlyInSoak(t)
	server := testserver.New(t, testserver.Etcd, testserver.Options{})
	h := harness.Busy(server)
	h.Addrs = []string{testserver.NewEtcdProxy(t, testserver.Etcd, server.Addrs()...)}
	conformance.Run(t, h)
}

func TestSoakThroughConsulsAgent(t *testing.T) {
	fixture.OnlyInSoak(t)
	server := testserver.New(t, testserver.Consul, roomy)
	agent, err := server.StartAgent()
	fixture.Must(t, err)
	h := harness.Busy(server)
	h.Addrs = []string{agent.Addr()}
	conformance.Run(t, h)
}
