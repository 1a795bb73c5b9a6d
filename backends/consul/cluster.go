package consul

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/onecluster"
)

// Consul has no id for a cluster that the least rights may read, and two clusters can have
// one datacenter's name. But only a host of our own cluster knows our session.
type home struct {
	mu      sync.Mutex
	session string          // the latest, or empty before the first
	servers []string        // their addresses for Raft
	hosts   map[string]bool // for each host that has told, whether it is in the cluster
}

// settle takes in a new session, and the host that has made it.
func (h *home) settle(session, host string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.session, h.hosts[host] = session, true
}

func (h *home) isSettled() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.session != ""
}

// admits reports whether a host may carry calls. Before the first session, any may.
func (h *home) admits(host string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.session == "" || h.hosts[host]
}

// A testimony is what a host says of its cluster.
type testimony struct {
	session string
	knows   bool
	servers []string
}

func (c *conn) question(ctx context.Context, a *agent) (t testimony, _ error) {
	c.home.mu.Lock()
	t.session = c.home.session
	c.home.mu.Unlock()
	var asking sync.WaitGroup
	asking.Go(func() { // A proxy may not pass this on, and the session is the better proof.
		_, _ = a.send(ctx, vitalLane, func(ctx context.Context, client *api.Client) (err error) {
			t.servers, err = client.Status().PeersWithQueryOptions(new(api.QueryOptions).WithContext(ctx))
			return err
		})
	})
	knows, err := a.knows(ctx, t.session)
	asking.Wait()
	if t.knows = knows; knows {
		c.home.mu.Lock()
		defer c.home.mu.Unlock()
		if c.home.hosts[a.key.addr] = true; len(t.servers) > 0 {
			c.home.servers = t.servers
		}
	}
	return t, err
}

func (a *agent) knows(ctx context.Context, id string) (bool, error) {
	var found []session
	_, err := a.send(ctx, vitalLane, readSession(id, &found, new(uint64)))
	return err == nil && len(found) > 0 && found[0].ID == id, err
}

// clusterOf is the question of package onecluster.
func (c *conn) clusterOf(ctx context.Context, host onecluster.Host) (string, error) {
	a, err := agentAt(host, c.access)
	if err != nil {
		return "", err
	}
	defer a.vital.closeIdle()
	t, err := c.question(ctx, a)
	if err != nil || t.knows {
		return "this session's cluster", err
	}
	if alive, err := c.route().knows(ctx, t.session); !alive {
		return "", errors.Join(driver.ErrLeaseGone, err) // So no host would know it.
	}
	c.home.mu.Lock()
	defer c.home.mu.Unlock()
	if host.Addr == host.Name {
		c.home.hosts[host.Name] = false
	}
	slices.Sort(t.servers)
	return fmt.Sprint("the cluster with the servers ", t.servers), nil
}

// agentAt returns an agent with only a vital lane, to one address of a host.
func agentAt(host onecluster.Host, with access) (_ *agent, err error) {
	direct := &transport{secure: with.secure, redirect: map[string]string{host.Name: host.Addr}}
	a := &agent{pool: &pool{key: poolKey{addr: host.Name}}, vital: direct.start()}
	a.clients[vitalLane], err = with.client(host.Name, a.vital)
	return a, err
}

// admit returns an error unless an agent is in the session's cluster. If it has been
// silent for as long as any session lasted, it must have one of that cluster's servers.
func (c *conn) admit(ctx context.Context, a *agent) error {
	host := a.key.addr
	if c.home.admits(host) {
		return nil
	}
	t, err := c.question(ctx, a)
	if err != nil || t.knows {
		return err
	}
	c.home.mu.Lock()
	defer c.home.mu.Unlock()
	_, told := c.home.hosts[host]
	if !told && slices.ContainsFunc(t.servers, func(server string) bool { return slices.Contains(c.home.servers, server) }) {
		c.home.hosts[host] = true
		return nil
	}
	return fmt.Errorf("%w: %s is not in the cluster that this session has used; list the hosts of one cluster only", driver.ErrUnavailable, host)
}
