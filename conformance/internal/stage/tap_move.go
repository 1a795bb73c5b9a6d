package stage

import (
	"context"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
)

// A tappedMover is a tappedLease for the calls of a move.
type tappedMover struct {
	t     *Tap
	inner port.Mover
}

func (m tappedMover) Namespace() string { return m.inner.Namespace() }
func (m tappedMover) CountsUp() bool    { return m.inner.CountsUp() }

func (m tappedMover) ReadSignpost(ctx context.Context) (driver.Signpost, error) {
	return send(ctx, m.t, "ReadSignpost", m.inner.ReadSignpost)
}

func (m tappedMover) WriteSignpost(ctx context.Context, next driver.Signpost) error {
	return sendOnly(ctx, m.t, "WriteSignpost", func(ctx context.Context) error { return m.inner.WriteSignpost(ctx, next) })
}

func (m tappedMover) WatchSignpost(ctx context.Context) (driver.Signal, error) {
	return send(ctx, m.t, "WatchSignpost", m.inner.WatchSignpost)
}

func (m tappedMover) FindSignposts(ctx context.Context, namespaces []string) ([]driver.FoundSignpost, error) {
	return send(ctx, m.t, "FindSignposts", func(ctx context.Context) ([]driver.FoundSignpost, error) {
		return m.inner.FindSignposts(ctx, namespaces)
	})
}

func (m tappedMover) WriteSignpostAt(ctx context.Context, path string, next driver.Signpost) error {
	return sendOnly(ctx, m.t, "WriteSignpostAt", func(ctx context.Context) error { return m.inner.WriteSignpostAt(ctx, path, next) })
}

func (m tappedMover) ReadTree(ctx context.Context) (driver.Tree, error) {
	return send(ctx, m.t, "ReadTree", m.inner.ReadTree)
}

func (m tappedMover) WriteTree(ctx context.Context, signpost uint64, steps []driver.Step) error {
	return sendOnly(ctx, m.t, "WriteTree", func(ctx context.Context) error { return m.inner.WriteTree(ctx, signpost, steps) })
}

func (m tappedMover) RaiseSequence(ctx context.Context, signpost uint64, path string, to int64) (int64, error) {
	return send(ctx, m.t, "RaiseSequence", func(ctx context.Context) (int64, error) { return m.inner.RaiseSequence(ctx, signpost, path, to) })
}
