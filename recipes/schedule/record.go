package schedule

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"time"
)

const (
	// maxSkew is how far a clock may be from the record before one of them counts as wrong.
	maxSkew = time.Minute
	maxGaps = 8
)

// A record says which ticks may still start: those after Through, and those in a gap. A
// tick leaves that set when it starts, and nothing puts it back.
type record struct {
	Through time.Time `json:"through"`
	// Running has started and not finished. Whoever gets the lock and finds it, runs it again.
	Running time.Time `json:"running,omitzero"`
	Gaps    []gap     `json:"gaps,omitempty"` // in order
	// Schedule is the id of the schedule that wrote the record. See [roster].
	Schedule string `json:"schedule,omitempty"`
	Token    uint64 `json:"token,omitempty"` // of the last job
}

// A gap is a long stretch that was skipped. A replica cannot tell a long outage from its
// own clock being far ahead, and in that case the others must not have to wait until their
// clocks get there. So a replica whose present lies in a gap goes on in it.
type gap struct {
	After time.Time `json:"after"`
	Until time.Time `json:"until"`
}

func (g gap) length() time.Duration { return g.Until.Sub(g.After) }

// gapAt returns the first gap that ends well after now, or -1. Clocks that differ by
// less than maxSkew see none, so they run the ticks in order.
func (r record) gapAt(now time.Time) int {
	return slices.IndexFunc(r.Gaps, func(g gap) bool { return g.Until.Sub(now) > maxSkew })
}

// position returns the time after which the ticks are open, to a clock that says now.
func (r record) position(now time.Time) time.Time {
	if i := r.gapAt(now); i >= 0 {
		return r.Gaps[i].After.UTC()
	}
	return r.Through.UTC()
}

// apply returns the record after a plan that was made from its position.
func (r record) apply(p plan, now time.Time) record {
	r.Gaps, r.Running = slices.Clone(r.Gaps), p.tick
	position := &r.Through
	if i := r.gapAt(now); i >= 0 {
		position = &r.Gaps[i].After
	}
	skipped := gap{*position, now}
	if *position = now; !p.tick.IsZero() {
		*position, skipped.Until = p.tick, p.tick.Add(-1)
	}
	if p.skipped > 0 && skipped.length() > maxSkew {
		r.Gaps = append(r.Gaps, skipped)
	}
	if len(r.Gaps) > maxGaps { // To forget one only closes more ticks.
		slices.SortFunc(r.Gaps, func(a, b gap) int { return cmp.Compare(b.length(), a.length()) })
		r.Gaps = r.Gaps[:maxGaps]
	}
	slices.SortFunc(r.Gaps, func(a, b gap) int { return a.After.Compare(b.After) })
	return r
}

func decode(data []byte) (r record, err error) {
	if err := json.Unmarshal(data, &r); err != nil {
		return r, err
	}
	if r.Through.IsZero() {
		return r, errors.New(`"through" is missing`)
	}
	var times []time.Time
	for _, g := range r.Gaps {
		times = append(times, g.After, g.Until)
	}
	if !slices.IsSortedFunc(append(times, r.Through), time.Time.Compare) {
		return r, errors.New(`"gaps" are out of order`)
	}
	return r, nil
}
