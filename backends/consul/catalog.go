package consul

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// catalogNode is the node that sessions are bound to. No agent runs it, so no
// agent's restart or failure ends them. It is never deregistered.
const catalogNode = "coord"

var errAgentsNode = fmt.Errorf("%w: an agent is named %q, and when it leaves Consul would free every lock before its holder is told; give that agent another node_name",
	driver.ErrRefused, catalogNode)

func (c *conn) register(ctx context.Context) error {
	err := c.do(ctx, vitalLane, func(ctx context.Context, client *api.Client) error {
		node := &api.CatalogRegistration{Node: catalogNode, Address: "127.0.0.1", SkipNodeUpdate: true}
		_, err := client.Catalog().Register(node, new(api.WriteOptions).WithContext(ctx))
		return err
	})
	if errors.Is(err, errForbidden) {
		return fmt.Errorf("%w: the token needs node:write on the node %q until that is registered; "+
			"agent_session=true does without, at the risk of two holders when an agent stops", err, catalogNode)
	}
	return err
}

// refuseAgentsNode returns an error if the catalog node is an agent's after all.
func (c *conn) refuseAgentsNode(ctx context.Context) error {
	var found struct{ Node *struct{ ID string } }
	err := c.do(ctx, vitalLane, func(ctx context.Context, client *api.Client) error {
		_, err := client.Raw().Query("/v1/catalog/node/"+catalogNode, &found, consistent(ctx))
		return err
	})
	switch {
	case err != nil && !driverr.Answered(err) && !errors.Is(err, errNotFound):
		return driver.NotApplied(err)
	case found.Node != nil && found.Node.ID == "": // Every agent has one.
		return nil
	}

	// The token need not have the right to see the node. But only on an agent's node can a
	// session have the default check, which is the agent's health.
	var id string
	err = c.do(ctx, vitalLane, func(ctx context.Context, client *api.Client) (err error) {
		id, _, err = client.Session().Create(&api.SessionEntry{Name: "coord", Node: catalogNode, TTL: "1h"}, new(api.WriteOptions).WithContext(ctx))
		return err
	})
	switch {
	case err == nil && sessionID.MatchString(id):
		_ = c.do(ctx, vitalLane, destroySession(id)) // It owns nothing, and expires by itself.
		return errAgentsNode
	case err == nil, driverr.Answered(err), strings.Contains(err.Error(), missingNode), strings.Contains(err.Error(), "Missing check"):
		return nil
	case strings.Contains(err.Error(), "critical state"):
		return errAgentsNode
	}
	return driver.NotApplied(err)
}
