package coord

import (
	"context"
	"errors"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
)

// A Txn is a list of steps, which [Nodes] Transact applies in order, all or none.
// The zero value is empty. Its methods copy their data, and leave any mistake for
// Transact to report.
//
// On every backend, a Txn has at most 12 steps with [MaxDataSize] bytes of data in
// all, and names no node twice. [IfHeld], on any step, fences all of them, with at
// most four holds.
type Txn struct {
	steps []driver.Step
	holds []core.Held
	err   error // the first mistake
}

// A TxnResult is what one step of a [Txn] gives back.
type TxnResult struct {
	// Path is the step's path, or the one that a sequential create made.
	Path string
	// Version is the new version after a set, and zero otherwise.
	Version int64
}

// A TxnError says which step kept a [Txn] from being applied. It matches that
// step's own error, such as ErrBadVersion.
type TxnError = driver.StepError

// Create adds a step that makes a node. Its parent must exist, or be made by an
// earlier step: [CreateParents] is refused.
func (t *Txn) Create(path string, data []byte, opts ...CreateOption) {
	step, parents, err := checkCreate(path, data, opts)
	switch {
	case parents:
		err = invalid("CreateParents cannot be part of a transaction")
	case errors.Is(err, ErrExists):
		err = errRootWritten
	}
	t.add(step, nil, err)
}

// Set adds a step that replaces a node's data.
func (t *Txn) Set(path string, data []byte, conds ...Condition) {
	t.addConditional(driver.SetNode, path, data, conds)
}

// Delete adds a step that removes a node, which must have no children by then.
func (t *Txn) Delete(path string, conds ...Condition) {
	t.addConditional(driver.DeleteNode, path, nil, conds)
}

// Check adds a step that changes nothing, and fails unless the node exists and
// meets the conditions.
func (t *Txn) Check(path string, conds ...Condition) {
	t.addConditional(driver.CheckNode, path, nil, conds)
}

func (t *Txn) addConditional(action driver.Action, path string, data []byte, conds []Condition) {
	path, c, err := checkWrite(path, data, conds)
	t.add(c.step(action, path, data), c.holds, err)
}

func (t *Txn) add(step driver.Step, holds []core.Held, err error) {
	if t.err != nil {
		return
	}
	size := len(step.Data)
	for i, earlier := range t.steps {
		size += len(earlier.Data)
		if err == nil && earlier.Path == step.Path && !earlier.Sequential && !step.Sequential {
			err = invalid("step %d names %q too, and a transaction takes a node once", i, step.Path)
		}
	}
	switch {
	case err != nil:
	case len(t.steps) == core.MaxTxnSteps:
		err = invalid("a transaction has at most %d steps", core.MaxTxnSteps)
	case size > MaxDataSize:
		err = invalid("the transaction's data comes to %d bytes, the limit is %d", size, MaxDataSize)
	}
	if err != nil {
		t.err = &TxnError{Index: len(t.steps), Err: err}
		return
	}
	// Clipped, so that a copy of the Txn can go its own way.
	t.steps, t.holds = append(slices.Clip(t.steps), step), append(slices.Clip(t.holds), holds...)
}

func (n nodes) Transact(ctx context.Context, txn Txn, conds ...Condition) ([]TxnResult, error) {
	c, err := conditionsOf(conds)
	holds := slices.Concat(txn.holds, c.holds)
	switch {
	case txn.err != nil:
		return nil, txn.err
	case err != nil:
		return nil, err
	case c.version != driver.AnyVersion:
		return nil, invalid("IfVersion and IfUnchanged belong on a step, not on a whole transaction")
	case len(txn.steps) == 0:
		return nil, invalid("the transaction has no steps")
	}
	done, err := n.s.WriteNodes(ctx, holds, port.Write{Steps: txn.steps, Transaction: true})
	if err != nil {
		path := txn.steps[0].Path
		if at, ok := errors.AsType[*TxnError](err); ok && 0 <= at.Index && at.Index < len(txn.steps) {
			path = txn.steps[at.Index].Path
		}
		return nil, failed("transaction at", path, err)
	}
	results := make([]TxnResult, len(done))
	for i, result := range done {
		results[i] = TxnResult(result)
	}
	return results, nil
}
