package group

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/internal/recipe"
)

// rejoinPause paces a member whose retry policy has given up, or whose id is in use.
const rejoinPause = 100 * time.Millisecond

// A Member stays in a group until it is closed. If its lease is lost or its node
// deleted, it comes back by itself, whatever the retry policy. It is safe for
// concurrent use.
type Member struct {
	site    recipe.Site
	ctx     context.Context // ends when the member stops, with the reason as its cause
	stop    context.CancelCauseFunc
	stopped chan struct{}
	setting chan struct{} // gives calls to SetData their turns

	mu       sync.Mutex
	data     []byte
	hold     *core.NodeHold // the latest, even if ended
	replaced chan struct{}  // closed when hold is
}

// Join adds a member, whose id must be one segment of a path. If the id is in
// use, as it is for a while after a crash, Join waits until it is free. ctx bounds
// the wait, not the membership.
func (g *Group) Join(ctx context.Context, id string, data []byte) (*Member, error) {
	if id == "" || strings.Contains(id, "/") {
		return nil, recipe.Invalid("member id %.100q is empty or has a slash", id)
	}
	site := g.site.Child(id)
	if err := errors.Join(site.Check(), recipe.CheckSize(data, coord.MaxDataSize)); err != nil {
		return nil, err
	}
	m := &Member{
		site:     site,
		stopped:  make(chan struct{}),
		setting:  make(chan struct{}, 1),
		data:     bytes.Clone(data),
		replaced: make(chan struct{}),
	}
	hold, err := m.join(ctx)
	if err != nil {
		return nil, site.Failed("join", err)
	}
	m.ctx, m.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	go m.stay(hold)
	return m, nil
}

// join makes the member's node, once no other has its path.
func (m *Member) join(ctx context.Context) (*core.NodeHold, error) {
	for {
		m.mu.Lock()
		data := m.data
		m.mu.Unlock()
		hold, err := m.site.Hold(ctx, data)
		if err == nil {
			m.mu.Lock()
			defer m.mu.Unlock()
			close(m.replaced)
			m.hold, m.replaced = hold, make(chan struct{})
			return hold, nil
		}
		if !errors.Is(err, coord.ErrExists) {
			return nil, err
		}
		if node, err := m.site.Nodes().Get(ctx, m.site.Path); err != nil {
			m.pause(ctx) // The next attempt reports an error that lasts.
		} else if err := m.site.AwaitGone(ctx, node.Created); err != nil {
			return nil, err
		}
	}
}

// stay replaces each hold that ends, until the member stops.
func (m *Member) stay(hold *core.NodeHold) {
	defer close(m.stopped)
	for {
		select {
		case <-hold.Context().Done():
		case <-m.ctx.Done():
		}
		_ = hold.Release() // Its context has told of any loss.
		next, err := m.join(m.ctx)
		switch {
		case err == nil:
			hold = next
		case errors.Is(err, coord.ErrUnavailable) && m.ctx.Err() == nil:
			m.pause(m.ctx)
		default:
			m.stop(m.site.Failed("rejoin", err))
			return
		}
	}
}

func (m *Member) pause(ctx context.Context) {
	select {
	case <-time.After(rejoinPause):
	case <-m.site.Core().Context().Done():
	case <-ctx.Done():
	}
}

// Await waits until the member is in the group, and returns the hold on that
// stay. Releasing it makes the member leave and come back. Await fails once the
// member or its session is closed, or the server has refused to take it back.
func (m *Member) Await(ctx context.Context) (coord.Hold, error) {
	hold, err := m.await(ctx)
	if err != nil {
		return nil, err
	}
	return hold, nil
}

func (m *Member) await(ctx context.Context) (*core.NodeHold, error) {
	for {
		m.mu.Lock()
		hold, replaced := m.hold, m.replaced
		m.mu.Unlock()
		switch {
		case m.ctx.Err() != nil:
			return nil, context.Cause(m.ctx)
		case hold.Err() == nil:
			return hold, nil
		}
		select {
		case <-replaced:
		case <-m.ctx.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// SetData replaces the member's data, also for the times that it comes back.
// After an error the data may be either the old or the new.
func (m *Member) SetData(ctx context.Context, data []byte) error {
	if err := recipe.CheckSize(data, coord.MaxDataSize); err != nil {
		return err
	}
	select {
	case m.setting <- struct{}{}:
		defer func() { <-m.setting }()
	case <-ctx.Done():
		return m.site.Failed("set", ctx.Err())
	}
	data = bytes.Clone(data)
	m.mu.Lock()
	m.data = data
	m.mu.Unlock()
	for {
		hold, err := m.await(ctx)
		if err != nil {
			return err
		}
		// Only this member writes the node, so writing it again undoes nothing.
		err = m.site.Repeat(ctx, coord.ErrUnknownOutcome, func() error { return hold.Set(ctx, data) })
		if !errors.Is(err, coord.ErrLost) {
			return m.site.Failed("set", err)
		}
	}
}

// Close leaves the group. It waits for the server as a hold's Release does. It
// is safe to repeat, and returns nil.
func (m *Member) Close() error {
	m.stop(m.site.Failed("member", coord.ErrClosed))
	<-m.stopped
	return nil
}
