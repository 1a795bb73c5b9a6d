// Package consul is the backend for HashiCorp Consul.
//
//	consul://[user:password@]host[:8500][,host...][/namespace][?params]
//
// The hosts are agents or servers of one datacenter, and are tried in order. A
// user and password are for HTTP basic authentication. Its own parameters are:
//
//	token          an ACL token
//	token_file     a file that holds one, and is read again when it changes
//	native_locks   true to share locks with api.Lock; see [Options]
//	agent_session  true to do without a catalog node; see [Options]
//
// The function of coord.WithSecret gives the token if the URL has none.
//
// These environment variables fill in what is still left out: CONSUL_HTTP_TOKEN,
// CONSUL_HTTP_TOKEN_FILE, CONSUL_HTTP_AUTH, CONSUL_HTTP_SSL, CONSUL_CACERT,
// CONSUL_CAPATH, CONSUL_CLIENT_CERT, CONSUL_CLIENT_KEY and CONSUL_TLS_SERVER_NAME.
// Consul's others, such as CONSUL_NAMESPACE, have no effect.
//
// Consul grants no session timeout below its session_ttl_min, 10 s by default,
// and frees a crashed holder's locks only after twice the timeout.
package consul

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/address"
	"github.com/coord/coord/internal/kit/hosts"
	"github.com/coord/coord/internal/kit/onecluster"
	"github.com/coord/coord/internal/kit/secret"
	"github.com/coord/coord/internal/kit/workers"
)

func init() { driver.Register("consul", backend{}) }

// Options are the choices that a URL makes with parameters.
type Options struct {
	// NativeLocks makes each holder of a mutex or election also take api.Lock's
	// lock on the key that spells its path. It costs more round trips, and users
	// of api.Lock do not queue.
	NativeLocks bool
	// AgentSession binds the session to the agent's node instead of the catalog
	// node "coord". It needs no right to register that node, but stopping the
	// agent then frees a holder's locks before the holder is told.
	AgentSession bool
}

// FromClient returns a driver for coord.OpenDriver that uses a client's address,
// credentials and connections. Give the client no overall timeout below ten
// seconds, and room for 32 idle connections.
func FromClient(client *api.Client, opts Options) driver.Driver {
	return backend{client: client, borrowed: true, opts: opts}
}

type backend struct {
	client   *api.Client
	borrowed bool
	opts     Options
}

func (b backend) Connect(cfg driver.Config) (driver.Conn, error) {
	switch {
	case b.borrowed && b.client == nil:
		return nil, errors.New("the Consul client is nil")
	case b.borrowed && cfg.TLS != nil:
		return nil, errors.New("WithTLS does not apply to a ready Consul client")
	case b.borrowed && cfg.Secret != nil:
		return nil, errors.New("WithSecret does not apply to a ready Consul client")
	case !b.borrowed && len(cfg.Hosts) == 0:
		return nil, errors.New("no Consul host is given")
	}
	if err := cfg.CheckParams("token", "token_file", "native_locks", "agent_session"); err != nil {
		return nil, err
	}
	params := address.Params{Values: maps.Clone(cfg.Params)}
	c := &conn{cfg: cfg, opts: b.opts, pollers: map[topic]*poller{}, home: home{hosts: map[string]bool{}}}
	c.opts.NativeLocks = params.Bool("native_locks") || b.opts.NativeLocks
	c.opts.AgentSession = params.Bool("agent_session") || b.opts.AgentSession
	token, tokenFile := strings.TrimSpace(params.Text("token")), params.File("token_file")
	if params.Err != nil {
		return nil, params.Err
	}

	c.workers, c.ctx = workers.New()
	c.links.Open = c.openLink
	c.clusters = onecluster.New(c.clusterOf)
	if b.borrowed {
		c.agents = []*agent{borrowedAgent(b.client)}
	} else if err := c.addAgents(token, tokenFile); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *conn) addAgents(token string, tokenFile secret.File) (err error) {
	c.addrs = c.cfg.Addrs("8500")
	if c.access, err = accessFor(c.cfg, c.addrs, token, tokenFile); err != nil {
		return err
	}
	for _, addr := range c.addrs {
		a, err := newAgent(addr, c.access, c.cfg.SessionTimeout)
		if err != nil {
			return err
		}
		c.agents = append(c.agents, a)
	}
	return nil
}

type conn struct {
	cfg    driver.Config
	opts   Options
	access access
	addrs  []string // none for a borrowed client
	agents []*agent
	links  hosts.Route[link]

	home     home
	clusters *onecluster.Check
	memory   memory

	checksKeys atomic.Bool // a server has refused a key's name; see reader

	ctx     context.Context // ends at Close
	workers *workers.Group

	mu      sync.Mutex
	pollers map[topic]*poller
}

func (c *conn) Close() error {
	c.workers.Close()
	c.clusters.Close()
	c.access.close()
	for _, a := range c.agents {
		a.close()
	}
	return nil
}

// key returns the key that spells a path. Consul's keys have no leading slash.
func (c *conn) key(path string) string { return (c.cfg.Namespace + path)[1:] }
