package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/internal/wait"
)

// MaxAbove is the most that [RaiseTokens] takes. Tokens then have room to rise before they
// reach 2^53, past which readers of JSON lose digits.
const MaxAbove = signpost.Limit / 2

// RaiseTokens makes every later token of a namespace higher than above, and reports whether
// it had to change anything. It is for servers that were wiped or restored from a backup,
// whose tokens the resources would refuse.
//
// If there is any lock entry or ephemeral node, it fails with a *[StragglerError]. Sessions that
// are open take a new lease when they learn of the raise, and it waits about ten seconds for that.
func RaiseTokens(ctx context.Context, side Side, above uint64) (raised bool, _ error) {
	resolved, err := side.resolve(driver.Config{})
	if err == nil && above > MaxAbove {
		err = fmt.Errorf("%d is more than the limit, %d", above, uint64(MaxAbove))
	}
	if err != nil {
		return false, core.Invalid(err)
	}
	v := &visitor{side: resolved}
	defer v.close(ctx)
	if _, err := v.open(ctx); err != nil {
		return false, err
	}
	nearby, err := v.baseNearby(ctx)
	if err != nil {
		return false, err
	}
	next, err := v.drawToken(ctx)
	if err != nil {
		return false, err
	}
	var base uint64
	err = v.update(ctx, func(p *signpost.Post) error {
		base = p.Numbering.Base
		switch d, a := p.Departure, p.Arrival; {
		case d.Stage == signpost.Moved:
			return conflictf("the namespace has moved to %s", d.To)
		case d.UnderWay() || a.Stage != "" && a.Stage != signpost.Live:
			return conflictf("the namespace is moving; switch or abort first")
		case p.Numbering.Raise(next) >= above && base >= min(above, nearby): // A lower base than a neighbour's closes paths.
			return nil
		}
		p.Numbering.Base, raised = above, true
		err := v.requireUnused(ctx)
		if _, inUse := errors.AsType[*StragglerError](err); inUse {
			return fmt.Errorf("%w; stop those programs, and raise again", err)
		}
		return err
	})
	if err != nil || !raised && base == 0 {
		return false, err
	}
	// If nothing was raised now, an earlier call may have been interrupted here.
	if _, err := v.announce(ctx, nil); err != nil || !raised {
		return raised, err
	}
	noticed := noticeEnds(ctx)
	if err := v.requireUnused(ctx); err != nil {
		return true, fmt.Errorf("the tokens are raised, but these may have begun before that; restart them: %w", err)
	}
	return true, wait.Sleep(ctx, time.Until(noticed))
}

// baseNearby returns the highest base of the namespaces that overlap this one. It refuses a raise
// beside a move that is under way, or inside a namespace that has moved, since that would close
// the paths of the moving fleet.
func (v *visitor) baseNearby(ctx context.Context) (highest uint64, _ error) {
	neighbours, err := core.Read(ctx, v.session, "", func(ctx context.Context, l port.Lease) ([]signpost.Neighbour, error) {
		_, neighbours, err := signpost.NewReader(l).Read(ctx)
		return neighbours, err
	})
	for _, n := range neighbours {
		if p := n.Post; p.Moving() || n.Path == "/" && (p.Arrival.Stage != "" || p.Departure.Stage == signpost.Moved) {
			return 0, conflictf("the namespace overlaps %q, which is part of a move", n.Namespace)
		}
		highest = max(highest, n.Post.Numbering.Base)
	}
	return highest, err
}

func (v *visitor) requireUnused(ctx context.Context) error {
	c, err := v.liveContents(ctx)
	if err != nil {
		return err
	}
	if err := v.outwaitDeadPasses(ctx); err != nil {
		return err
	}
	passes, err := v.passes(ctx, "")
	if err != nil {
		return err
	}
	return cmp.Or(stragglers(c.users()), stragglersAmong(passes, func(pass) string { return "it is open" }))
}
