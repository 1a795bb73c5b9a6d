package coord

import (
	"context"
	"iter"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
)

// An Election picks one leader among the candidates at a path, in the order
// that they stood. Watching one does not take part in it.
type Election interface {
	// Campaign blocks until the caller leads, under an id of up to 1,024 bytes.
	// ctx bounds the wait, not the term. Releasing the hold resigns. Each call
	// is a candidate of its own.
	Campaign(ctx context.Context, id string) (Hold, error)
	// Leader returns the leader, or ErrNoLeader.
	Leader(ctx context.Context) (Participant, error)
	// Participants returns the leader and then the other candidates, in order.
	Participants(ctx context.Context) ([]Participant, error)
	// Observe yields the leader, now and when it changes. It may merge changes,
	// and rides out what [Nodes] Watch does. For a vacancy it yields ErrNoLeader and goes on.
	// It ends with ctx, or after any other error. In an outage it is silent, so
	// what it last yielded may be long out of date; see [LeaderLatch.LastLeader].
	Observe(ctx context.Context) iter.Seq2[Participant, error]

	sealed()
}

// An ElectionOption configures an [Election].
type ElectionOption func(*core.ElectionConfig)

// WithLockMarker names a candidate's entry as a lock's is named. On ZooKeeper,
// use it to stand against Curator's LeaderSelector; the default suits Curator's
// LeaderLatch. Clients of this package exclude each other either way.
func WithLockMarker() ElectionOption {
	return core.ElectionOption(func(c *core.Claim) { c.Kind = driver.Lock })
}

func (s session) Election(path string, opts ...ElectionOption) Election {
	return election{newLine(s.core, core.Claim{Path: path, Kind: driver.Latch, Role: core.Leader}, opts)}
}

type election struct{ line }

func (e election) Campaign(ctx context.Context, id string) (Hold, error) {
	claim := e.claim
	claim.ID = id
	return e.acquire(ctx, "campaign", claim)
}

func (e election) Leader(ctx context.Context) (Participant, error) {
	return leaderOf(e.participants(ctx, 1))
}

func (e election) Observe(ctx context.Context) iter.Seq2[Participant, error] {
	return func(yield func(Participant, error) bool) {
		for head, err := range e.observe(ctx, 1) {
			if !yield(leaderOf(head, err)) {
				return
			}
		}
	}
}

func leaderOf(head []Participant, err error) (Participant, error) {
	switch {
	case err != nil:
		return Participant{}, err
	case len(head) == 0:
		return Participant{}, ErrNoLeader
	}
	return head[0], nil
}
