// Package presence keeps an ephemeral node on the server for as long as a process
// wants it there, through lost leases, as Curator's PersistentNode does.
package presence

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/internal/recipe"
)

// retryPause paces a node whose retry policy has given up, or whose path is in use.
const retryPause = 100 * time.Millisecond

// A Node stays on the server until it is closed, or its process dies. If its lease is
// lost or someone deletes it, it comes back by itself, whatever the retry policy. It rides
// out denials and refusals. It is safe for concurrent use.
type Node struct {
	site    recipe.Site
	ctx     context.Context // ends when the node is closed or can never come back, with the reason as its cause
	stop    context.CancelCauseFunc
	stopped chan struct{}
	setting chan struct{} // gives calls to SetData their turns

	mu       sync.Mutex
	data     []byte
	hold     *core.NodeHold // the latest, even if ended
	replaced chan struct{}  // closed when hold is
}

// Keep makes the node, and any missing ancestors. If the path is in use, as it is for
// a while after a crash, Keep waits until it is free. ctx bounds the wait, not the
// node's life.
func Keep(ctx context.Context, session coord.Session, path string, data []byte) (*Node, error) {
	site, err := recipe.AtNode(session, path)
	if err = errors.Join(err, recipe.CheckSize(data, coord.MaxDataSize)); err != nil {
		return nil, err
	}
	ctx = site.Label(ctx, "presence")
	n := &Node{
		site:     site,
		stopped:  make(chan struct{}),
		setting:  make(chan struct{}, 1),
		data:     bytes.Clone(data),
		replaced: make(chan struct{}),
	}
	hold, err := n.create(ctx, ctx)
	if err != nil {
		return nil, site.Failed("keep", err)
	}
	n.ctx, n.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	go n.stay(hold)
	return n, nil
}

// create makes the node, once no other has its path. It waits for that under watching, which ends with ctx.
func (n *Node) create(ctx, watching context.Context) (*core.NodeHold, error) {
	for {
		n.mu.Lock()
		data := n.data
		n.mu.Unlock()
		hold, err := n.site.Hold(ctx, data)
		if err == nil {
			n.mu.Lock()
			defer n.mu.Unlock()
			close(n.replaced)
			n.hold, n.replaced = hold, make(chan struct{})
			return hold, nil
		}
		if !errors.Is(err, coord.ErrExists) {
			return nil, err
		}
		node, err := n.site.Nodes().Get(ctx, n.site.Path)
		if err == nil {
			err = n.site.AwaitGone(watching, node.Created)
		} else if !core.IsRebuff(err) {
			n.pause(ctx) // The next attempt reports an error that lasts.
			continue
		}
		if err != nil {
			return nil, err
		}
	}
}

// stay replaces each hold that ends, until the node is closed or can never come back.
func (n *Node) stay(hold *core.NodeHold) {
	defer close(n.stopped)
	task := n.site.Core().Task(core.Forever)
	rider, watching := task.Rider(n.site.Path), task.Adopt(n.ctx)
	for {
		select {
		case <-hold.Context().Done():
		case <-n.ctx.Done():
		}
		_ = hold.Release() // Its context has told of any loss.
		next, err := n.create(n.ctx, watching)
		switch {
		case err == nil:
			hold = next
			rider.Progress()
		case n.ctx.Err() == nil && rider.RideOut(n.ctx, err):
		case errors.Is(err, coord.ErrUnavailable) && n.ctx.Err() == nil:
			n.pause(n.ctx)
		default:
			n.stop(n.site.Failed("keep", err))
			return
		}
	}
}

func (n *Node) pause(ctx context.Context) {
	select {
	case <-time.After(retryPause):
	case <-n.site.Core().Context().Done():
	case <-ctx.Done():
	}
}

// Await waits until the node is there, and returns the hold on that stay. The hold can fence
// writes, as with [coord.IfHeld]. Releasing it makes the node go and come back. Await fails
// once Done is closed.
func (n *Node) Await(ctx context.Context) (coord.Hold, error) {
	hold, err := n.await(ctx)
	if err != nil {
		return nil, err
	}
	return hold, nil
}

func (n *Node) await(ctx context.Context) (*core.NodeHold, error) {
	for {
		n.mu.Lock()
		hold, replaced := n.hold, n.replaced
		n.mu.Unlock()
		switch {
		case n.ctx.Err() != nil:
			return nil, context.Cause(n.ctx)
		case hold.Err() == nil:
			return hold, nil
		}
		select {
		case <-replaced:
		case <-n.ctx.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// SetData replaces the node's data, also for the times that it comes back.
// After an error the data may be either the old or the new.
func (n *Node) SetData(ctx context.Context, data []byte) error {
	if err := recipe.CheckSize(data, coord.MaxDataSize); err != nil {
		return err
	}
	select {
	case n.setting <- struct{}{}:
		defer func() { <-n.setting }()
	case <-ctx.Done():
		return n.site.Failed("set", ctx.Err())
	}
	data = bytes.Clone(data)
	n.mu.Lock()
	n.data = data
	n.mu.Unlock()
	for {
		hold, err := n.await(ctx)
		if err != nil {
			return err
		}
		// Nobody else writes the node, so writing it again undoes nothing.
		err = n.site.Repeat(ctx, coord.ErrUnknownOutcome, func() error { return core.SetHeldNode(ctx, hold, data) })
		if !errors.Is(err, coord.ErrLost) {
			return n.site.Failed("set", err)
		}
	}
}

// Done is closed when the node has ended for good. A lost lease does not end it.
func (n *Node) Done() <-chan struct{} { return n.ctx.Done() }

// Err returns nil until Done is closed, and then why: [coord.ErrClosed] for the node or its
// session, [coord.ErrMoved], or another error that keeps the node from coming back.
func (n *Node) Err() error { return context.Cause(n.ctx) }

// Close deletes the node. It waits for the server as a hold's Release does. It
// is safe to repeat, and returns nil.
func (n *Node) Close() error {
	n.stop(n.site.Failed("keep", coord.ErrClosed))
	<-n.stopped
	return nil
}
