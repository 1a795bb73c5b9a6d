package queue

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/recipes/internal/recipe"
)

// An Item is a delivery. Handle it under the hold's context, and then call Ack.
// Release without Ack puts it back, to be delivered again at once. A later
// delivery of the same item has a higher token. An Item can fence writes, as with
// [coord.IfHeld], and those of an earlier delivery then fail.
type Item struct {
	coord.Hold
	Data []byte

	site      recipe.Site
	unchanged coord.Condition // that the node is as it was taken
	created   uint64
	rest      [][]byte // the node's other items
	acked     atomic.Bool
}

// Ack removes the item from the queue and releases the hold. After an error the
// item may be delivered again; the error is [coord.ErrLost] if the hold was lost.
// Ack is safe to repeat.
func (it *Item) Ack(ctx context.Context) error {
	if it.acked.Load() {
		return nil
	}
	if err := recipe.Under(ctx, it.Hold, it.remove); err != nil {
		if it.Err() != nil { // The consumer has finished with it, and a move waits to hear that.
			it.site.Drop(ctx, it.Hold)
		}
		return it.site.Failed("acknowledge", err)
	}
	it.acked.Store(true)
	it.site.Drop(ctx, it.Hold)
	return nil
}

// remove may repeat its write, since the condition lets only one be applied.
func (it *Item) remove(ctx context.Context) error {
	nodes := it.site.Nodes()
	return it.site.Repeat(ctx, coord.ErrUnknownOutcome, func() (err error) {
		if len(it.rest) > 0 {
			_, err = nodes.Set(ctx, it.site.Path, encode(it.rest...), it.unchanged)
			err = recipe.Ignore(err, coord.ErrBadVersion)
		} else if err = nodes.Delete(ctx, it.site.Path, it.unchanged); errors.Is(err, coord.ErrBadVersion) {
			if now, readErr := nodes.Get(ctx, it.site.Path); readErr != nil || now.Created != it.created {
				err = readErr // The item has been deleted, and a new one has its name.
			}
		}
		return recipe.Ignore(err, coord.ErrNoNode)
	})
}

// claim takes the item with that name. It returns ErrExists if another consumer
// has it, and ErrNoNode if it has gone.
func (q *queue) claim(ctx context.Context, name string) (*Item, error) {
	it, lock := &Item{site: q.items.Child(name)}, q.locks.Child(name)
	if err := errors.Join(it.site.Check(), lock.Check()); err != nil {
		return nil, malformedError{error: fmt.Errorf("%w: %s", ErrMalformed, err.Error())}
	}
	err := it.site.Repeat(ctx, coord.ErrLost, func() error {
		var node driver.Node
		err := lock.WithParent(ctx, func() (err error) {
			it.Hold, node, err = lock.Core().LockNode(lock.Label(ctx, "item"), it.site.Path, lock.Path)
			return err
		})
		if err != nil {
			return err
		}
		if err = recipe.Under(ctx, it.Hold, func(ctx context.Context) error { return it.unpack(ctx, coord.Node(node)) }); err == nil {
			err = it.Err()
		}
		if err != nil {
			it.site.Drop(ctx, it.Hold)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return it, nil
}

func (it *Item) unpack(ctx context.Context, node coord.Node) error {
	items, err := decode(node.Data)
	if err != nil {
		return malformedError{fmt.Errorf("%w %q: %w", ErrMalformed, it.site.Path, err), stampOf(node)}
	}
	it.unchanged, it.created = coord.IfUnchanged(node), node.Created
	if len(items) == 0 { // Curator writes this for an empty batch.
		if err := it.remove(ctx); err != nil {
			return err
		}
		return coord.ErrNoNode
	}
	it.Data, it.rest = items[0], items[1:]
	return nil
}
