package schedules

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/coord/coord/conformance/internal/stage"
)

// claimantStuck leaves each replica in turn to go on alone, whatever its rank. The others are
// stuck between two ticks, and keep their leases and their places in the roster.
func claimantStuck(e *stage.Env) {
	f := newFleet(e)
	clients, runs := make([]*stage.Client, 3), make([]atomic.Int32, 3)
	turns := make([]chan struct{}, len(clients))
	for i := range clients {
		clients[i], turns[i] = e.Open(fmt.Sprint("replica ", i)), make(chan struct{})
		clients[i].Tap.Intercept("Children", func(ctx context.Context) error {
			select {
			case <-turns[i]:
				return nil
			case <-ctx.Done():
				return stage.Hang(ctx)
			}
		})
		f.start(clients[i], 0, func(run) { runs[i].Add(1) })
	}
	e.Eventually("all to be in the roster", func() bool {
		replicas, err := e.Witness().Nodes().Children(e.Bounded(), path+"/replicas")
		return err == nil && len(replicas) == len(clients)
	})
	for i, c := range clients {
		close(turns[i])
		e.Eventually(c.Name+" to take over", func() bool { return runs[i].Load() >= 2 })
		c.Tap.Intercept("Children", stage.Hang)
	}
}
