package coord

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/port"
)

func (n nodes) Watch(ctx context.Context, path string) iter.Seq2[Node, error] {
	return nodeWatch[driver.Node, Node]{
		arm:  port.Lease.WatchNode,
		read: port.Lease.Get,
		equal: func(a, b driver.Node) bool {
			return a.Created == b.Created && a.Version == b.Version && a.Owned == b.Owned && bytes.Equal(a.Data, b.Data)
		},
		export: func(node driver.Node) Node {
			node.Data = bytes.Clone(node.Data)
			return Node(node)
		},
	}.follow(ctx, n.s, path)
}

func (n nodes) WatchChildren(ctx context.Context, path string) iter.Seq2[[]string, error] {
	return nodeWatch[[]string, []string]{
		arm: port.Lease.WatchChildren,
		read: func(lease port.Lease, ctx context.Context, path string) ([]string, error) {
			children, err := lease.Children(ctx, path)
			slices.Sort(children)
			return children, err
		},
		equal:  slices.Equal[[]string],
		export: slices.Clone[[]string],
	}.follow(ctx, n.s, path)
}

// A nodeWatch follows something about a node that may be absent.
type nodeWatch[T, Out any] struct {
	arm    nodeQuery[driver.Signal]
	read   nodeQuery[T]
	equal  func(a, b T) bool
	export func(T) Out // copies, since the original is kept to compare with
}

func (w nodeWatch[T, Out]) follow(ctx context.Context, s *core.Session, path string) iter.Seq2[Out, error] {
	path, pathErr := names.Clean(path)
	read := func(ctx context.Context, lease port.Lease) (*T, error) {
		value, err := w.read.at(path)(ctx, lease)
		if errors.Is(err, ErrNoNode) {
			return nil, nil //nolint:nilnil // Absence is one of the states to follow.
		}
		return &value, err
	}
	equal := func(a, b *T) bool { return a == b || a != nil && b != nil && w.equal(*a, *b) }

	return func(yield func(Out, error) bool) {
		if pathErr != nil {
			yield(*new(Out), core.Invalid(pathErr))
			return
		}
		for value, err := range core.Follow(ctx, s, path, w.arm.at(path), read, equal) {
			var out Out
			switch {
			case err != nil:
			case value == nil:
				err = ErrNoNode
			default:
				out = w.export(*value)
			}
			if !yield(out, failed("watch", path, err)) {
				return
			}
		}
	}
}
