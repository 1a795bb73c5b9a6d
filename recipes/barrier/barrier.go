// Package barrier holds processes back until a condition is met, as Curator's
// DistributedBarrier and DistributedDoubleBarrier do.
package barrier

import (
	"context"
	"errors"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/internal/recipe"
)

// A Barrier blocks its waiters for as long as it is set. It belongs to no
// session, so it outlives whoever set it. It is safe for concurrent use.
type Barrier struct{ site recipe.Site }

// New returns the barrier at a path. It touches no server.
func New(session coord.Session, path string) (*Barrier, error) {
	site, err := recipe.AtNode(session, path)
	if err != nil {
		return nil, err
	}
	return &Barrier{site}, nil
}

// Set puts the barrier up, unless it is up already. It may return
// [coord.ErrUnknownOutcome].
func (b *Barrier) Set(ctx context.Context) error {
	return b.confirm(ctx, true, recipe.Ignore(b.site.Create(ctx, nil), coord.ErrExists))
}

// Remove takes the barrier down, unless it is down already. It may return
// [coord.ErrUnknownOutcome].
func (b *Barrier) Remove(ctx context.Context) error {
	return b.confirm(ctx, false, recipe.Ignore(b.site.Nodes().Delete(ctx, b.site.Path), coord.ErrNoNode))
}

// confirm clears an unknown outcome if the barrier is as the write meant it to
// be. Writing again instead could undo another's later change.
func (b *Barrier) confirm(ctx context.Context, up bool, err error) error {
	if errors.Is(err, coord.ErrUnknownOutcome) {
		if exists, readErr := b.site.Nodes().Exists(ctx, b.site.Path); readErr == nil && exists == up {
			return nil
		}
	}
	return err
}

// Wait blocks until the barrier is down. It also returns if the barrier was
// removed and set again before this process could see it down.
func (b *Barrier) Wait(ctx context.Context) error {
	node, err := b.site.Nodes().Get(ctx, b.site.Path)
	if err != nil {
		return recipe.Ignore(err, coord.ErrNoNode)
	}
	return b.site.AwaitGone(ctx, node.Created)
}
