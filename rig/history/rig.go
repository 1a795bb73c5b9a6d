// Package history runs seeded contenders under seeded faults, and has Porcupine
// check what they saw against a model of a fenced lock.
//
// A seed fixes the faults and each contender's choices. It cannot fix the
// scheduling, so a failure may take several runs to come back.
package history

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/all" // Sessions are opened by URL.
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/rig/testserver"
)

const (
	timeout  = 2 * time.Second // of the sessions
	patience = time.Minute     // for anything that must happen
)

// Setting returns the number in an environment variable, or else the fallback.
func Setting(tb testing.TB, variable string, fallback int) int {
	tb.Helper()
	text := os.Getenv(variable)
	if text == "" {
		return fallback
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		tb.Fatalf("%s=%q is not a whole number", variable, text)
	}
	return n
}

// Seed returns COORD_SEED, or else a random seed.
func Seed(tb testing.TB) int { return Setting(tb, "COORD_SEED", int(rand.Int32())) }

// A Rig is the sessions that contend. Each uses two paths, so that a fault which
// stalls one session's lines leaves others running.
type Rig struct {
	server    *testserver.Server // nil for memory
	namespace string
	paths     int
	hasNodes  bool // for fenced writes
	clients   []*client
}

// A client is a session behind proxies of its own.
type client struct {
	coord.Session
	index   int
	paths   [2]int
	proxies []*faultproxy.Proxy
}

func lockPath(path int) string { return fmt.Sprint("/locks/", path) }
func nodePath(path int) string { return fmt.Sprint("/guarded", path) }

// Open opens two sessions for each path, on a server or, if that is nil, in
// memory. The caller must close the rig.
func Open(ctx context.Context, server *testserver.Server, paths int) (*Rig, error) {
	r := &Rig{server: server, namespace: testserver.Namespace(), paths: paths}
	r.hasNodes = server == nil || server.Kind() != testserver.Kubernetes
	if err := r.open(ctx); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Rig) open(ctx context.Context) (err error) {
	url := memory.NewURL()
	for i := range 2 * r.paths {
		c := &client{index: i, paths: [2]int{i % r.paths, (i + 1) % r.paths}}
		r.clients = append(r.clients, c)
		if r.server != nil {
			if url, err = r.proxy(c); err != nil {
				return err
			}
		}
		c.Session, err = coord.Open(ctx, url, coord.WithSessionTimeout(timeout), coord.WithRetryPolicy(coord.RetryForever(20*time.Millisecond)))
		if err != nil {
			return err
		}
	}
	if !r.hasNodes {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for path := range r.paths {
		// A server that has just started can be slower than these short sessions wait.
		for err = coord.ErrUnknownOutcome; errors.Is(err, coord.ErrUnknownOutcome) && ctx.Err() == nil; {
			_, err = r.clients[0].Nodes().Create(ctx, nodePath(path), nil)
		}
		if err != nil && !errors.Is(err, coord.ErrExists) {
			return err
		}
	}
	return nil
}

// proxy gives a client its proxies and returns their URL. Clients list the
// members in different orders.
func (r *Rig) proxy(c *client) (url string, err error) {
	members := r.server.Addrs()
	var addrs []string
	for i := range members {
		p, err := faultproxy.New(members[(c.index+i)%len(members)])
		if err != nil {
			return "", err
		}
		c.proxies, addrs = append(c.proxies, p), append(addrs, p.Addr())
	}
	return r.server.URLAt(addrs, r.namespace), nil
}

// Close ends the sessions and their proxies. It is safe to repeat.
func (r *Rig) Close() {
	for _, c := range r.clients {
		if c.Session != nil {
			c.Close()
		}
		c.each((*faultproxy.Proxy).Close)
	}
	r.clients = nil
}

func (c *client) each(act func(*faultproxy.Proxy)) {
	for _, p := range c.proxies {
		act(p)
	}
}

// awaitEmpty waits until no line has an entry, while the sessions live.
func (r *Rig) awaitEmpty(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := r.checkAllEmpty(ctx)
		if err == nil || wait.Sleep(ctx, 100*time.Millisecond) != nil {
			return err
		}
	}
}

// checkAllEmpty leaves the orders to a survey, since there are too many to ask about each.
func (r *Rig) checkAllEmpty(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience) // The last try, too, must say what is left.
	defer cancel()
	for path := range r.paths {
		if err := r.checkEmpty(ctx, lockPath(path)); err != nil {
			return err
		}
	}
	locks, err := r.clients[0].Locks(ctx, "/locks")
	if len(locks) > 0 {
		return fmt.Errorf("%w on %d paths, the first %+v", errLeftBehind, len(locks), locks[0])
	}
	return err
}

var errLeftBehind = errors.New("entries are left behind")

// checkEmpty asks a server through its stock client.
func (r *Rig) checkEmpty(ctx context.Context, path string) error {
	if r.server == nil {
		return nil // The survey covers memory.
	}
	entries, err := r.server.Entries(ctx, r.namespace, path)
	if len(entries) > 0 {
		return fmt.Errorf("%w: %d, the first %s with the token %d", errLeftBehind, len(entries), entries[0].Key, entries[0].Token)
	}
	return err
}
