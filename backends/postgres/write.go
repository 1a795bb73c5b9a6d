package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/coord/coord/driver"
)

// raiseSequence is an action besides the driver's. Its step's version is the sequence to reach.
const raiseSequence driver.Action = -1

var actionNames = map[driver.Action]string{
	driver.CreateNode: "create", driver.SetNode: "set", driver.DeleteNode: "delete", driver.CheckNode: "check", raiseSequence: "raise",
}

type stepsResult struct {
	outcome
	Numbers []int64
}

// writeNodes applies steps if the guards are in line and the signpost, unless that is nil, is
// at its version. For a step that creates nothing, Ephemeral says that the node must be the lease's.
func (l *lease) writeNodes(ctx context.Context, guards []driver.Guard, signpost *uint64, steps ...driver.Step) ([]driver.StepResult, error) {
	if err := l.dialer.clusters.Err(); err != nil {
		return nil, err
	}
	tokens := make([]uint64, len(guards))
	for i, g := range guards {
		tokens[i] = g.Entry.Token
	}
	n := len(steps)
	actions, keys, data, versions, ephemeral := make([]string, n), make([][]byte, n), make([][]byte, n), make([]int64, n), make([]bool, n)
	created := make([]uint64, n)
	for i, step := range steps {
		created[i] = step.Created
		actions[i], keys[i], data[i], versions[i], ephemeral[i] = actionNames[step.Action], l.key(step.Path), step.Data, step.Version, step.Ephemeral
		if step.Sequential {
			actions[i], keys[i] = "append", []byte(l.namespace+step.Path) // The path may be just a slash.
		}
	}
	sql, args := "CALL coord.write_nodes($1, $2, $3, $4, $5, $6, $7, $8, $9, $10", []any{l.key("/"), tokens, signpost, actions, keys, data, versions, ephemeral}
	if l.ChecksCreated() {
		sql, args = sql+", $11", append(args, created)
	}
	result, err := write[stepsResult](ctx, l, sql+")", args...)
	if tried := len(result.Numbers); err != nil && tried > 0 {
		return nil, &driver.StepError{Index: tried - 1, Err: err}
	}
	if err != nil {
		return nil, err
	}
	results := make([]driver.StepResult, n)
	for i, step := range steps {
		results[i].Path = step.Path
		if step.Sequential {
			results[i].Path += fmt.Sprintf("%010d", result.Numbers[i])
		} else if step.Action != driver.CreateNode {
			results[i].Version = result.Numbers[i]
		}
	}
	return results, nil
}

// writeNode is writeNodes for a step by itself.
func (l *lease) writeNode(ctx context.Context, guards []driver.Guard, signpost *uint64, step driver.Step) (driver.StepResult, error) {
	results, err := l.writeNodes(ctx, guards, signpost, step)
	if failure, ok := errors.AsType[*driver.StepError](err); ok {
		err = failure.Err
	}
	return only(results, err)
}

// ChecksLease implements driver.LeaseChecker. Each routine that writes begins by admitting its lease.
func (*lease) ChecksLease() {}

func (l *lease) ChecksCreated() bool { return l.has(checksCreated) }

func (l *lease) Transact(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
	return l.writeNodes(ctx, guards, nil, steps...)
}

func (l *lease) Create(ctx context.Context, path string, req driver.CreateRequest) (string, error) {
	step := driver.Step{Action: driver.CreateNode, Path: path, Data: req.Data, Ephemeral: req.Ephemeral, Sequential: req.Sequential}
	result, err := l.writeNode(ctx, nil, nil, step)
	return result.Path, err
}

func (l *lease) Set(ctx context.Context, path string, data []byte, cond driver.Condition) (int64, error) {
	result, err := l.writeNode(ctx, cond.Guards, nil, driver.Step{Action: driver.SetNode, Path: path, Data: data, Version: cond.Version, Created: cond.Created, Ephemeral: cond.Owned})
	return result.Version, err
}

func (l *lease) Delete(ctx context.Context, path string, cond driver.Condition) error {
	_, err := l.writeNode(ctx, cond.Guards, nil, driver.Step{Action: driver.DeleteNode, Path: path, Version: cond.Version, Created: cond.Created, Ephemeral: cond.Owned})
	return err
}

type lockResult struct {
	outcome
	Locked  uint64
	Data    []byte
	Version int64
	Created uint64
	Owner   string
}

func (l *lease) LockNode(ctx context.Context, req driver.NodeLockRequest) (uint64, driver.Node, error) {
	if err := l.dialer.clusters.Err(); err != nil {
		return 0, driver.Node{}, err
	}
	r, err := write[lockResult](ctx, l, "CALL coord.lock_node($1, $2, $3, $4)", l.key(req.Path), l.key(req.LockPath))
	if err != nil {
		return 0, driver.Node{}, err
	}
	return r.Locked, l.node(nodeRow{Key: l.key(req.Path), Data: r.Data, Version: r.Version, Created: r.Created, Owner: r.Owner}), nil
}
