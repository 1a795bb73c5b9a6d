package failover

import (
	"runtime"
	"slices"
	"testing"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/history"
	"github.com/coord/coord/rig/testserver"
)

// TestSoak runs a long random history on each cluster. COORD_SOAK_ACQUISITIONS
// and COORD_SOAK_FAULTS set its length, and COORD_SEED repeats one.
func TestSoak(t *testing.T) { soak(t, history.Plan{Acquisitions: 50_000, Faults: 200}) }

// TestSoakOrders is TestSoak with a lock for each order as well.
func TestSoakOrders(t *testing.T) {
	soak(t, history.Plan{Acquisitions: 5000, Faults: 100, Callers: 24})
}

func soak(t *testing.T, usual history.Plan) {
	fixture.OnlyInSoak(t)
	runtime.MemProfileRate = profileRate
	kinds := slices.Concat(services, []testserver.Kind{testserver.Postgres, testserver.Kubernetes})
	eachCluster(t, kinds, func(t *testing.T, cluster *testserver.Server) {
		plan := history.Plan{
			Seed:         history.Seed(t),
			Acquisitions: history.Setting(t, "COORD_SOAK_ACQUISITIONS", usual.Acquisitions),
			Faults:       history.Setting(t, "COORD_SOAK_FAULTS", usual.Faults),
			Callers:      usual.Callers,
		}
		if cluster.Kind() == testserver.Kubernetes {
			plan.Callers /= 8 // It makes no batches, and far fewer locks.
		}
		// Each is measured after a first use, which makes what is made only once.
		warmRig(t, cluster, plan.Callers).Close()
		closed := settledFootprint()
		rig := warmRig(t, cluster, plan.Callers)
		idle := settledFootprint()

		figures, err := rig.Run(t.Context(), plan)
		t.Logf("seed %d: %v", plan.Seed, figures)
		fixture.Must(t, err)

		// Closing would hide what a session piles up while it lives.
		requireFootprint(t, "with the sessions open and idle", idle)
		rig.Close()
		requireFootprint(t, "with the sessions closed", closed)
	})
}

func warmRig(t *testing.T, cluster *testserver.Server, callers int) *history.Rig {
	const paths = 4
	rig, err := history.Open(t.Context(), cluster, paths)
	fixture.Must(t, err)
	t.Cleanup(rig.Close)
	_, err = rig.Run(t.Context(), history.Plan{Acquisitions: 1000, Callers: callers})
	fixture.Must(t, err)
	return rig
}

// TestSoakConformance repeats the conformance suite on each cluster.
func TestSoakConformance(t *testing.T) {
	fixture.OnlyInSoak(t)
	eachCluster(t, services, func(t *testing.T, cluster *testserver.Server) { conformance.Run(t, harness.Server(cluster)) })
	eachCluster(t, []testserver.Kind{testserver.Kubernetes}, func(t *testing.T, cluster *testserver.Server) {
		conformance.Run(t, harness.Busy(cluster))
	})
}
