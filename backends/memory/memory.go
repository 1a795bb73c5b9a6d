// Package memory is a backend that lives in the process, for unit tests.
//
// Sessions that open the same mem://name share its locks and nodes, which last
// as long as the process. [NewURL] gives a name that no other test has. A test
// stages faults with [Disconnect], [Reconnect], [Expire] and [DeleteEntry].
//
// It works inside [testing/synctest], provided that the sessions which are open
// on one name at one time are in the same bubble.
package memory

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/moving"
)

func init() { driver.Register("mem", &backend{stores: map[string]*store{}}) }

// NewURL returns the URL of a new, empty store.
func NewURL() string { return "mem://" + strings.ToLower(rand.Text()) }

// Disconnect cuts a session off from its store, or from both if it is moving. The session is
// Suspended when Disconnect returns, and Lost if it stays cut off for nearly its timeout.
//
// Like the other faults, it panics if the session is on another backend.
func Disconnect(s coord.Session) {
	for _, c := range connsOf(s) {
		core.Of(s).Stage(func() { c.setDown(errDisconnected) })
	}
}

// Reconnect undoes [Disconnect]. The session is Reconnected within a second.
func Reconnect(s coord.Session) {
	for _, c := range connsOf(s) {
		c.setDown(nil)
	}
}

// Expire ends a session's lease, as a server does after the timeout. When it
// returns, the session's holds have ended and its entries and ephemeral nodes are
// gone. The session then opens a new lease, unless it is disconnected.
func Expire(s coord.Session) {
	var open []*lease
	for _, c := range connsOf(s) {
		open = append(open, c.openLeases()...)
	}
	for _, l := range open {
		core.Of(s).Stage(l.expire)
	}
}

// DeleteEntry removes the holder or waiter that has the token from the line at a
// path, as an operator might, and reports whether it was there. The session only
// names the store and namespace. The entry's owner hears of it a moment later.
func DeleteEntry(s coord.Session, path string, token uint64) bool {
	facts := core.Of(s).Lease().Facts()
	l, ok := driver.As[*lease](facts.Origin)
	if !ok {
		panic(notInMemory)
	}
	token = facts.Numbering.Lower(token)
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	e := l.store.find(l.namespace+strings.TrimSuffix(path, "/"), nameOf(token))
	if e != nil {
		l.store.remove(e)
	}
	return e != nil
}

const notInMemory = "memory: the session was not opened on mem://"

func connsOf(s coord.Session) (conns []*conn) {
	for _, side := range moving.Unwrap(core.Of(s).Conn()) {
		c, ok := side.(*conn)
		if !ok {
			panic(notInMemory)
		}
		conns = append(conns, c)
	}
	return conns
}

type backend struct {
	mu     sync.Mutex
	stores map[string]*store
}

func (b *backend) Connect(cfg driver.Config) (driver.Conn, error) {
	if len(cfg.Hosts) != 1 {
		return nil, errors.New("mem:// takes one name")
	}
	if err := cfg.CheckParams(); err != nil {
		return nil, err
	}
	name := strings.ToLower(cfg.Hosts[0])
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stores[name] == nil {
		b.stores[name] = newStore()
	}
	return &conn{store: b.stores[name], namespace: cfg.Namespace, timeout: cfg.SessionTimeout, leases: map[*lease]struct{}{}}, nil
}

var errDisconnected = fmt.Errorf("%w: disconnected by the test", driver.ErrUnavailable)

type conn struct {
	store     *store
	namespace string
	timeout   time.Duration

	// Guarded by store.mu.
	down   error
	leases map[*lease]struct{}
}

func (c *conn) OpenLease(_ context.Context, notify func(error)) (driver.Lease, error) {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	if c.down != nil {
		return nil, c.down
	}
	l := newLease(c, notify)
	c.leases[l] = struct{}{}
	return l, nil
}

func (c *conn) Close() error { return nil }

func (c *conn) openLeases() []*lease {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	return slices.Collect(maps.Keys(c.leases))
}

func (c *conn) setDown(down error) {
	c.store.mu.Lock()
	c.down = down
	for l := range c.leases {
		l.store.interrupt(l)
	}
	c.store.mu.Unlock()
	for _, l := range c.openLeases() {
		l.notify(down)
	}
}
