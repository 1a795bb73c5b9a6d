package group

import (
	"context"
	"strings"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/internal/recipe"
	"github.com/coord/coord/recipes/presence"
)

// A Member stays in a group until it is closed. If its lease is lost or its node
// deleted, it comes back by itself, whatever the retry policy. It rides out
// denials and refusals. It is safe for concurrent use.
type Member struct{ node *presence.Node }

// Join adds a member, whose id must be one segment of a path. If the id is in
// use, as it is for a while after a crash, Join waits until it is free. ctx bounds
// the wait, not the membership.
func (g *Group) Join(ctx context.Context, id string, data []byte) (*Member, error) {
	if id == "" || strings.Contains(id, "/") {
		return nil, recipe.Invalid("member id %.100q is empty or has a slash", id)
	}
	site := g.site.Child(id)
	node, err := presence.Keep(site.Label(ctx, "member"), site.Session, site.Path, data)
	if err != nil {
		return nil, err
	}
	return &Member{node}, nil
}

// Await waits until the member is in the group, and returns the hold on that
// stay. The hold can fence writes, as with [coord.IfHeld]. Releasing it makes the
// member leave and come back. Await fails once Done is closed.
func (m *Member) Await(ctx context.Context) (coord.Hold, error) { return m.node.Await(ctx) }

// SetData replaces the member's data, also for the times that it comes back.
// After an error the data may be either the old or the new.
func (m *Member) SetData(ctx context.Context, data []byte) error { return m.node.SetData(ctx, data) }

// Done is closed when the member has left for good. A lost lease does not end it.
func (m *Member) Done() <-chan struct{} { return m.node.Done() }

// Err returns nil until Done is closed, and then why: [coord.ErrClosed] for the member or its
// session, [coord.ErrMoved], or another error that keeps the member from coming back.
func (m *Member) Err() error { return m.node.Err() }

// Close leaves the group. It waits for the server as a hold's Release does. It
// is safe to repeat, and returns nil.
func (m *Member) Close() error { return m.node.Close() }
