// Package zookeeper is the backend for Apache ZooKeeper 3.5 and later. It
// shares locks and elections with Apache Curator, and locks with zk.Lock. It also
// waits for the locks of kazoo and of ZooKeeper's own recipes.
//
//	zk://[user:password@]host[:2181][,host...][/namespace][?params]
//
// The scheme zookeeper works too. A user and password are for digest
// authentication. The parameter acl is for new nodes:
//
//	private   only this user has any right (the default with a user)
//	readable  everyone may also read
//	open      everyone has every right (the default without one)
//
// The parameter max_ephemeral_bytes is [Settings.MaxEphemeralBytes].
package zookeeper

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/address"
	"github.com/coord/coord/internal/kit/onecluster"
)

func init() {
	driver.Register("zk", backend{})
	driver.Register("zookeeper", backend{})
}

// Settings reach ZooKeeper without a URL. There is no way to pass a zk.Conn,
// because one of those is one server-side session and cannot be replaced.
type Settings struct {
	// Servers are host or host:port. Names are resolved on each connection.
	Servers []string
	// Dial, if not nil, makes the connections. coord.WithTLS applies on top.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// User and Password are for digest authentication. coord.WithSecret can stand in for Password.
	User, Password string
	// ACL is given to new nodes, with one more entry that gives no rights and marks
	// the node as coord's. The default is that of the acl parameter.
	ACL []zk.ACL
	// MaxEphemeralBytes limits the paths of a lease's entries and ephemeral nodes,
	// each counted as its length and 4. The default is 1.5 MiB. A server that is given
	// more than twice its jute.maxbuffer cannot restart once the lease has ended.
	MaxEphemeralBytes int
}

const paramMaxEphemeral = "max_ephemeral_bytes"

// FromSettings returns a driver for coord.OpenDriver.
func FromSettings(s Settings) driver.Driver {
	s.Servers, s.ACL = slices.Clone(s.Servers), slices.Clone(s.ACL)
	return backend{s}
}

type backend struct{ Settings }

func (b backend) Connect(cfg driver.Config) (driver.Conn, error) {
	if err := cfg.CheckParams("acl", paramMaxEphemeral); err != nil {
		return nil, err
	}
	if len(cfg.Hosts) == 0 {
		cfg.Hosts, cfg.User, cfg.Password = b.Servers, b.User, b.Password
	}
	switch {
	case len(cfg.Hosts) == 0:
		return nil, errors.New("the ZooKeeper settings have no server")
	case (cfg.User == "") != (cfg.Password == "" && cfg.Secret == nil):
		return nil, errors.New("digest authentication needs both a user and a password")
	case b.MaxEphemeralBytes < 0:
		return nil, errors.New("the ZooKeeper settings have a negative MaxEphemeralBytes")
	}
	c := &conn{cfg: cfg, addrs: cfg.Addrs("2181"), dialTCP: b.Dial, fixedACL: b.ACL, keys: keyring{user: cfg.User}}
	c.turn.Store(rand.Int64N(int64(len(c.addrs)))) // Clients spread over the ensemble.
	c.ensembles = onecluster.New(c.askEnsemble)
	if c.dialTCP == nil {
		c.dialTCP = new(net.Dialer).DialContext
	}
	params := address.Params{Values: maps.Clone(cfg.Params)}
	if len(c.fixedACL) == 0 {
		c.fixedACL, c.private = aclOf(&params, cfg)
	}
	c.maxEphemeral = cmp.Or(b.MaxEphemeralBytes, defaultMaxEphemeralBytes)
	if text := params.Text(paramMaxEphemeral); text != "" {
		var err error
		if c.maxEphemeral, err = strconv.Atoi(text); err != nil || c.maxEphemeral <= 0 {
			params.Fail(paramMaxEphemeral, "must be a number of bytes above zero, such as 4000000")
		}
	}
	return c, params.Err
}

// aclOf returns what new nodes give to others, and whether they give all rights to the user.
func aclOf(params *address.Params, cfg driver.Config) (others []zk.ACL, private bool) {
	name := strings.ToLower(params.Text("acl"))
	switch {
	case name == "open" || name == "" && cfg.User == "":
		return zk.WorldACL(zk.PermAll), false
	case name != "" && name != "private" && name != "readable":
		params.Fail("acl", "must be private, readable or open")
	case cfg.User == "":
		params.Fail("acl", "needs a user and password")
	case name == "readable":
		return zk.WorldACL(zk.PermRead), true
	}
	return nil, true
}

type conn struct {
	cfg     driver.Config
	addrs   []string
	turn    atomic.Int64 // the server that answered last
	dialTCP func(ctx context.Context, network, addr string) (net.Conn, error)

	keys     keyring
	fixedACL []zk.ACL // the part of a new node's ACL that no rotation changes
	private  bool     // the rest names the user

	ensembles *onecluster.Check
	roster    roster
	history   history

	maxEphemeral                             int
	cannotList, cannotUnwatch, cannotRecurse atomic.Bool // a server has lacked the operation
}

// Close has little to do: each lease has a client of its own.
func (c *conn) Close() error {
	c.ensembles.Close()
	return nil
}

// acl returns that of a new node, without a mark.
func (c *conn) acl() []zk.ACL {
	if !c.private {
		return c.keys.withoutEarlier(c.fixedACL)
	}
	return append(c.keys.owners(), c.fixedACL...)
}

// full returns a path as the server knows it.
func (c *conn) full(path string) string {
	if path == "/" {
		return cmp.Or(c.cfg.Namespace, "/")
	}
	return c.cfg.Namespace + path
}
