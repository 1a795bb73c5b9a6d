package stage

import (
	"context"

	"github.com/coord/coord/driver"
)

type tappedMover struct {
	layer
	mover driver.Mover
}

func (m tappedMover) ReadSignpost(ctx context.Context) (driver.Signpost, error) {
	return send(ctx, m.t, "ReadSignpost", m.mover.ReadSignpost)
}

func (m tappedMover) WriteSignpost(ctx context.Context, next driver.Signpost) error {
	return sendOnly(ctx, m.t, "WriteSignpost", func(ctx context.Context) error { return m.mover.WriteSignpost(ctx, next) })
}

func (m tappedMover) WatchSignpost(ctx context.Context) (driver.Signal, error) {
	return send(ctx, m.t, "WatchSignpost", m.mover.WatchSignpost)
}

type tappedFinder struct {
	layer
	driver.SignpostFinder
}

func (f tappedFinder) FindSignposts(ctx context.Context, namespaces []string) ([]driver.FoundSignpost, error) {
	return send(ctx, f.t, "FindSignposts", func(ctx context.Context) ([]driver.FoundSignpost, error) {
		return f.SignpostFinder.FindSignposts(ctx, namespaces)
	})
}

func (f tappedFinder) WriteSignpostAt(ctx context.Context, path string, next driver.Signpost) error {
	return sendOnly(ctx, f.t, "WriteSignpostAt", func(ctx context.Context) error { return f.SignpostFinder.WriteSignpostAt(ctx, path, next) })
}

type tappedCopier struct {
	layer
	driver.Copier
}

func (c tappedCopier) ReadTree(ctx context.Context) (driver.Tree, error) {
	return send(ctx, c.t, "ReadTree", c.Copier.ReadTree)
}

func (c tappedCopier) WriteTree(ctx context.Context, signpost uint64, steps []driver.Step) error {
	return sendOnly(ctx, c.t, "WriteTree", func(ctx context.Context) error { return c.Copier.WriteTree(ctx, signpost, steps) })
}

func (c tappedCopier) RaiseSequence(ctx context.Context, signpost uint64, path string, to int64) (int64, error) {
	return send(ctx, c.t, "RaiseSequence", func(ctx context.Context) (int64, error) { return c.Copier.RaiseSequence(ctx, signpost, path, to) })
}
