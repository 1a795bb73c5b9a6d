package consul

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/epochs"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/kit/longlines"
	"github.com/coord/coord/internal/kit/seats"
	"github.com/coord/coord/internal/names"
)

// sessionID is the form that Consul promises. An id goes into URLs and the names of entries.
var sessionID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// ttlBounds matches the refusal of a TTL: "must be between [10s=24h0m0s]".
var ttlBounds = regexp.MustCompile(`must be between \[([^=]+)=`)

type lease struct {
	*kvtree.Tree
	*conn
	id      string
	timeout time.Duration

	// A join applies only while epochKey has the ModifyIndex in epoch. So writing
	// that key starts a new epoch, and turns away the joins on their way.
	epochKey string
	epoch    epochs.Counter

	seats   seats.Chart
	long    longlines.Set
	acls    acls
	guesses guesses
	looks   looks
	mark    mark // used by Sweep alone
}

func (c *conn) OpenLease(ctx context.Context, _ func(error)) (driver.Lease, error) {
	if err := c.findAgent(ctx); err != nil {
		return nil, err
	}
	if !c.opts.AgentSession {
		if err := c.refuseAgentsNode(ctx); err != nil {
			return nil, err
		}
	}
	l := &lease{conn: c, timeout: c.cfg.SessionTimeout}
	err := l.create(ctx)
	if bounds := ttlBounds.FindStringSubmatch(fmt.Sprint(err)); bounds != nil {
		if least, _ := time.ParseDuration(bounds[1]); least > l.timeout {
			l.timeout = least
			err = l.create(ctx)
		}
	}
	if err != nil && strings.Contains(err.Error(), missingNode) {
		if c.home.isSettled() { // Every session has ended with the node, and before its time.
			c.memory.noteLapse()
		}
		if err = c.register(ctx); err == nil {
			err = l.create(ctx)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := c.clusters.Await(ctx, c.addrs); err != nil {
		_ = l.Close(ctx) // It owns nothing, and expires by itself.
		return nil, err
	}
	l.epochKey = c.key("/" + names.Reserved + "/fences/" + l.id)
	l.Tree = kvtree.New(keys{l})
	if c.opts.NativeLocks {
		return &nativeLease{lease: l, locked: map[string]uint64{}}, nil
	}
	return l, nil
}

func (l *lease) create(ctx context.Context) error {
	// The client drops a lock delay of zero, and sends this one as zero.
	session := &api.SessionEntry{Name: "coord", TTL: l.timeout.String(), Behavior: api.SessionBehaviorDelete, LockDelay: -1}
	node := "the agent's node"
	if !l.opts.AgentSession {
		session.Node, node = catalogNode, fmt.Sprintf("the node %q", catalogNode)
	}
	k := l.route()
	err := l.doOn(ctx, k, vitalLane, func(ctx context.Context, client *api.Client) (err error) {
		l.id, _, err = client.Session().CreateNoChecks(session, new(api.WriteOptions).WithContext(ctx))
		return err
	})
	switch {
	case l.opts.AgentSession && err != nil && strings.Contains(err.Error(), missingNode):
		return fmt.Errorf("%w: the agent has not registered its node yet", driver.ErrUnavailable)
	case errors.Is(err, errForbidden):
		return fmt.Errorf("%w: the token must be valid, with session:write on %s", err, node)
	case err == nil && !sessionID.MatchString(l.id):
		return fmt.Errorf("%w: the new session's id is %.50q, which is not one of Consul's", driver.ErrUnavailable, l.id)
	case err == nil:
		l.home.settle(l.id, k.key.addr)
		l.memory.timeout.Store(int64(l.timeout))
	}
	return err
}

func (l *lease) Timeout() time.Duration { return l.timeout }

// Renew turns to the other agents before the core would give up on it, so that a
// silent one suspends nobody.
func (l *lease) Renew(ctx context.Context) (time.Time, error) {
	since := time.Now()
	if err := l.clusters.Err(); err != nil {
		return since, err
	}
	return since, l.anyAgent(ctx, l.timeout/10, l.renew)
}

// A session is the part of Consul's record of one that a lease relies on.
type session struct{ ID, TTL string }

// renew follows the renewal, which the leader serves alone, with a read that needs
// a quorum. Both go to one agent, since another may follow another leader.
func (l *lease) renew(ctx context.Context, a *agent) error {
	var renewed, found []session
	renewal := a.insist(ctx, put("/v1/session/renew/"+l.id, struct{}{}, &renewed))
	if renewal != nil && !errors.Is(renewal, errNotFound) {
		return renewal
	}
	var index uint64
	before := l.memory.sessions.Highest()
	if err := a.insist(ctx, readSession(l.id, &found, &index)); err != nil {
		return err
	}
	l.memory.sessions.Check(index, before, l.memory.noteLapse)
	switch {
	case len(found) == 0:
		return driver.ErrLeaseGone
	case renewal != nil:
		return fmt.Errorf("%w: a new leader has not caught up", driver.ErrUnavailable)
	case len(renewed) == 0 || renewed[0].ID != l.id || found[0].ID != l.id:
		return fmt.Errorf("%w: the answer to a renewal is not about this session", driver.ErrUnavailable)
	}
	if ttl, _ := time.ParseDuration(renewed[0].TTL); ttl < l.timeout {
		return fmt.Errorf("%w: the session has the TTL %.20q, and not the %v that was asked for", driver.ErrRefused, renewed[0].TTL, l.timeout)
	}
	return nil
}

func readSession(id string, found *[]session, index *uint64) func(context.Context, *api.Client) error {
	return func(ctx context.Context, client *api.Client) error {
		meta, err := client.Raw().Query("/v1/session/info/"+id, found, consistent(ctx))
		if err = fromConsul(meta, err); err == nil {
			*index = meta.LastIndex
		}
		return err
	}
}

func destroySession(id string) func(context.Context, *api.Client) error {
	return put("/v1/session/destroy/"+id, struct{}{}, new(bool))
}

func (l *lease) Close(ctx context.Context) error {
	return l.anyAgent(ctx, 0, func(ctx context.Context, a *agent) error {
		_, err := a.send(ctx, vitalLane, destroySession(l.id))
		return err
	})
}
