package barrier

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/internal/recipe"
)

// ready is the child that opens a double barrier. Every other child is a member.
const ready = "ready"

// A Double is a barrier at both ends of some work: its members start together
// and finish together. It can be used again once they have left, and is safe for
// concurrent use.
type Double struct {
	site recipe.Site
	size int
}

// NewDouble returns the double barrier at a path, which opens for size members.
// More may enter while it is open. It touches no server. The size is not stored,
// so all who use the path must give the same.
func NewDouble(session coord.Session, path string, size int) (*Double, error) {
	site, err := recipe.AtNode(session, path)
	if err != nil {
		return nil, err
	}
	if size < 1 {
		return nil, recipe.Invalid("a double barrier needs at least one member, not %d", size)
	}
	if err := site.Child(core.NewUUID()).Check(); err != nil {
		return nil, err
	}
	return &Double{site, size}, nil
}

// A Member is inside a double barrier. Once its hold is lost or released, the
// others no longer wait for it.
type Member struct {
	coord.Hold
	site recipe.Site // the barrier's
	name string
}

// Enter adds a member, and waits until there are enough. ctx bounds the wait, not
// the hold. A call that fails no longer counts.
func (d *Double) Enter(ctx context.Context) (*Member, error) {
	var m *Member
	name := core.NewUUID() // One for all tries, or a lost lease's node would count beside the next.
	err := d.site.Repeat(ctx, coord.ErrLost, func() (err error) {
		m, err = d.enter(ctx, name)
		return err
	})
	return m, d.site.Failed("enter", err)
}

func (d *Double) enter(ctx context.Context, name string) (*Member, error) {
	if err := d.closeIfDeserted(ctx); err != nil {
		return nil, err
	}
	site := d.site.Child(name)
	hold, err := site.HoldUnique(site.Label(ctx, "barrier"), nil)
	if err != nil {
		return nil, err
	}
	if err = recipe.Under(ctx, hold, d.awaitOpen); err == nil {
		err = hold.Err()
	}
	if err != nil {
		d.site.Drop(ctx, hold)
		return nil, err
	}
	return &Member{hold, d.site, name}, nil
}

// closeIfDeserted ends a round whose members all went without Leave.
func (d *Double) closeIfDeserted(ctx context.Context) error {
	deserted := func() (bool, error) {
		children, err := d.site.Children(ctx)
		return slices.Equal(children, []string{ready}), err
	}
	if yes, err := deserted(); !yes {
		return err
	}
	// Only a listing that follows the read of the ready node speaks of that node's round.
	return closeRound(ctx, d.site, func(coord.Node) (bool, error) { return deserted() })
}

func (d *Double) awaitOpen(ctx context.Context) error {
	for children, err := range d.site.Nodes().WatchChildren(ctx, d.site.Path) {
		switch {
		case errors.Is(err, coord.ErrNoNode): // The hold is about to end.
		case err != nil || slices.Contains(children, ready):
			return err
		case len(children) >= d.size:
			return d.site.Child(ready).Ensure(ctx)
		}
	}
	return ctx.Err()
}

// Leave releases the hold, and waits until all who were inside at the call have
// left or lost their holds. It returns [coord.ErrLost] if this one was lost.
// Whatever it returns, the member is out. The wait outlasts the hold, so ctx must
// not come from the hold's context.
func (m *Member) Leave(ctx context.Context) error {
	defer m.site.Drop(ctx, m.Hold)
	// A move waits for a lost hold's release, and this call would wait for the move.
	defer context.AfterFunc(m.Context(), func() { core.ReleaseInBackground(m.site.Core(), m.Hold) })()
	return m.site.Failed("leave", m.leave(ctx))
}

func (m *Member) leave(ctx context.Context) error {
	// Read while this member is inside, so that all of it belongs to this round.
	var round map[string]uint64
	err := recipe.Under(ctx, m.Hold, func(ctx context.Context) (err error) {
		round, err = m.others(ctx)
		return err
	})
	if err != nil {
		return err
	}
	opened, isOpen := round[ready]
	delete(round, ready)

	// Curator's members rely on the lowest name being the last to go.
	others := slices.Sorted(maps.Keys(round))
	if len(others) > 0 && others[0] < m.name {
		m.site.Drop(ctx, m.Hold)
	}
	for _, name := range others {
		if err := m.site.Child(name).AwaitGone(ctx, round[name]); err != nil {
			return err
		}
	}
	if m.site.Drop(ctx, m.Hold); ctx.Err() != nil {
		return ctx.Err()
	}
	if isOpen {
		err = closeRound(ctx, m.site, func(node coord.Node) (bool, error) { return node.Created == opened, nil })
	}
	return errors.Join(m.Release(), err)
}

// others returns the Created value of each of the barrier's children but this one.
func (m *Member) others(ctx context.Context) (map[string]uint64, error) {
	children, err := m.site.Children(ctx)
	round := map[string]uint64{}
	for _, name := range children {
		if name == m.name {
			continue
		}
		node, err := m.site.Nodes().Get(ctx, m.site.Child(name).Path)
		if err == nil {
			round[name] = node.Created
		} else if !errors.Is(err, coord.ErrNoNode) {
			return nil, err
		}
	}
	return round, err
}

// closeRound deletes a barrier's ready node if its round is over, and never a later round's.
func closeRound(ctx context.Context, barrier recipe.Site, isOver func(ready coord.Node) (bool, error)) error {
	site := barrier.Child(ready)
	return site.Repeat(ctx, coord.ErrUnknownOutcome, func() error {
		node, err := site.Nodes().Get(ctx, site.Path)
		if err != nil {
			return recipe.Ignore(err, coord.ErrNoNode)
		}
		if over, err := isOver(node); !over {
			return err
		}
		err = site.Nodes().Delete(ctx, site.Path, coord.IfUnchanged(node))
		return recipe.Ignore(recipe.Ignore(err, coord.ErrBadVersion), coord.ErrNoNode)
	})
}
