package cluster

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord/internal/history"
	"github.com/coord/coord/internal/testserver"
)

// heapSlack allows for what the runtime and the pools keep. At 50,000
// acquisitions, it is a leak of about 20 bytes each.
const heapSlack = 1 << 20

// TestSoak runs a long random history on each cluster. COORD_SOAK_ACQUISITIONS
// and COORD_SOAK_FAULTS set its length, and COORD_SEED repeats one.
func TestSoak(t *testing.T) {
	eachCluster(t, "COORD_SOAK", func(t *testing.T, cluster *testserver.Server) {
		plan := history.Plan{
			Seed:         history.Seed(t),
			Acquisitions: history.Setting(t, "COORD_SOAK_ACQUISITIONS", 50_000),
			Faults:       history.Setting(t, "COORD_SOAK_FAULTS", 200),
		}
		// Each is measured after a first use, which makes what is made only once.
		warmRig(t, cluster).Close()
		closed := settledFootprint()
		rig := warmRig(t, cluster)
		idle := settledFootprint()

		figures, err := rig.Run(t.Context(), plan)
		t.Logf("seed %d: %v", plan.Seed, figures)
		must(t, err)

		// Closing would hide what a session piles up while it lives.
		requireFootprint(t, "with the sessions open and idle", idle)
		rig.Close()
		requireFootprint(t, "with the sessions closed", closed)
	})
}

func warmRig(t *testing.T, cluster *testserver.Server) *history.Rig {
	const paths = 4
	rig, err := history.Open(t.Context(), cluster, paths)
	must(t, err)
	t.Cleanup(rig.Close)
	_, err = rig.Run(t.Context(), history.Plan{Acquisitions: 1000})
	must(t, err)
	return rig
}

// A footprint is what the process keeps alive.
type footprint struct {
	goroutines int
	heap       uint64
}

// goroutines returns their stacks, without those that carry the test's network:
// its connections come and go.
func goroutines() (stacks []string) {
	dump := make([]byte, 16<<20)
	for stack := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		if !strings.Contains(stack, "/internal/testserver.") && !strings.Contains(stack, "/faultproxy.") {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

func measure() footprint {
	count := len(goroutines())
	runtime.GC()
	runtime.GC() // The second one empties the pools.
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return footprint{count, memory.HeapAlloc}
}

// settledFootprint waits until the number of goroutines has stopped falling.
func settledFootprint() footprint {
	for last := measure(); ; {
		time.Sleep(time.Second)
		now := measure()
		if now.goroutines >= last.goroutines {
			return last
		}
		last = now
	}
}

func requireFootprint(t *testing.T, when string, before footprint) {
	t.Helper()
	grown := func(f footprint) bool { return f.goroutines > before.goroutines || f.heap > before.heap+heapSlack }
	after := settledFootprint()
	for began := time.Now(); grown(after) && time.Since(began) < time.Minute; {
		after = settledFootprint()
	}
	t.Logf("%s: %d goroutines and %d KiB of heap before, %d and %d KiB after", when, before.goroutines, before.heap>>10, after.goroutines, after.heap>>10)
	if grown(after) {
		t.Errorf("the process has grown. Its goroutines:\n%s", strings.Join(goroutines(), "\n\n"))
	}
}
