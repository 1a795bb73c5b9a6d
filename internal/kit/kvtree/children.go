package kvtree

import (
	"cmp"
	"context"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/wait"
)

// A KeyFeed returns the records of the keys under a path, which need no data: at first
// all, and then those that have changed. It waits until it has heard of the put that was
// made at a revision. Otherwise it follows the rules of a driver.ChildFeed.
type KeyFeed func(ctx context.Context, revision uint64) ([]Record, driver.Signal, error)

// Follow reports what a feed returns, whenever it has more. It ends as [Store.Follow] does.
func Follow(ctx context.Context, next KeyFeed, report func([]Record) error) error {
	for {
		records, more, err := next(ctx, 0)
		if err == nil {
			err = report(records)
		}
		if err == nil {
			err = cmp.Or(wait.For(ctx, more), ctx.Err())
		}
		if err != nil {
			return err
		}
	}
}

// ChildFeed returns the feed of a path's children, on a store whose Modified is a revision.
func ChildFeed(store Store, path string, keys KeyFeed) driver.ChildFeed {
	return childFeed{store, keys, newOutline(driver.Subtree{Path: path, Depth: 1})}
}

type childFeed struct {
	store   Store
	keys    KeyFeed
	outline *outline
}

func (f childFeed) Changes(ctx context.Context) (map[string]bool, driver.Signal, error) {
	// The counter was last written together with the newest child.
	counter, err := f.store.Read(ctx, counterKey(f.outline.Path))
	if err != nil {
		return nil, nil, err
	}
	records, more, err := f.keys(ctx, counter[0].Modified)
	if err != nil {
		return nil, nil, err
	}
	children := map[string]bool{}
	for _, change := range f.outline.apply(records) {
		if _, name := names.Split(change.Path); change.Path != f.outline.Path {
			children[name] = change.Node != nil
		}
	}
	return children, more, nil
}
