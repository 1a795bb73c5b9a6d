package locks

import (
	"testing"
	"time"

	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/history"
	"github.com/coord/coord/rig/testserver"
)

func TestRandomHistory(t *testing.T) {
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		runHistory(t, nil, 8)
	})
	kinds := append(testserver.Kinds(), testserver.Postgres)
	fixture.OnEach(t, kinds, func(t *testing.T, kind testserver.Kind) { runHistory(t, testserver.Shared(t, kind), 0) })
}

func runHistory(t *testing.T, server *testserver.Server, callers int) {
	rig, err := history.Open(t.Context(), server, 2)
	fixture.Must(t, err)
	defer rig.Close()
	// Eighteen faults are one of each in a single server's deck.
	figures, err := rig.Run(t.Context(), history.Plan{Seed: history.Seed(t), Acquisitions: 200, Faults: 18, Hold: 30 * time.Millisecond, Callers: callers})
	t.Log(figures)
	fixture.Must(t, err)
	if figures.Lost == 0 {
		t.Error("the faults have cost no hold")
	}
}
