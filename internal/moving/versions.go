package moving

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
)

// A copy's version starts again at zero, so an offset is added to it. A write must therefore
// know whether its node is a copy, and reads it first, unless it names the node's Created or the
// lease remembers that the path has no copy.

const maxRemembered = 4096

// renumberedNodes adds to l the layers for the nodes of inner.
func renumberedNodes(l, inner driver.Lease, n numbers) driver.Lease {
	nodes, ok := driver.As[driver.Nodes](inner)
	if !ok {
		return l
	}
	v := &versions{numbers: n, nodes: nodes, noCopy: map[string]bool{}}
	l = publicNodes{layer{l}, nodes, v}
	if transactor, ok := driver.As[driver.Transactor](inner); ok {
		l = publicTransactor{layer{l}, transactor, v}
	}
	if feeder, ok := driver.As[driver.Feeder](inner); ok {
		l = publicFeeder{layer{l}, feeder, v}
	}
	if locker, ok := driver.As[driver.NodeLocker](inner); ok {
		l = publicNodeLocker{layer{l}, locker, v}
	}
	return l
}

type versions struct {
	numbers
	nodes driver.Nodes

	mu     sync.Mutex
	noCopy map[string]bool // a path that has had another node never has a copy again
}

// show returns a node that has been read, as programs see it.
func (v *versions) show(path string, node driver.Node) driver.Node {
	if v.Offset != 0 && v.OffsetOf(node.Created) == 0 {
		v.mu.Lock()
		defer v.mu.Unlock()
		if len(v.noCopy) == maxRemembered {
			clear(v.noCopy)
		}
		v.noCopy[path] = true
	}
	return v.Node(node)
}

// lower puts a write's version and Created into the driver's form, and returns the offset of its node.
func (v *versions) lower(ctx context.Context, path string, version *int64, created *uint64) (offset int64, err error) {
	if *created == 0 {
		offset, err = v.offsetAt(ctx, path)
	} else if *created = v.Lower(*created); *created == 0 { // The node was read before the move.
		*version = core.NoVersion
	} else {
		offset = v.OffsetOf(*created)
	}
	switch {
	case *version == driver.AnyVersion:
	case *version < offset:
		*version = core.NoVersion
	default:
		*version -= offset
	}
	return offset, err
}

// offsetAt returns the offset of whichever node is at a path.
func (v *versions) offsetAt(ctx context.Context, path string) (int64, error) {
	v.mu.Lock()
	known := v.Offset == 0 || v.noCopy[path]
	v.mu.Unlock()
	if known {
		return 0, nil
	}
	node, err := v.nodes.Get(ctx, path)
	if err != nil && !errors.Is(err, driver.ErrNoNode) {
		return 0, driver.NotApplied(err)
	}
	return v.show(path, node).Version - node.Version, nil
}

func (v *versions) ownGuards(guards []driver.Guard) []driver.Guard {
	return each(guards, func(g driver.Guard) driver.Guard { return driver.Guard{Path: g.Path, Entry: v.own(g.Entry)} })
}

type publicNodes struct {
	layer
	driver.Nodes
	v *versions
}

func (p publicNodes) Get(ctx context.Context, path string) (driver.Node, error) {
	node, err := p.Nodes.Get(ctx, path)
	if err != nil {
		return node, err
	}
	return p.v.show(path, node), nil
}

func (p publicNodes) Set(ctx context.Context, path string, data []byte, cond driver.Condition) (_ int64, err error) {
	var offset int64
	if !cond.Owned || cond.Created != 0 { // No copy is ephemeral.
		if offset, err = p.v.lower(ctx, path, &cond.Version, &cond.Created); err != nil {
			return 0, err
		}
	}
	cond.Guards = p.v.ownGuards(cond.Guards)
	version, err := p.Nodes.Set(ctx, path, data, cond)
	if err != nil {
		return 0, err
	}
	return version + offset, nil
}

func (p publicNodes) Delete(ctx context.Context, path string, cond driver.Condition) (err error) {
	if cond.Version != driver.AnyVersion || cond.Created != 0 {
		if _, err = p.v.lower(ctx, path, &cond.Version, &cond.Created); err != nil {
			return err
		}
	}
	cond.Guards = p.v.ownGuards(cond.Guards)
	return p.Nodes.Delete(ctx, path, cond)
}

type publicTransactor struct {
	layer
	transactor driver.Transactor
	v          *versions
}

func (p publicTransactor) Transact(ctx context.Context, steps []driver.Step, guards []driver.Guard) (_ []driver.StepResult, err error) {
	steps = slices.Clone(steps)
	offsets := make([]int64, len(steps))
	for i, step := range steps {
		if step.Action == driver.SetNode || step.Action != driver.CreateNode && (step.Version != driver.AnyVersion || step.Created != 0) {
			if offsets[i], err = p.v.lower(ctx, step.Path, &steps[i].Version, &steps[i].Created); err != nil {
				return nil, err
			}
		}
	}
	results, err := p.transactor.Transact(ctx, steps, p.v.ownGuards(guards))
	for i := range min(len(results), len(steps)) {
		if steps[i].Action == driver.SetNode {
			results[i].Version += offsets[i]
		}
	}
	return results, err
}

type publicFeeder struct {
	layer
	feeder driver.Feeder
	v      *versions
}

func (p publicFeeder) Feed(ctx context.Context, subtree driver.Subtree, report func([]driver.Change)) error {
	return p.feeder.Feed(ctx, subtree, func(changes []driver.Change) {
		for i, c := range changes {
			if c.Node != nil {
				changes[i].Node = new(p.v.Node(*c.Node))
			}
		}
		report(changes)
	})
}

type publicNodeLocker struct {
	layer
	locker driver.NodeLocker
	v      *versions
}

func (p publicNodeLocker) LockNode(ctx context.Context, req driver.NodeLockRequest) (uint64, driver.Node, error) {
	created, node, err := p.locker.LockNode(ctx, req)
	if err != nil {
		return 0, node, err
	}
	return p.v.Raise(created), p.v.show(req.Path, node), nil
}
