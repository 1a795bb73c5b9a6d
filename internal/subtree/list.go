// Package subtree reads a subtree of nodes, writes it as JSON Lines, and makes it
// again under any path of any backend.
package subtree

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/port"
)

// callsAtOnce bounds the requests that are under way together.
const callsAtOnce = 16

// A Listing has nodes by their full paths. Another client may have given one a
// path that is illegal here.
type Listing map[string]coord.Node

// List reads the node at a clean path and all below it, or returns ErrNoNode.
func List(ctx context.Context, s coord.Session, top string) (Listing, error) {
	return list(ctx, s, driver.Subtree{Path: top, Depth: math.MaxInt})
}

func list(ctx context.Context, s coord.Session, tree driver.Subtree) (Listing, error) {
	all, err := listFromFeed(ctx, s, tree)
	if errors.Is(err, errors.ErrUnsupported) {
		all, err = listOneByOne(ctx, s.Nodes(), tree)
	}
	if err == nil && len(all) == 0 {
		err = coord.ErrNoNode
	}
	if err != nil {
		return nil, fmt.Errorf("list %q: %w", tree.Path, err)
	}
	return all, nil
}

// listFromFeed takes a feed's first report, which on flat keys needs no request for each node.
func listFromFeed(ctx context.Context, s coord.Session, tree driver.Subtree) (Listing, error) {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	watcher.Go(func() { // A feed would wait out any outage.
		for state := range s.States(ctx) {
			if state == coord.Lost {
				stop(fmt.Errorf("%w: the session was lost", coord.ErrUnavailable))
			}
		}
	})

	first := &firstReport{stop: func() { stop(nil) }}
	err := core.Of(s).Feed(ctx, tree, first)
	switch {
	case first.all != nil:
		return first.all, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	}
	return nil, err
}

// A firstReport is a view that ends its feed once it is filled.
type firstReport struct {
	all  Listing
	stop func()
}

func (f *firstReport) Replace(all []driver.Change) {
	f.all = make(Listing, len(all))
	for _, change := range all {
		if change.Node != nil {
			f.all[change.Path] = coord.Node(*change.Node)
		}
	}
	f.stop()
}

func (*firstReport) Apply([]driver.Change) {}
func (*firstReport) FallBehind(time.Time)  {}

// listOneByOne goes down level by level, where the backend has no feed.
func listOneByOne(ctx context.Context, nodes coord.Nodes, tree driver.Subtree) (Listing, error) {
	all := Listing{}
	var mu sync.Mutex
	for level := []string{tree.Path}; len(level) > 0; {
		var next []string
		err := forEach(ctx, level, func(ctx context.Context, path string) error {
			node, err := nodes.Get(ctx, path)
			var children []string
			if err == nil && names.Level(tree.Path, path) < tree.Depth {
				children, err = nodes.Children(ctx, path)
			}
			switch {
			case errors.Is(err, coord.ErrNoNode):
				return nil
			case err != nil && !errors.Is(err, coord.ErrInvalid): // An illegal path is listed, though it cannot be read.
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			all[path] = node
			for _, name := range children {
				next = append(next, names.Dir(path)+name)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		level = next
	}
	return all, nil
}

// unchanged is the condition that a listed node is as it was read. A node that is only
// implied by another client's keys gets a key of its own from our writes below it.
func unchanged(node coord.Node) coord.Condition {
	if node.Created == 0 {
		return coord.IfVersion(node.Version)
	}
	return coord.IfUnchanged(node)
}

// driverHas reports whether the session's driver has an ability. It waits for a lease, which in a move may be on the other side.
func driverHas(ctx context.Context, s coord.Session, ability port.Abilities) (bool, error) {
	return core.Read(ctx, core.Of(s), "/", func(_ context.Context, lease port.Lease) (bool, error) { return lease.Facts().Has(ability), nil })
}

// forEach runs f on several items at once, until one fails.
func forEach[T any](ctx context.Context, items []T, f func(context.Context, T) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(callsAtOnce)
	for _, item := range items {
		group.Go(func() error {
			if err := running.Err(); err != nil {
				return err
			}
			return f(running, item)
		})
	}
	return group.Wait()
}
