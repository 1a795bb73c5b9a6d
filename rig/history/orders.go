package history

import (
	"context"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
)

const (
	// burstEvery is how often a session's callers start together, which makes their calls share batches.
	burstEvery = 100 * time.Millisecond
	// recentOrders is how far back a caller looks for an order to compete for.
	recentOrders = 64
)

// lockOrders locks one order after another. Their paths are numbered on from those of the rig.
func (k *contender) lockOrders(ctx context.Context) {
	// The sessions take turns, so that some of a session's orders are still held when the next session starts.
	offset := burstEvery * time.Duration(k.client.index) / time.Duration(len(k.clients))
	for wait.Sleep(ctx, burstEvery-(k.now()+offset)%burstEvery) == nil {
		k.path = k.paths + k.chooseOrder()
		var keep time.Duration
		if k.oneIn(4) {
			keep = k.upTo(burstEvery)
		}
		k.take(ctx, k.chooseLock(), func(hold coord.Hold, _ *grant) { _ = wait.Sleep(hold.Context(), keep) })
	}
}

func (k *contender) chooseOrder() int {
	if k.oneIn(4) {
		return max(0, int(k.orders.Load())-k.dice.IntN(recentOrders))
	}
	return int(k.orders.Add(1))
}
