package zookeeper

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/names"
)

// A transaction is one call of Transact. It may be sent several times, since it can
// find that the namespace is missing, that a node to delete has a pin, or that a node to
// keep has changed.
type transaction struct {
	*lease
	steps      []driver.Step
	guards     []driver.Guard
	keepings   []*keeping
	unpinnings []unpinning        // by step
	replies    []zk.MultiResponse // by step, once it has been applied
}

func (l *lease) Transact(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
	if err := l.ensembles.Err(); err != nil {
		return nil, err
	}
	for i, step := range steps {
		if err := refuseStep(step); err != nil {
			return nil, &driver.StepError{Index: i, Err: err}
		}
	}
	return l.transact(ctx, steps, guards)
}

func (l *lease) transact(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
	if err := l.outwaitAbandoned(ctx); err != nil {
		return nil, err
	}
	t := &transaction{lease: l, steps: steps, guards: guards, unpinnings: make([]unpinning, len(steps))}
	if err := t.apply(ctx); err != nil {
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
			l.examined.forget(l.full(step.Path))
		case driver.CheckNode:
		}
	}
	if err := t.checkKept(ctx); err != nil {
		return nil, err
	}
	if err := t.checkOrder(ctx); err != nil {
		return nil, err
	}
	return results, nil
}

// refuseStep returns why a step cannot be sent, or nil.
func refuseStep(step driver.Step) error {
	if _, name := names.Split(step.Path); isPin(name) {
		return errPinName(name)
	}
	if step.Action == driver.CheckNode && step.Version == lastVersion {
		return errCheckAtLastVersion
	}
	return nil
}

// checkOrder follows a transaction that has been applied. Its sequential nodes can be
// taken back only if it did nothing else.
func (t *transaction) checkOrder(ctx context.Context) error {
	late := -1
	for i, step := range slices.Backward(t.steps) {
		if step.Sequential && isOutOfOrder(t.cfg.Namespace+step.Path, t.replies[i].String) {
			late = i
		}
	}
	if late < 0 {
		return nil
	}
	dir, _ := names.Split(t.replies[late].String)
	refusal := errSequenceUsedUp(dir)
	var undo []any
	for i, step := range t.steps {
		if step.Action == driver.CreateNode {
			undo = append(undo, deleteAt(t.replies[i].String, 0)...)
		} else if step.Action != driver.CheckNode {
			return appliedAnyway(refusal)
		}
	}
	slices.Reverse(undo) // Children go before their parents.
	if _, err := t.guarded(ctx, small, driver.Condition{}, undo...); err != nil {
		return appliedAnyway(refusal)
	}
	return &driver.StepError{Index: late, Err: refusal}
}

// A keeping is a remedy that goes ahead of the steps, in the same request.
type keeping struct {
	finding
	step int
	ops  []any
}

// A remedyError is the failure of a keeping, which the steps would not have had on their own.
type remedyError struct {
	keeping *keeping
	err     error
}

func (e *remedyError) Error() string { return e.err.Error() }

// sets returns the first step that sets each node, but for nodes that the transaction makes or deletes.
func (t *transaction) sets() (sets []int) {
	for i, step := range t.steps {
		first := slices.IndexFunc(t.steps, func(s driver.Step) bool { return s.Path == step.Path && s.Action == driver.SetNode })
		if first == i && !slices.ContainsFunc(t.steps, func(s driver.Step) bool {
			return s.Path == step.Path && (s.Action == driver.CreateNode || s.Action == driver.DeleteNode)
		}) {
			sets = append(sets, i)
		}
	}
	return sets
}

// planKeepings examines the nodes that are to be set, unless the lease knows them.
func (t *transaction) planKeepings(ctx context.Context) error {
	t.keepings = nil
	for _, i := range t.sets() {
		if !t.examined.has(t.full(t.steps[i].Path)) {
			t.keepings = append(t.keepings, &keeping{step: i})
		}
	}
	var looks errgroup.Group
	for _, k := range t.keepings {
		looks.Go(func() (err error) {
			path := t.full(t.steps[k.step].Path)
			if k.finding, err = t.examine(ctx, path, false); err == nil {
				k.ops, err = k.operations(path)
			}
			switch {
			case errors.Is(err, driver.ErrNoNode), !k.suspect && errors.Is(err, driver.ErrDenied):
				return nil // The step itself will show whether that matters.
			case errors.Is(err, driver.ErrRefused), errors.Is(err, driver.ErrDenied):
				return &driver.StepError{Index: k.step, Err: err}
			}
			return driver.NotApplied(err)
		})
	}
	return looks.Wait()
}

// checkKept follows a transaction that has been applied.
func (t *transaction) checkKept(ctx context.Context) error {
	for _, k := range t.keepings {
		if len(k.ops) > 0 {
			t.examined.settle(t.full(t.steps[k.step].Path), t.replies[k.step].Stat)
		}
	}
	for _, i := range t.sets() {
		if err := t.keepWritten(ctx, t.full(t.steps[i].Path), t.replies[i].Stat); err != nil {
			return err
		}
	}
	return nil
}

