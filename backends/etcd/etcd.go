// Package etcd is the backend for etcd 3.4 and later. It shares locks and
// elections with etcd's package concurrency, and so with etcdctl.
//
//	etcd://[user:password@]host[:2379][,host...][/namespace][?params]
//
// It has no parameters of its own. Session timeouts are rounded up to whole seconds.
package etcd

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/onecluster"
	"github.com/coord/coord/internal/kit/workers"
	"github.com/coord/coord/internal/wait"
)

func init() { driver.Register("etcd", backend{}) }

// FromClient returns a driver for coord.OpenDriver that uses a client's endpoints,
// settings and credentials. Closing the session leaves the client open.
//
// The session shares the client's connection if that has one endpoint. Otherwise it
// connects to one at a time, so that it can leave a silent one. Wrappers around the
// client's KV, such as package namespace's, do not apply; use coord.WithNamespace.
// Give a client with a password a DialKeepAliveTime, since it logs in by itself.
func FromClient(client *clientv3.Client) driver.Driver {
	return backend{client: client, borrowed: true}
}

type backend struct {
	client   *clientv3.Client
	borrowed bool
}

func (b backend) Connect(cfg driver.Config) (driver.Conn, error) {
	switch {
	case b.borrowed && (b.client == nil || b.client.ActiveConnection() == nil):
		return nil, errors.New("the etcd client is nil or has no connection")
	case b.borrowed && cfg.TLS != nil:
		return nil, errors.New("WithTLS does not apply to a ready etcd client")
	case !b.borrowed && len(cfg.Hosts) == 0:
		return nil, errors.New("no etcd host is given")
	case b.borrowed && cfg.Secret != nil:
		return nil, errors.New("WithSecret does not apply to a ready etcd client")
	case cfg.User == "" && cfg.Secret != nil:
		return nil, errors.New("WithSecret gives a password, so the URL needs a user, as in user@host")
	case (cfg.User == "") != (cfg.Password == "" && cfg.Secret == nil):
		return nil, errors.New("etcd needs both a user and a password")
	}
	if err := cfg.CheckParams(); err != nil {
		return nil, err
	}
	c := &conn{
		cfg:      cfg,
		addrs:    cfg.Addrs("2379"),
		borrowed: b.client,
		turn:     rand.N(1 << 16), // Clients spread over the cluster.
		login:    login{turn: make(wait.Slots, 1)},
		room:     room{most: defaultRoom},
		reads:    make(wait.Slots, 64),
	}
	c.clusters, c.amnesia.timeout = onecluster.New(c.identify), cfg.SessionTimeout
	c.workers, c.ctx = workers.New()
	return c, nil
}

type conn struct {
	cfg      driver.Config
	addrs    []string
	borrowed *clientv3.Client
	login    login
	reads    wait.Slots // caps the reads that set up watches

	clusters    *onecluster.Check
	home        atomic.Uint64 // the id of the cluster that the session uses
	newestLease atomic.Int64
	twins       sync.Map // has each onecluster.Host that is in another cluster with our cluster's id
	amnesia     amnesia
	room        room
	rootedOnly  atomic.Bool // the user may not read the keys that lack a leading slash

	ctx     context.Context // ends at Close
	workers *workers.Group

	mu       sync.Mutex
	turn     int     // the host that was tried or used last, modulo their number
	search   *search // nil until needed
	token    string
	password string // the last that the cluster has taken
}

func (c *conn) Close() error {
	c.workers.Stop() // The links that the check of the clusters uses are among the workers, so those stop first.
	c.clusters.Close()
	c.workers.Close()
	return nil
}

func (c *conn) key(path string) string { return c.cfg.Namespace + path }
