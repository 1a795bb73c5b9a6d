package conformance

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/coord/coord"
)

// A client is a session with a network of its own. It is closed with its case.
type client struct {
	coord.Session
	*link
	e    *env
	name string
	tap  *tap

	mu     sync.Mutex
	states []coord.State
}

// open returns a session whose timeout is long, so that neither a brief fault nor
// a busy machine ends its lease. Its calls retry until their contexts end.
func (e *env) open(name string, opts ...coord.Option) *client {
	return e.openOn(e.newLink(name), name, opts...)
}

// openMortal returns a session that expires soon after it is cut off.
func (e *env) openMortal(name string, opts ...coord.Option) *client {
	return e.open(name, append([]coord.Option{coord.WithSessionTimeout(e.timeout)}, opts...)...)
}

func (e *env) openOn(l *link, name string, opts ...coord.Option) *client {
	c := &client{link: l, e: e, name: name, tap: newTap(e, name, l)}
	var err error
	c.Session, err = coord.OpenDriver(e.bounded(), c.tap, append([]coord.Option{
		coord.WithNamespace(e.namespace),
		coord.WithSessionTimeout(5 * e.timeout),
		coord.WithConnectTimeout(e.patience / 2),
		coord.WithRetryPolicy(coord.RetryForever(e.timeout / 40)),
		coord.WithHook(c.hear),
	}, opts...)...)
	e.must(err, "opening the session of "+name)
	e.cleanup(func() {
		l.heal()
		_ = c.Close() // Cases about Close call it themselves.
	})
	return c
}

// lazyClient returns a function that opens a session with no proxy on first use.
func (e *env) lazyClient(name string) func() *client {
	turn := make(chan *client, 1)
	turn <- nil
	return func() *client {
		c := <-turn
		defer func() { turn <- c }()
		if c == nil {
			c = e.openOn(e.directLink(name), name)
		}
		return c
	}
}

func (c *client) hear(_ context.Context, event coord.Event) {
	if event.Kind == coord.EventState {
		c.e.logf("%s: session %v", c.name, event.State)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.states = append(c.states, event.State)
		return
	}
	text := fmt.Sprintf("%s: %v %s", c.name, event.Kind, event.Path)
	if event.Token != 0 {
		text += fmt.Sprintf(", token %d", event.Token)
	}
	if event.Err != nil {
		text += fmt.Sprintf(": %v", event.Err)
	}
	c.e.logf("%s", text)
}

// hasBeen reports whether the session has been in these states, in this order.
func (c *client) hasBeen(states ...coord.State) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	rest := c.states
	for _, state := range states {
		i := slices.Index(rest, state)
		if i < 0 {
			return false
		}
		rest = rest[i+1:]
	}
	return true
}

// awaitStates waits until hasBeen.
func (c *client) awaitStates(states ...coord.State) {
	c.e.eventually(fmt.Sprintf("the session of %s to have been %v", c.name, states), func() bool { return c.hasBeen(states...) })
}

// expire has the server end the session's lease, and waits until the session has
// noticed. It needs canExpire.
func (c *client) expire() {
	e := c.e
	// The harness finds a lease by an entry.
	owned := Entry{Namespace: e.namespace, Path: "/to-expire/" + newID()}
	marker, err := c.Mutex(owned.Path).Lock(e.bounded())
	e.must(err, "locking a path to mark the lease of "+c.name)
	owned.Token = marker.Token()
	lease := c.tap.newestLease()

	e.ledger.excuse(func(g grant) bool { return g.client == c })
	e.operate("expire the lease of "+c.name, func(ctx context.Context) error { return e.h.ExpireLease(ctx, lease, owned) })
	e.awaitLoss(marker, "a hold on the expired lease of "+c.name)
	e.eventually(c.name+" to give up its expired lease", func() bool {
		return c.State() == coord.Lost || c.tap.newestLease() != lease
	})
}

// deleteEntry removes an entry as an operator would. It needs canDelete.
func (e *env) deleteEntry(path string, token uint64) {
	e.ledger.excuse(func(g grant) bool { return g.path == path && g.hold.Token() == token })
	e.operate(fmt.Sprintf("delete the entry with token %d from %s", token, path), func(ctx context.Context) error {
		return e.h.DeleteEntry(ctx, Entry{e.namespace, path, token})
	})
}

// awaitLoss waits for a hold to end, and requires that it says it was lost.
func (e *env) awaitLoss(hold coord.Hold, what string) {
	receive(e, hold.Context().Done(), "the end of "+what)
	e.wantErr(context.Cause(hold.Context()), coord.ErrLost, "the cause of the end of "+what)
	e.wantErr(hold.Err(), coord.ErrLost, "Err of "+what)
}

// line returns the holder of a path and its waiters, as the server has them.
func (e *env) line(path string) []coord.Participant {
	line, err := e.witness().Mutex(path).Participants(e.bounded())
	e.must(err, "listing the line of "+path)
	return line
}

// awaitLine waits until a path's line has just these ids, and returns it.
func (e *env) awaitLine(path string, ids ...string) (line []coord.Participant) {
	e.poll(func() bool {
		line = e.line(path)
		return slices.Equal(idsOf(line), ids)
	}, func() string { return fmt.Sprintf("the line of %s, which is %q, to be %q", path, idsOf(line), ids) })
	return line
}

// requireLine requires that a path's line has just these ids now.
func (e *env) requireLine(path string, ids ...string) {
	got := idsOf(e.line(path))
	e.require(slices.Equal(got, ids), "the line of %s is %q, want %q", path, got, ids)
}

func idsOf(line []coord.Participant) []string {
	ids := make([]string, len(line))
	for i, p := range line {
		ids[i] = p.ID
	}
	return ids
}
