package subtree

import (
	"errors"
	"fmt"
	"slices"
)

// ErrServed reports an item that an import would bring back. A consumer that waits for one
// leaves no trace on a server, so this does not depend on whether any is running.
var ErrServed = errors.New("the queue has served this item, or has another under its name")

// A backlog compares a queue's items in a file with those on the server, in order of name.
// Consumers take items in that order, and an import that was interrupted has made them in
// that order. So an item was served if a later one exists. If none does, only the parent's
// sequence can tell.
type backlog struct {
	firstMissing string
	// served is an item that the queue is known to have had, and no longer has as the file does.
	served string
}

func (b *backlog) addItem(path string, exists, same bool) {
	switch {
	case !exists && b.firstMissing == "":
		b.firstMissing = path
	case !exists || b.served != "":
	case b.firstMissing != "":
		b.served = b.firstMissing
	case !same: // Part of its batch has been served, or a newer item has its name.
		b.served = path
	}
}

// refuseServed names an item of the first queue that the import would take back in time.
func (p *plan) refuseServed() error {
	for _, f := range slices.Concat(p.levels()...) {
		if f.served != "" {
			return fmt.Errorf("%q: %w", f.served, ErrServed)
		}
	}
	return nil
}
