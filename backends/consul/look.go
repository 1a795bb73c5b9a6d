package consul

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord/driver"
)

// A foreign holder can arrive while we wait. So before any answer that may bring a waiter's
// turn, the lease looks at the foreign keys again.

// lookLasts is how long a look stays good. It spares most of a busy line's hand-offs the read.
const lookLasts = 100 * time.Millisecond

// looks has the times at which keys were last seen to have no foreign holder.
type looks struct {
	mu     sync.Mutex
	byKey  map[string]time.Time
	pruned time.Time
}

func (ls *looks) took(keys []string, at time.Time) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.byKey == nil {
		ls.byKey = map[string]time.Time{}
	}
	if at.Sub(ls.pruned) > lookLasts {
		maps.DeleteFunc(ls.byKey, func(_ string, old time.Time) bool { return at.Sub(old) > lookLasts })
		ls.pruned = at
	}
	for _, key := range keys {
		ls.byKey[key] = at
	}
}

func (ls *looks) stale(keys []string) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return slices.ContainsFunc(keys, func(key string) bool { return time.Since(ls.byKey[key]) > lookLasts })
}

// lookBeforeTurn returns errForeign if a waiter of some kind must not get its turn. After any
// other error the waiter keeps its place, and the line is listed again.
func (l *lease) lookBeforeTurn(ctx context.Context, path string, kind driver.Kind) error {
	keys := l.foreignKeys(path, kind)
	if !l.looks.stale(keys) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	return l.refuseForeign(ctx, keys)
}

// lookAfterListing is lookBeforeTurn for the lease's first entry in a line, unless that must still wait.
func (l *lease) lookAfterListing(ctx context.Context, path string, line []driver.Entry) error {
	own := slices.IndexFunc(line, func(e driver.Entry) bool { return l.owns(e.Name) })
	if own < 0 || own > 0 && line[own].Kind != driver.Read && line[own].Kind != driver.Permit {
		return nil
	}
	return l.lookBeforeTurn(ctx, path, line[own].Kind)
}
