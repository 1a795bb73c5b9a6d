package queue

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/internal/recipe"
)

// An order is that in which a kind of queue delivers.
type order struct{ byDueTime bool }

func (o order) Compare(a, b string) int {
	return cmp.Or(cmp.Compare(o.dueOf(a), o.dueOf(b)), strings.Compare(a, b))
}

func (o order) dueOf(name string) int64 {
	if !o.byDueTime {
		return 0
	}
	return dueOf(name)
}

// A listing is the children of the queue's path.
type listing struct {
	names iter.Seq[string] // in order
	fed   bool             // it came from a feed, so the next costs little
}

func (q *queue) children() core.SortedChildren {
	return core.SortedChildren{Path: q.items.Path, Order: q.order}
}

func (q *queue) listingOf(children []string) listing {
	if q.order.byDueTime {
		slices.SortFunc(children, q.order.Compare)
	}
	return listing{names: slices.Values(children)}
}

// list shows every item that was put before the call.
func (q *queue) list(ctx context.Context) (listing, error) {
	names, err := q.items.Core().Children(ctx, q.children())
	if !errors.Is(err, errors.ErrUnsupported) {
		return listing{names, true}, q.items.Failed("take", err)
	}
	children, err := q.items.Children(ctx)
	return q.listingOf(children), err
}

// listings yields a listing now and after each change, until ctx ends or there is an error.
func (q *queue) listings(ctx context.Context) iter.Seq2[listing, error] {
	return func(yield func(listing, error) bool) {
		for names, err := range q.items.Core().FollowChildren(ctx, q.children()) {
			if errors.Is(err, errors.ErrUnsupported) {
				break
			}
			if !yield(listing{names, true}, q.items.Failed("take", err)) || err != nil {
				return
			}
		}
		for children, err := range childrenOf(ctx, q.items) {
			if !yield(q.listingOf(children), err) {
				return
			}
		}
	}
}

// childrenOf follows a node's children. An absent node has none.
func childrenOf(ctx context.Context, site recipe.Site) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		for children, err := range site.Nodes().WatchChildren(ctx, site.Path) {
			if !yield(children, recipe.Ignore(err, coord.ErrNoNode)) {
				return
			}
		}
	}
}

// due returns, in order, the first few items that are due and not to be passed over. If
// there are fewer, it also says how long it is until the next.
func (q *queue) due(l listing, few int, passOver func(name string) bool) (names []string, sleep time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	for name := range l.names {
		if _, malformed := q.malformed[name]; malformed || !isItem(name) {
			continue
		}
		if wait := time.UnixMilli(q.order.dueOf(name)).Sub(now); wait > 0 {
			return names, min(wait, maxSleep)
		}
		if passOver(name) {
			continue
		}
		if names = append(names, name); len(names) == few {
			break
		}
	}
	return names, maxSleep
}
