package fanout

import (
	"cmp"
	"maps"
	"sync"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// A Backlog carries a watch's changes to a feed. It keeps only the last change of each key, so it
// never blocks the watch, and stays small however seldom it is taken. The zero value is empty.
type Backlog[Change any] struct {
	mu    sync.Mutex
	byKey map[string]Change
	err   error
	more  wait.Changes
}

// Add takes in changes that no Take may separate. With none, it only wakes the feed.
func (b *Backlog[Change]) Add(changes map[string]Change) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byKey == nil {
		b.byKey = map[string]Change{}
	}
	maps.Copy(b.byKey, changes)
	b.more.Announce()
}

// End says why the watch may miss changes from now on. Every later Take fails with the first such reason.
func (b *Backlog[Change]) End(reason error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.err = cmp.Or(b.err, reason)
	b.more.Announce()
}

// Take returns the changes since the last call, and a signal for the next Add or End.
func (b *Backlog[Change]) Take() (changes map[string]Change, more driver.Signal, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return nil, nil, b.err
	}
	changes, b.byKey = b.byKey, nil
	return changes, b.more.Next(), nil
}
