package zookeeper

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// readsAtOnce is how many nodes one call asks for without waiting. Each takes two goroutines.
const readsAtOnce = 40

// readEach calls read with each index below n. The first error ends the other reads.
func readEach(ctx context.Context, n int, read func(ctx context.Context, i int) error) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readsAtOnce)
	for i := range n {
		reads.Go(func() error { return read(ctx, i) })
	}
	return reads.Wait()
}
