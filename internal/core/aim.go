package core

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/coord/coord/driver"
)

// A version starts at zero again when a node is deleted and made again, so a write that is
// meant for one node also names that node's Created. If the driver cannot compare it, the node
// is read just before the write. That leaves one round trip in which it could be made again.

const (
	// NoVersion is a version that no node has.
	NoVersion = math.MaxInt64
	// Implied stands for a Created of zero, which a driver would take for any. A node has that
	// if it exists only because another client wrote a key below it.
	Implied = math.MaxUint64
)

// Aim returns the condition to give the lease's driver, for a write that is about to be sent.
func Aim(ctx context.Context, l driver.Lease, path string, cond driver.Condition) (driver.Condition, error) {
	tree, ok := driver.As[driver.Nodes](l)
	if !ok || !mustRead(l, cond.Created) {
		return cond, nil
	}
	node, err := tree.Get(ctx, path)
	if err != nil && !errors.Is(err, driver.ErrNoNode) {
		return cond, driver.NotApplied(err)
	}
	if err != nil || cmp.Or(node.Created, Implied) != cond.Created {
		cond.Version = NoVersion // The server still says which comes first of all that is wrong.
	}
	cond.Created = 0
	return cond, nil
}

// AimSteps is Aim for a transaction. Its reads go out together.
func AimSteps(ctx context.Context, l driver.Lease, steps []driver.Step) ([]driver.Step, error) {
	steps = slices.Clone(steps)
	errs := make([]error, len(steps))
	var reads sync.WaitGroup
	for i, step := range steps {
		if mustRead(l, step.Created) {
			reads.Go(func() {
				var cond driver.Condition
				cond, errs[i] = Aim(ctx, l, step.Path, driver.Condition{Version: step.Version, Created: step.Created})
				steps[i].Version, steps[i].Created = cond.Version, cond.Created
			})
		}
	}
	reads.Wait()
	return steps, cmp.Or(errs...)
}

func mustRead(l driver.Lease, created uint64) bool {
	if created == 0 {
		return false
	}
	checker, ok := driver.As[driver.CreationChecker](l)
	return !ok || !checker.ChecksCreated() || created == Implied
}
