package consul

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/hedge"
)

// A link is a session's use of one agent, until that fails it.
type link struct {
	*agent
	turn   int // the agent's place among the hosts
	ctx    context.Context
	cancel context.CancelFunc
}

func (c *conn) route() *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link == nil {
		c.link = &link{agent: c.agents[c.turn], turn: c.turn}
		c.link.ctx, c.link.cancel = context.WithCancel(c.ctx)
	}
	return c.link
}

// drop moves on to the next agent of the session's cluster, unless the link has ended already.
func (c *conn) drop(k *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != k {
		return
	}
	turn := (c.turn + 1) % len(c.agents)
	for turn != c.turn && !c.home.admits(c.agents[turn].key.addr) {
		turn = (turn + 1) % len(c.agents)
	}
	c.moveTo(turn)
}

// moveTo ends the link, and the blocking queries on it. The caller holds c.mu.
func (c *conn) moveTo(turn int) {
	if k := c.link; k != nil {
		k.cancel()
		k.hangUp()
	}
	c.link, c.turn = nil, turn
}

// anyAgent has some agent do what is safe to do twice, and stays with that agent. The
// session's own has a head start, so that a slow cluster is not asked several times over.
func (c *conn) anyAgent(ctx context.Context, headStart time.Duration, do func(context.Context, *agent) error) error {
	k := c.route()
	alone, giveWay := context.WithTimeout(ctx, headStart)
	defer giveWay()
	errs := make([]error, len(c.agents))
	won, err := hedge.First(ctx, len(c.agents), func(ctx context.Context, i int) (int, error) {
		if i > 0 {
			select {
			case <-alone.Done():
			case <-ctx.Done():
				return i, ctx.Err()
			}
		}
		a := c.agents[(k.turn+i)%len(c.agents)]
		if errs[i] = c.admit(ctx, a); errs[i] == nil {
			errs[i] = do(ctx, a)
		}
		if errs[i] == nil || errors.Is(errs[i], driver.ErrLeaseGone) { // Any agent would say the same.
			return i, nil
		}
		giveWay()
		return i, errs[i]
	}, func(int) {})

	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		if turn := (k.turn + won) % len(c.agents); turn != c.turn {
			c.moveTo(turn)
		}
		return errs[won]
	}
	if unanswered(ctx, errs[0]) {
		c.drop(k)
	}
	// What an agent has said tells more than another's silence.
	said := slices.IndexFunc(errs, func(err error) bool { return err != nil && !errors.Is(err, ctx.Err()) })
	return errs[max(said, 0)]
}

// findAgent moves to an agent that reaches the leader. It asks with a read, since
// asking several for a session would leave some behind.
func (c *conn) findAgent(ctx context.Context) error {
	if len(c.agents) == 1 {
		return nil
	}
	const nobody = "00000000-0000-0000-0000-000000000000"
	return c.anyAgent(ctx, 0, func(ctx context.Context, a *agent) error {
		if _, err := a.knows(ctx, nobody); !driverr.Answered(err) {
			return err
		}
		return nil // Creating the session will meet the same refusal, and explain it.
	})
}
