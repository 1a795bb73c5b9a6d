package subtree

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/port"
)

// maxReadings is how often Snapshot reads a subtree before it gives up.
const maxReadings = 10

// ErrChanging reports a subtree that changed during every reading.
var ErrChanging = errors.New("the subtree keeps changing")

// Snapshot is [List], with the persistent nodes all as they were at one moment. A plain
// listing can miss a value that is on its way from one node to another, or show it twice.
func Snapshot(ctx context.Context, s coord.Session, top string) (Listing, error) {
	atOnce, err := driverHas(ctx, s, port.HasSnapshotFeeder)
	if err != nil {
		return nil, err
	}
	last, err := List(ctx, s, top)
	if err != nil || atOnce {
		return last, err
	}
	var changed []string
	for range maxReadings - 1 {
		next, err := List(ctx, s, top)
		if err != nil {
			return nil, err
		}
		before := changed
		changed = differences(last, next)
		// If one node alone is busy, as a counter is, the others stood still all through
		// the middle reading of three. That reading is of the moment when it got to the busy node.
		if len(changed) == 0 || len(changed) == 1 && slices.Equal(changed, before) {
			return last, nil
		}
		last = next
	}
	return nil, fmt.Errorf("%w: no two of %d readings agreed, and the last differed at %q", ErrChanging, maxReadings, changed[0])
}

// differences returns the sorted paths of the persistent nodes on which two readings disagree.
func differences(a, b Listing) (paths []string) {
	for _, pair := range [][2]Listing{{a, b}, {b, a}} {
		for path, node := range pair[0] {
			other, exists := pair[1][path]
			same := exists && other.Created == node.Created && other.Version == node.Version && bytes.Equal(other.Data, node.Data)
			if !same && !node.Ephemeral {
				paths = append(paths, path)
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
