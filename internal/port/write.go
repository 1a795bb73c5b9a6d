package port

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// A Write changes nodes. All its steps are applied, or none.
type Write struct {
	Steps []driver.Step
	Fence Fence
	// Transaction is false for a single create, set or delete, whose error names no step.
	Transaction bool
	// Owned says that a single set or delete is of the lease's own ephemeral node, as in a [driver.Condition].
	// The Fence of such a write has no Nodes.
	Owned bool
}

const (
	// NoVersion is a version that no node has.
	NoVersion = math.MaxInt64
	// Implied stands for a Created of zero, which a driver would take for any. A node has that
	// if it exists only because another client wrote a key below it.
	Implied = math.MaxUint64
)

// abilityFor has the ability that a driver needs for each action, besides having nodes. No other
// action is sent, because a driver's Transact could pass over it and report success.
var abilityFor = map[driver.Action]Abilities{driver.CreateNode: 0, driver.SetNode: 0, driver.DeleteNode: 0, driver.CheckNode: 0}

// Needs returns the abilities that a driver must have to apply the steps.
func (w Write) Needs() Abilities {
	needs := HasNodes
	for _, step := range w.Steps {
		needs |= abilityFor[step.Action]
	}
	return needs
}

func (a *adapter) lacksAction(step driver.Step) bool {
	needed, known := abilityFor[step.Action]
	return !known || !a.facts.Has(needed)
}

func (a *adapter) Write(ctx context.Context, w Write) (results []driver.StepResult, err error) {
	if slices.ContainsFunc(w.Steps, a.lacksAction) {
		return nil, errNoAction
	}
	step := w.Steps[0]
	switch {
	case len(w.Fence.Nodes) > 0:
		results, err = a.transactUnderNodes(ctx, w.Steps, w.Fence)
	case w.Transaction, step.Action == driver.CreateNode && !w.Fence.Empty(): // A driver's Create takes no guards.
		results, err = a.transact(ctx, w.Steps, w.Fence.Entries)
	default:
		return a.writeOne(ctx, w)
	}
	if !w.Transaction {
		err = driverr.WithoutStep(err)
	}
	return results, err
}

func (a *adapter) writeOne(ctx context.Context, w Write) ([]driver.StepResult, error) {
	steps, err := a.aim(ctx, w.Steps)
	if err != nil {
		return nil, err
	}
	step := steps[0]
	result := driver.StepResult{Path: step.Path}
	cond := driver.Condition{Version: step.Version, Created: step.Created, Guards: w.Fence.Entries, Owned: w.Owned}
	switch step.Action {
	case driver.CreateNode:
		result.Path, err = a.Create(ctx, step.Path, driver.CreateRequest{Data: step.Data, Ephemeral: step.Ephemeral, Sequential: step.Sequential})
	case driver.SetNode:
		result.Version, err = a.Set(ctx, step.Path, step.Data, cond)
	case driver.DeleteNode:
		err = a.Delete(ctx, step.Path, cond)
	default:
		err = errNoTransactor
	}
	if err != nil {
		return nil, err
	}
	return []driver.StepResult{result}, nil
}

func (a *adapter) transact(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
	steps, err := a.aim(ctx, steps)
	if err != nil {
		return nil, err
	}
	results, err := a.transactor.Transact(ctx, steps, guards)
	if err == nil && len(results) != len(steps) {
		return nil, fmt.Errorf("the driver gave %d results for %d steps", len(results), len(steps))
	}
	return results, err
}

// aim returns the steps to give the driver, for a write that is about to be sent.
//
// A version starts at zero again when a node is deleted and made again, so a step that is meant
// for one node also names that node's Created. If the driver cannot compare Created, aim reads
// the node. That misses a node which is made again between the read and the write.
func (a *adapter) aim(ctx context.Context, steps []driver.Step) ([]driver.Step, error) {
	mustRead := func(s driver.Step) bool { return s.Created == Implied || s.Created != 0 && !a.checker.ChecksCreated() }
	if !slices.ContainsFunc(steps, mustRead) {
		return steps, nil
	}
	steps = slices.Clone(steps)
	errs := make([]error, len(steps))
	var reads sync.WaitGroup
	for i, step := range steps {
		if !mustRead(step) {
			continue
		}
		reads.Go(func() {
			var same bool
			if same, errs[i] = a.hasCreated(ctx, step.Path, step.Created); !same {
				steps[i].Version = NoVersion // The write is still sent, so that the server picks the error as it does for any write.
			}
			steps[i].Created = 0
		})
	}
	reads.Wait()
	return steps, cmp.Or(errs...)
}

// hasCreated reports whether the node at a path is the one with that Created.
func (a *adapter) hasCreated(ctx context.Context, path string, created uint64) (bool, error) {
	node, err := a.Get(ctx, path)
	if errors.Is(err, driver.ErrNoNode) {
		return false, nil
	}
	return err == nil && cmp.Or(node.Created, Implied) == created, driver.NotApplied(err)
}
