package subtree

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/names"
)

// A Removal is some nodes to delete, as they were read.
type Removal struct {
	Nodes Listing

	session   coord.Session
	top       string
	recursive bool
}

// NewRemoval reads the node at a clean path and, if recursive, all below it.
func NewRemoval(ctx context.Context, s coord.Session, top string, recursive bool) (_ *Removal, err error) {
	r := &Removal{Nodes: Listing{}, session: s, top: top, recursive: recursive}
	switch {
	case top == "/":
		err = invalidf(`the root "/" cannot be deleted`)
	case recursive:
		r.Nodes, err = List(ctx, s, top)
	default:
		r.Nodes[top], err = s.Nodes().Get(ctx, top)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Check returns [ErrInUse] if running programs depend on any of the nodes.
func (r *Removal) Check(ctx context.Context) error {
	var deletes []write
	for path, node := range r.Nodes {
		deletes = append(deletes, write{path: path, replaces: &node})
	}
	in := newInspection(ctx, r.session, "", nil)
	if r.recursive {
		in = newInspection(ctx, r.session, r.top, r.Nodes)
	}
	uses, err := in.disturbed(ctx, deletes)
	if err != nil {
		return err
	}
	signs := ephemerals(r.Nodes)
	if r.recursive {
		if signs, err = signsOfLife(ctx, r.session, r.top, r.Nodes); err != nil {
			return fmt.Errorf("%w: %w", ErrUseUnknown, err)
		}
	}
	return refuse(append(uses, signs...))
}

// Delete deletes the nodes, the deepest first. It stops at a node that has changed or got
// a child since it was read, so it deletes nothing that Check has not seen.
func (r *Removal) Delete(ctx context.Context) error {
	nodes := r.session.Nodes()
	if !r.recursive {
		return nodes.Delete(ctx, r.top, coord.IfUnchanged(r.Nodes[r.top]))
	}
	levels, hasIllegalChild := map[int][]string{}, map[string]bool{}
	for path := range r.Nodes {
		if _, err := names.Clean(path); err != nil {
			parent, _ := names.Split(path)
			hasIllegalChild[parent] = true
		} else {
			level := names.Level(r.top, path)
			levels[level] = append(levels[level], path)
		}
	}
	var deleted atomic.Int64
	for _, level := range slices.Backward(slices.Sorted(maps.Keys(levels))) {
		err := forEach(ctx, levels[level], func(ctx context.Context, path string) error {
			remove := nodes.Delete
			if hasIllegalChild[path] { // No call can name that child.
				remove = nodes.DeleteTree
			}
			err := remove(ctx, path, unchanged(r.Nodes[path]))
			if err != nil && !errors.Is(err, coord.ErrNoNode) { // A parent may go with its last child.
				return err
			}
			deleted.Add(1)
			return nil
		})
		if err != nil {
			return fmt.Errorf("stopped after %d of %d nodes: %w", deleted.Load(), len(r.Nodes), err)
		}
	}
	return nil
}