func (t *transaction) apply(ctx context.Context) error {
	for tries := 0; tries < maxReapings; {
		if err := t.planKeepings(ctx); err != nil {
			return err
		}
		err := t.send(ctx)
		if failed, ok := errors.AsType[*remedyError](err); ok {
			k, path := failed.keeping, t.full(t.steps[failed.keeping.step].Path)
			switch {
			case !driverr.Is(failed.err, driver.ErrDenied, driver.ErrRefused): // The node has changed.
				tries++
			case k.suspect:
				return &driver.StepError{Index: k.step, Err: cannotKeep(path, failed.err)}
			default:
				t.examined.tolerate(path, k.Stat)
			}
			continue
		}
		at, ok := errors.AsType[*driver.StepError](err)
		if !ok {
			return err
		}
		step := t.steps[at.Index]
		switch parent, _ := names.Split(step.Path); {
		case errors.Is(err, driver.ErrNotEmpty):
			if retry, lookErr := t.unpinnings[at.Index].look(ctx, t.lease, t.full(step.Path)); !retry {
				return cmp.Or(lookErr, err)
			}
		case errors.Is(err, driver.ErrNoParent) && parent == "/" && t.cfg.Namespace != "":
			tries++
			if err := t.createContainers(ctx, t.cfg.Namespace); err != nil && !errors.Is(err, driver.ErrNoNode) {
				return err
			}
		case step.Sequential:
			at.Err = t.explainClash(ctx, t.cfg.Namespace+step.Path, at.Err)
			return err
		case errors.Is(err, driver.ErrExists) && !step.Ephemeral:
			if kept := t.keepExisting(ctx, t.full(step.Path)); errors.Is(kept, driver.ErrExists) {
				at.Err = kept
			}
			return err
		default:
			return err
		}
	}
	return unavailable("the nodes of the transaction change as fast as they are read")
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
	brieflyPinned := t.brieflyPinned()
	replies, c := make([]zk.MultiResponse, len(t.steps)), newCall()
	t.launch(ctx, bulk(size), nil, func() error {
		all, err := t.multi(t.guards, ops)
		if err != nil {
			return t.blame(ops, all, opOf, err)
		}
		for i := range replies {
			replies[i] = all[opOf[i]]
		}
		for _, path := range brieflyPinned {
			t.leavePinToReaper(path)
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
	return t.awaitWrite(ctx, c)
}

// brieflyPinned returns the nodes that the keepings give a brief pin.
func (t *transaction) brieflyPinned() (paths []string) {
	for _, k := range t.keepings {
		if len(k.ops) > 0 && k.remedy == remake && k.mayBeListed() {
			paths = append(paths, t.full(t.steps[k.step].Path))
		}
	}
	return paths
}

// operations also returns, for each step, the index of its own operation.
func (t *transaction) operations() (ops []any, opOf []int) {
	for _, k := range t.keepings {
		ops = append(ops, k.ops...)
	}
	for i, step := range t.steps {
		path := t.full(step.Path)
		ops = append(ops, deletePins(path, t.unpinnings[i].pins...)...)
		switch step.Action {
		case driver.CreateNode:
			ops = append(ops, &zk.CreateRequest{Path: t.cfg.Namespace + step.Path, Data: notNull(step.Data), Acl: t.ownACL(), Flags: flagsOf(step.Ephemeral, step.Sequential)})
		case driver.SetNode:
			ops = append(ops, setAt(path, step.Version, step.Data)...)
		case driver.DeleteNode:
			ops = append(ops, deleteAt(path, step.Version)...)
		case driver.CheckNode:
			ops = append(ops, checkAt(path, step.Version)...)
		}
		opOf = append(opOf, len(ops)-1)
	}
	return ops, opOf
}

// blame finds the step that failed. The server gives those before it no error.
func (t *transaction) blame(ops []any, replies []zk.MultiResponse, opOf []int, err error) error {
	op := slices.IndexFunc(replies, func(r zk.MultiResponse) bool { return r.Error != nil })
	index, own := slices.BinarySearch(opOf, op)
	if err = translate(err); op < 0 || index == len(opOf) || !driverr.Answered(err) {
		return err
	}
	_, isDelete := ops[op].(*zk.DeleteRequest)
	for _, k := range t.keepings {
		if op -= len(k.ops); op < 0 {
			return &remedyError{k, err}
		}
	}
	switch {
	case !own && isDelete: // It has no pin that we can delete.
		err = driver.ErrNotEmpty
	case t.steps[index].Action == driver.CreateNode:
		err = swap(err, driver.ErrNoNode, driver.ErrNoParent)
	}
	return &driver.StepError{Index: index, Err: err}
}
