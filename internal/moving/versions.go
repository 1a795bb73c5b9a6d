package moving

import (
	"context"
	"errors"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
)

// A copy's version starts again at zero, so an offset is added to it. A write must therefore
// know whether its node is a copy. It reads the node first, unless it names the node's Created
// or the lease remembers that the path has no copy.

const maxRemembered = 4096

func (r *renumbered) Get(ctx context.Context, path string) (driver.Node, error) {
	node, err := r.inner.Get(ctx, path)
	if err != nil {
		return node, err
	}
	return r.show(path, node), nil
}

func (r *renumbered) LockNode(ctx context.Context, req driver.NodeLockRequest) (uint64, driver.Node, error) {
	created, node, err := r.inner.LockNode(ctx, req)
	if err != nil || created == 0 {
		return 0, node, err
	}
	return r.numbering.Raise(created), r.show(req.Path, node), nil
}

func (r *renumbered) Feed(ctx context.Context, subtree driver.Subtree, report func([]driver.Change)) error {
	return r.inner.Feed(ctx, subtree, func(changes []driver.Change) {
		for i, c := range changes {
			if c.Node != nil {
				changes[i].Node = new(r.numbering.Node(*c.Node))
			}
		}
		report(changes)
	})
}

func (r *renumbered) Write(ctx context.Context, w port.Write) (_ []driver.StepResult, err error) {
	w.Steps = slices.Clone(w.Steps)
	offsets := make([]int64, len(w.Steps))
	for i, step := range w.Steps {
		conditional := step.Action != driver.CreateNode && (step.Version != driver.AnyVersion || step.Created != 0)
		if conditional || givesVersion(step) && !w.Owned { // No copy is ephemeral.
			if offsets[i], err = r.lower(ctx, &w.Steps[i]); err != nil {
				return nil, err
			}
		}
	}
	// A hold ends with its lease, so each guard has a number of this numbering.
	w.Fence = port.Fence{
		Entries: each(w.Fence.Entries, func(g driver.Guard) driver.Guard { return driver.Guard{Path: g.Path, Entry: r.own(g.Entry)} }),
		Nodes: each(w.Fence.Nodes, func(g port.NodeGuard) port.NodeGuard {
			return port.NodeGuard{Path: g.Path, Created: r.numbering.Lower(g.Created)}
		}),
	}
	results, err := r.inner.Write(ctx, w)
	for i := range results {
		if givesVersion(w.Steps[i]) {
			results[i].Version += offsets[i]
		}
	}
	return results, err
}

// givesVersion reports whether a step's result has a version. A new action counts as one that does.
func givesVersion(s driver.Step) bool {
	return s.Action != driver.CreateNode && s.Action != driver.DeleteNode && s.Action != driver.CheckNode
}

// show returns a node that has been read, as programs see it.
func (r *renumbered) show(path string, node driver.Node) driver.Node {
	if r.numbering.Offset != 0 && r.numbering.OffsetOf(node.Created) == 0 {
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.noCopy) == maxRemembered {
			clear(r.noCopy)
		}
		r.noCopy[path] = true
	}
	return r.numbering.Node(node)
}

// lower puts a step's version and Created into the driver's form, and returns the offset of its node.
func (r *renumbered) lower(ctx context.Context, step *driver.Step) (offset int64, err error) {
	switch own := r.numbering.Lower(step.Created); {
	case step.Created == 0:
		offset, err = r.offsetAt(ctx, step.Path)
	case step.Created == port.Implied: // Such a node is no copy.
	case own == 0: // The node was read before the move.
		step.Version, step.Created = port.NoVersion, 0
	default:
		step.Created, offset = own, r.numbering.OffsetOf(own)
	}
	switch {
	case step.Version == driver.AnyVersion:
	case step.Version < offset:
		step.Version = port.NoVersion
	default:
		step.Version -= offset
	}
	return offset, err
}

// offsetAt returns the offset of whichever node is at a path.
func (r *renumbered) offsetAt(ctx context.Context, path string) (int64, error) {
	r.mu.Lock()
	known := r.numbering.Offset == 0 || r.noCopy[path]
	r.mu.Unlock()
	if known {
		return 0, nil
	}
	node, err := r.inner.Get(ctx, path)
	if err != nil && !errors.Is(err, driver.ErrNoNode) {
		return 0, driver.NotApplied(err)
	}
	return r.show(path, node).Version - node.Version, nil
}
