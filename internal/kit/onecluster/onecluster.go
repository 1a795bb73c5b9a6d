// Package onecluster lets a driver check that the hosts of a URL belong to one cluster.
// If they did not, each cluster would have a holder of the same lock.
//
// A driver keeps one [Check] for each [driver.Conn]. It calls [Check.Await] when it opens
// a lease, [Check.Admit] before it uses a new connection, and [Check.Err] before it
// joins a line, writes or renews.
package onecluster

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/workers"
	"github.com/coord/coord/internal/wait"
)

const (
	// A slow host looks like a silent one, so Await gives up on it between these two times after the first answer.
	minGrace, maxGrace = 200 * time.Millisecond, time.Second
	// patience bounds one question, and the pause before the next.
	patience = 5 * time.Second
)

// A Host is one address of a host in the URL.
type Host struct {
	Name string // host:port as in the URL, which is what a certificate must match
	Addr string // host:port to dial: an address of Name, or else Name itself
}

func (h Host) String() string {
	if h.Addr == h.Name {
		return h.Name
	}
	return h.Name + " at " + h.Addr
}

// Ask returns the identity of a host's cluster, over a connection of its own. The identity
// appears in errors. A host that gives an error is asked again later.
type Ask func(ctx context.Context, host Host) (cluster string, err error)

// A Check remembers which cluster each host is in. It is safe for concurrent use.
type Check struct {
	ask      Ask
	lookUp   func(ctx context.Context, name string) ([]string, error)
	ctx      context.Context
	workers  *workers.Group
	conflict atomic.Pointer[error]

	mu        sync.Mutex
	answers   map[Host]string
	home      string             // the first answer, for as long as any host stands by it
	supersede context.CancelFunc // ends the repeated questions of the last Await
}

// New returns a Check that has yet to ask any host.
func New(ask Ask) *Check {
	c := &Check{ask: ask, lookUp: net.DefaultResolver.LookupHost, answers: map[Host]string{}, supersede: func() {}}
	c.workers, c.ctx = workers.New()
	return c
}

// Await asks every address of the hosts at once, and returns [Check.Err]. It does not wait
// long for a silent host, nor for more than half of the time that ctx has left. Such a host is
// asked in the background until it answers. A lone address is not asked.
// Each of names is host:port.
func (c *Check) Await(ctx context.Context, names []string) error {
	began := time.Now()
	answered, finished := make(chan struct{}), make(chan struct{}, len(names))
	onAnswer := sync.OnceFunc(func() { close(answered) })

	latest, supersede := context.WithCancel(c.ctx)
	c.mu.Lock()
	c.supersede()
	c.supersede = supersede
	c.mu.Unlock()
	for _, name := range names {
		started := c.workers.Go(func() {
			heard, settled := c.askName(name, len(names) == 1, nil, onAnswer)
			finished <- struct{}{}
			for pause := minGrace; !settled && wait.Sleep(latest, pause) == nil; pause = min(2*pause, patience) {
				heard, settled = c.askName(name, len(names) == 1, heard, onAnswer)
			}
		})
		if !started {
			return driver.NotApplied(c.ctx.Err())
		}
	}

	var graceOver, halfTime <-chan time.Time
	if deadline, ok := ctx.Deadline(); ok { // The caller has yet to renew its lease.
		halfTime = time.After(time.Until(deadline) / 2)
	}
	for left, first := len(names), answered; left > 0; {
		select {
		case <-finished:
			left--
		case <-first: // A busy client or a slow network delays the other answers too.
			first, graceOver = nil, time.After(min(minGrace+2*time.Since(began), maxGrace))
		case <-graceOver:
			return c.Err()
		case <-halfTime:
			return c.Err()
		case <-ctx.Done():
			return fmt.Errorf("%w: the hosts have not said which cluster they are in: %w", driver.ErrUnavailable, ctx.Err())
		}
	}
	return c.Err()
}

// askName returns the addresses of a name that have answered, and whether there is no need to ask
// again. Those that had answered before are asked again only while the hosts disagree.
func (c *Check) askName(name string, alone bool, before []Host, onAnswer func()) (heard []Host, settled bool) {
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	hosts := c.resolve(ctx, name)
	if alone && len(hosts) == 1 {
		c.prune(name, []Host{{name, name}})
		return nil, true
	}
	var asking sync.WaitGroup
	for _, host := range hosts {
		if c.Err() == nil && slices.Contains(before, host) {
			c.mu.Lock()
			heard = append(heard, host)
			c.mu.Unlock()
			continue
		}
		asking.Go(func() {
			if cluster, err := c.ask(ctx, host); err == nil {
				c.mu.Lock()
				defer c.mu.Unlock()
				heard, c.answers[host] = append(heard, host), cluster
				c.compare()
				onAnswer()
			}
		})
	}
	asking.Wait()
	c.prune(name, heard)
	return heard, len(heard) == len(hosts) && c.Err() == nil
}

func (c *Check) resolve(ctx context.Context, name string) []Host {
	host, port, err := net.SplitHostPort(name)
	if err != nil {
		return []Host{{name, name}}
	}
	addrs, err := c.lookUp(ctx, host)
	if err != nil || len(addrs) < 2 {
		return []Host{{name, name}}
	}
	hosts := make([]Host, len(addrs))
	for i, addr := range addrs {
		hosts[i] = Host{name, net.JoinHostPort(addr, port)}
	}
	return hosts
}

// prune drops the earlier answers of a name, but for those of the hosts that were just heard.
// A name that is silent keeps its word for the session's own cluster, so that an outage never
// sends the session to another. One of another cluster is forgotten, so that stopping it is a cure.
func (c *Check) prune(name string, heard []Host) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.answers, func(host Host, cluster string) bool {
		return host.Name == name && !slices.Contains(heard, host) && (len(heard) > 0 || cluster != c.home)
	})
	c.compare()
}

// Admit notes the cluster that a new connection to a host has reached, and returns [Check.Err].
// If every host has changed to another cluster, as after a restore, that is no error.
func (c *Check) Admit(name, cluster string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answers[Host{name, name}] = cluster
	c.compare()
	return c.Err()
}

// compare works out the conflict. The caller holds c.mu.
func (c *Check) compare() {
	members := map[string][]string{}
	for host, cluster := range c.answers {
		members[cluster] = append(members[cluster], host.String())
	}
	var groups []string
	for _, cluster := range slices.Sorted(maps.Keys(members)) {
		if members[c.home] == nil {
			c.home = cluster
		}
		slices.Sort(members[cluster])
		groups = append(groups, fmt.Sprintf("%.100q has %s", cluster, strings.Join(members[cluster], " and ")))
	}
	if len(groups) < 2 {
		c.conflict.Store(nil)
		return
	}
	c.conflict.Store(new(fmt.Errorf("%w: the hosts are in different clusters, which would each have a holder: %s; list the hosts of one cluster only",
		driver.ErrRefused, strings.Join(groups, ", but "))))
}

// Err returns a [driver.ErrRefused] that names the hosts, for as long as they disagree. It never blocks.
func (c *Check) Err() error {
	if err := c.conflict.Load(); err != nil {
		return *err
	}
	return nil
}

// Close ends the questions that are under way, and waits for them.
func (c *Check) Close() { c.workers.Close() }
