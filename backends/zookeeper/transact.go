package zookeeper

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/names"
)

// A transaction is one call of Transact. It may be sent several times, since it can
// find that the namespace is missing, or that a node to delete has a pin.
type transaction struct {
	*lease
	steps   []driver.Step
	guards  []driver.Guard
	pinned  []bool             // by step: its delete needs that of a pin first
	replies []zk.MultiResponse // by step, once it has been applied
}

func (l *lease) Transact(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
	for i, step := range steps {
		if _, name := names.Split(step.Path); name == pinName {
			return nil, &driver.StepError{Index: i, Err: errPinName}
		}
	}
	t := &transaction{lease: l, steps: steps, guards: guards, pinned: make([]bool, len(steps))}
	if err := t.applyAndKeep(ctx, 0); err != nil {
		return nil, err
	}
	results := make([]driver.StepResult, len(steps))
	for i, step := range steps {
		results[i].Path = step.Path
		switch reply := t.replies[i]; step.Action {
		case driver.CreateNode:
			results[i].Path = strings.TrimPrefix(reply.String, l.cfg.Namespace)
			if !step.Ephemeral && len(step.Data) == 0 {
				l.markPersistent(ctx, reply.String)
			}
		case driver.SetNode:
			results[i].Version = versionIn(reply.Stat)
		case driver.DeleteNode:
			l.budget.free(l.full(step.Path))
		case driver.CheckNode:
		}
	}
	return results, nil
}

// applyAndKeep applies the transaction inside a setAndKeep for each set, from a step on.
func (t *transaction) applyAndKeep(ctx context.Context, from int) error {
	for i := from; i < len(t.steps); i++ {
		if t.steps[i].Action != driver.SetNode {
			continue
		}
		var failedStep error
		_, err := t.setAndKeep(ctx, t.full(t.steps[i].Path), t.steps[i].Version <= 0, func() (*zk.Stat, error) {
			err := t.applyAndKeep(ctx, i+1)
			if at, ok := errors.AsType[*driver.StepError](err); ok && at.Index != i {
				failedStep, err = err, driver.ErrRefused // Its ErrNoNode says nothing of this node.
			}
			if err != nil {
				return nil, err
			}
			return t.replies[i].Stat, nil
		})
		if failedStep != nil {
			return failedStep
		}
		return err
	}
	return t.apply(ctx)
}

func (t *transaction) apply(ctx context.Context) error {
	for reapings := 0; reapings < maxReapings; {
		err := t.send(ctx)
		at, ok := errors.AsType[*driver.StepError](err)
		if !ok {
			return err
		}
		step := t.steps[at.Index]
		switch parent, _ := names.Split(step.Path); {
		case errors.Is(err, driver.ErrNotEmpty) && !t.pinned[at.Index]:
			t.pinned[at.Index] = true // Its only child may be a pin.
		case errors.Is(err, driver.ErrNoParent) && parent == "/" && t.cfg.Namespace != "":
			reapings++
			if err := t.createContainers(ctx, t.cfg.Namespace); err != nil && !errors.Is(err, driver.ErrNoNode) {
				return err
			}
		default:
			return err
		}
	}
	return errReaped(t.cfg.Namespace)
}

// send makes one request, within the budget for ephemeral nodes.
func (t *transaction) send(ctx context.Context) error {
	ops, opOf := t.operations()
	reserved, total, size := make([]int, len(t.steps)), 0, 0
	for i, step := range t.steps {
		if step.Action == driver.CreateNode {
			reserved[i] = costOfCreate(t.full(step.Path), flagsOf(step.Ephemeral, step.Sequential))
		}
		total, size = total+reserved[i], size+len(step.Path)+len(step.Data)
	}
	if total > 0 {
		if err := t.reserve(ctx, total); err != nil {
			return err
		}
	}
	replies, c := make([]zk.MultiResponse, len(t.steps)), newCall()
	t.launch(ctx, bulk(size), nil, func() error {
		all, err := t.multi(t.guards, ops)
		if err != nil {
			return t.blame(all, opOf, err)
		}
		for i := range replies {
			replies[i] = all[opOf[i]]
		}
		return nil
	}, func(err error) {
		for i, size := range reserved {
			if size > 0 {
				t.budget.settle(size, replies[i].String, err)
			}
		}
		c.finish(err)
	})
	t.replies = replies
	return c.wait(ctx)
}

// operations also returns, for each step, the index of its own operation.
func (t *transaction) operations() (ops []any, opOf []int) {
	for i, step := range t.steps {
		path, version := t.full(step.Path), versionOf(step.Version)
		if t.pinned[i] {
			ops = append(ops, deletePin(path))
		}
		opOf = append(opOf, len(ops))
		switch step.Action {
		case driver.CreateNode:
			ops = append(ops, &zk.CreateRequest{Path: t.cfg.Namespace + step.Path, Data: notNull(step.Data), Acl: t.aclOfNode(step.Ephemeral), Flags: flagsOf(step.Ephemeral, step.Sequential)})
		case driver.SetNode:
			ops = append(ops, &zk.SetDataRequest{Path: path, Data: notNull(step.Data), Version: version})
		case driver.DeleteNode:
			ops = append(ops, &zk.DeleteRequest{Path: path, Version: version})
		case driver.CheckNode:
			ops = append(ops, &zk.CheckVersionRequest{Path: path, Version: version})
		}
	}
	return ops, opOf
}

// blame finds the step that failed. The server gives those before it no error.
func (t *transaction) blame(replies []zk.MultiResponse, opOf []int, err error) error {
	op := slices.IndexFunc(replies, func(r zk.MultiResponse) bool { return r.Error != nil })
	index, own := slices.BinarySearch(opOf, op)
	if err = translate(err); op < 0 || index == len(opOf) || !driverr.Answered(err) {
		return err
	}
	switch {
	case !own: // It has no pin that we can delete.
		err = driver.ErrNotEmpty
	case t.steps[index].Action == driver.CreateNode:
		err = swap(err, driver.ErrNoNode, driver.ErrNoParent)
	}
	return &driver.StepError{Index: index, Err: err}
}
