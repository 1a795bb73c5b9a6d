package consul

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/hedge"
	"github.com/coord/coord/internal/kit/hosts"
	"github.com/coord/coord/internal/wait"
)

// A link is a session's use of one agent, until that fails it.
type link struct {
	*agent
	turn   int // the agent's place among the hosts
	ctx    context.Context
	cancel context.CancelFunc
}

func (c *conn) openLink(ctx context.Context, cancel context.CancelFunc, turn int) *link {
	return &link{agent: c.agents[turn], turn: turn, ctx: ctx, cancel: cancel}
}

func (c *conn) route() *link { return c.links.Current(c.ctx) }

// drop moves on to the next agent of the session's cluster, unless the link has ended already.
func (c *conn) drop(k *link) {
	turn := (k.turn + 1) % len(c.agents)
	for turn != k.turn && !c.home.admits(c.agents[turn].key.addr) {
		turn = (turn + 1) % len(c.agents)
	}
	if c.links.Leave(k, turn) {
		k.end()
	}
}

// end ends the blocking queries on a link that the session has left.
func (k *link) end() {
	k.hangUp() // First, so that no caller whom the cancel wakes takes a silent connection.
	k.cancel()
}

// anyAgent has some agent do what is safe to do twice, and stays with that agent. The
// session's own has a head start, so that a slow cluster is not asked several times over.
func (c *conn) anyAgent(ctx context.Context, headStart time.Duration, do func(context.Context, *agent) error) error {
	k := c.route()
	alone, giveWay := context.WithTimeout(ctx, headStart)
	defer giveWay()
	round := hosts.Search{First: k.turn, Count: len(c.agents), HeadStart: hedge.Stagger}
	answer, turn, failures := hosts.Find(ctx, round, func(ctx context.Context, turn int) (answer, failure error) {
		if turn != k.turn {
			if err := wait.For(ctx, alone.Done()); err != nil {
				return nil, err
			}
		}
		err := c.admit(ctx, c.agents[turn])
		if err == nil {
			err = do(ctx, c.agents[turn])
		}
		if err == nil || errors.Is(err, driver.ErrLeaseGone) { // Any agent would say the same.
			return err, nil
		}
		giveWay()
		return nil, err
	}, func(error) {})
	if failures == nil {
		if left := c.links.Prefer(turn); left != nil {
			left.end()
		}
		return answer
	}
	if unanswered(ctx, failures[0]) {
		c.drop(k)
	}
	// What an agent has said tells more than another's silence.
	said := slices.IndexFunc(failures, func(err error) bool { return !errors.Is(err, ctx.Err()) })
	return failures[max(said, 0)]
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
