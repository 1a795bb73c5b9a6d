package coord

import (
	"context"
	"iter"
	"math"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/rules"
)

// everyone is the limit that leaves no participant out.
const everyone = math.MaxInt

// A line is what locks and elections have in common: the queue at a path.
type line struct {
	s     *core.Session
	claim core.Claim
	err   error // what is wrong with the claim
}

func newLine[Config core.LockConfig | core.ElectionConfig, O ~func(*Config)](s *core.Session, claim core.Claim, opts []O) line {
	err := core.Configure(&claim, opts)
	return line{s, claim, err}
}

func (line) sealed() {}

func (l line) acquire(ctx context.Context, op string, claim core.Claim) (Hold, error) {
	if l.err != nil {
		return nil, l.err
	}
	hold, err := l.s.Acquire(ctx, claim)
	if err != nil {
		return nil, failed(op, claim.Path, err)
	}
	return hold, nil
}

func (l line) Participants(ctx context.Context) ([]Participant, error) {
	return l.participants(ctx, everyone)
}

func (l line) participants(ctx context.Context, limit int) ([]Participant, error) {
	if l.err != nil {
		return nil, l.err
	}
	list, err := core.Read(ctx, l.s, l.claim.Path, l.list(limit))
	return list, failed("list", l.claim.Path, err)
}

func (l line) list(limit int) core.Query[[]Participant] {
	return func(ctx context.Context, lease port.Lease) ([]Participant, error) {
		entries, err := lease.List(ctx, l.claim.Path, limit)
		if err != nil {
			return nil, err
		}
		entries = entries[:min(limit, len(entries))]
		holders := rules.Holders(entries)
		list := make([]Participant, len(entries))
		for i, e := range entries {
			list[i] = Participant{ID: string(e.Data), Token: e.Token, Holding: i < holders}
		}
		return list, nil
	}
}

// observe follows the first participants, up to limit.
func (l line) observe(ctx context.Context, limit int) iter.Seq2[[]Participant, error] {
	watch := func(ctx context.Context, lease port.Lease) (driver.Signal, error) {
		return lease.WatchLine(ctx, l.claim.Path)
	}
	return func(yield func([]Participant, error) bool) {
		if l.err != nil {
			yield(nil, l.err)
			return
		}
		for list, err := range core.Follow(ctx, l.s, l.claim.Path, watch, l.list(limit), slices.Equal) {
			if !yield(slices.Clone(list), failed("observe", l.claim.Path, err)) {
				return
			}
		}
	}
}
