package zookeeper

import (
	"context"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// ChecksLease implements driver.LeaseChecker. ZooKeeper applies no write of an expired session, and
// serves a session's requests in order. But the client sends the requests of different goroutines
// in any order, so the lease must keep track of the writes that were given up.
func (*lease) ChecksLease() {}

// awaitWrite is c.wait for a write. If the caller gives up, the write is remembered until it ends.
func (l *lease) awaitWrite(ctx context.Context, c *call) error {
	err := c.wait(ctx)
	if !wait.Closed(c.done) {
		l.abandoned.Store(c, nil)
		l.calls.Go(func() {
			<-c.done
			l.abandoned.Delete(c)
		})
	}
	return err
}

// outwaitAbandoned comes before each read or write of a node. A write that the client sent after that
// call could undo the call's work, or take a successor's node for its own.
func (l *lease) outwaitAbandoned(ctx context.Context) error {
	for c := range l.abandoned.Range {
		if err := wait.For(ctx, c.(*call).done); err != nil {
			return driver.NotApplied(err)
		}
	}
	return nil
}
