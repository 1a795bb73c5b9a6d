package move

import (
	"cmp"
	"context"
	"fmt"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/signpost"
)

// MaxAbove is the most that [RaiseTokens] takes. Tokens then have room to rise before they
// reach 2^53, past which readers of JSON lose digits.
const MaxAbove = signpost.Limit / 2

// RaiseTokens makes every later token of a namespace higher than above, and reports whether
// it had to change anything. It is for servers that were wiped or restored from a backup,
// whose tokens the resources would refuse.
//
// A session learns of it with its next lease, so stop the fleet first. If there is any lock
// entry or ephemeral node, it fails with a *[StragglerError].
func RaiseTokens(ctx context.Context, side Side, above uint64) (raised bool, _ error) {
	resolved, err := side.resolve(driver.Config{})
	if err == nil && above > MaxAbove {
		err = fmt.Errorf("%d is more than the limit, %d", above, uint64(MaxAbove))
	}
	if err != nil {
		return false, core.Invalid(err)
	}
	v := &visitor{side: resolved}
	defer v.close()
	if _, err := v.open(ctx); err != nil {
		return false, err
	}
	next, err := v.drawToken(ctx)
	if err != nil {
		return false, err
	}
	err = v.update(ctx, func(p *signpost.Post) error {
		switch d, a := p.Departure, p.Arrival; {
		case d.Stage == signpost.Moved:
			return conflictf("the namespace has moved to %s", d.To)
		case d.UnderWay() || a.Stage != "" && a.Stage != signpost.Live:
			return conflictf("the namespace is moving; switch or abort first")
		case p.Numbering.Raise(next) >= above:
			return nil
		}
		p.Numbering.Base, raised = above, true
		return v.requireUnused(ctx)
	})
	if err != nil || !raised {
		return false, err
	}
	if err := v.requireUnused(ctx); err != nil {
		return true, fmt.Errorf("the tokens are raised, but these may have begun before that; restart them: %w", err)
	}
	return true, nil
}

func (v *visitor) requireUnused(ctx context.Context) error {
	c, err := v.liveContents(ctx)
	if err != nil {
		return err
	}
	if _, err := v.outwaitOverdue(ctx, signpost.Passes); err != nil {
		return err
	}
	passes, err := v.passes(ctx, "")
	if err != nil {
		return err
	}
	return cmp.Or(stragglers(c.users()), stragglersAmong(passes, func(pass) string { return "it is open" }))
}
