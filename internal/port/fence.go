package port

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// A Fence has the entries and nodes of the writing lease that a write depends on. If one of
// them has gone, the write fails with [driver.ErrNoEntry].
type Fence struct {
	Entries []driver.Guard
	Nodes   []NodeGuard
}

// A NodeGuard names one ephemeral node. A later node of the same path is another.
type NodeGuard struct {
	Path    string
	Created uint64
}

// isIn reports whether a step is about the guard's path.
func (g NodeGuard) isIn(s driver.Step) bool { return s.Path == g.Path && !s.Sequential }

// Empty reports whether the fence lets any write through.
func (f Fence) Empty() bool { return len(f.Entries)+len(f.Nodes) == 0 }

// transactUnderNodes puts a check of each guard's node in front of the steps. A transaction takes
// a node only once, so a step that changes a guard's node serves as that node's check.
func (a *adapter) transactUnderNodes(ctx context.Context, steps []driver.Step, fence Fence) ([]driver.StepResult, error) {
	if !a.Facts().FencesByNodes() {
		return nil, errNoNodeGuards
	}
	var checks []driver.Step
	checking := slices.Clone(steps)
	for _, g := range fence.Nodes {
		i := slices.IndexFunc(steps, g.isIn)
		switch {
		case i < 0:
			checks = append(checks, driver.Step{Action: driver.CheckNode, Path: g.Path, Version: driver.AnyVersion, Created: g.Created})
		case steps[i].Action == driver.CreateNode || cmp.Or(steps[i].Created, g.Created) != g.Created:
			// The step and the guard cannot both pass.
			checking[i] = driver.Step{Action: driver.CheckNode, Path: g.Path, Version: NoVersion}
		default:
			checking[i].Created = g.Created
		}
	}
	results, err := a.transact(ctx, slices.Concat(checks, checking), fence.Entries)
	if err == nil {
		return results[len(checks):], nil
	}
	at, ok := errors.AsType[*driver.StepError](err)
	if !ok || at.Index < 0 || at.Index >= len(checks)+len(steps) {
		return nil, err
	}
	if at.Index < len(checks) {
		if driverr.Is(at.Err, driver.ErrNoNode, driver.ErrBadVersion) {
			return nil, driver.ErrNoEntry
		}
		return nil, at.Err
	}
	failure := &driver.StepError{Index: at.Index - len(checks), Err: at.Err}
	if driverr.InDoubt(at.Err) {
		return nil, failure
	}
	return nil, a.blame(ctx, steps, fence, failure)
}

// blame returns a step's failure, unless a guard has gone whose node is in the steps. The server
// cannot say which of the two it was, and may have stopped before that guard's step.
func (a *adapter) blame(ctx context.Context, steps []driver.Step, fence Fence, failure *driver.StepError) error {
	for _, g := range fence.Nodes {
		i := slices.IndexFunc(steps, g.isIn)
		if i < 0 {
			continue
		}
		if there, err := a.hasCreated(ctx, g.Path, g.Created); !there {
			return cmp.Or(err, driver.ErrNoEntry)
		}
		if i == failure.Index && steps[i].Action == driver.CreateNode {
			failure.Err = driver.ErrExists
		}
	}
	return failure
}
