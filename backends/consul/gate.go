package consul

import (
	"context"
	"sync"
	"time"

	"github.com/coord/coord/internal/wait"
)

// probePause is the least time between two of a session's requests for work, while its
// connections to an agent fail.
const probePause = 50 * time.Millisecond

// A gate keeps a session's holds and waiters from each dialling an agent that is down.
// It shuts when a connection fails, and opens when any request is answered. Meanwhile it lets
// one request through after each pause, and the others share that request's failure.
type gate struct {
	mu        sync.Mutex
	failure   error     // nil while the gate is open
	failedTry time.Time // when the request with that failure was sent
	nextTry   time.Time
	changes   wait.Changes
}

// pass returns nil once a request may be sent. It returns no failure from before arrived,
// since the agent may have come back since.
func (g *gate) pass(ctx context.Context, arrived time.Time) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.failure != nil {
		pause := time.Until(g.nextTry)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case g.failedTry.After(arrived):
			return g.failure
		case pause <= 0:
			g.nextTry = time.Now().Add(probePause)
			return nil
		}
		changed := g.changes.Next()
		g.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(pause):
		case <-ctx.Done():
		}
		g.mu.Lock()
	}
	return nil
}

// note takes in the failure of a request's connection, or nil if the request was answered.
func (g *gate) note(sent time.Time, failure error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.failure, g.failedTry = failure, sent
	g.changes.Announce()
}
