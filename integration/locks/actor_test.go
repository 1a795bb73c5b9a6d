package locks

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
)

// An actor is a session with a proxy of its own, whose driver calls can be paused.
type actor struct {
	coord.Session
	s      *scene
	net    *faultproxy.Proxy
	pauses sync.Map                    // by point
	notify atomic.Pointer[func(error)] // the newest lease's
	leases atomic.Int32                // how many it has opened
}

// mortal is for an actor that a scenario cuts off until its lease ends. Any other
// lasts through a busy machine's delays.
var mortal = coord.WithSessionTimeout(3 * time.Second)

func (s *scene) actor(opts ...coord.Option) *actor {
	s.Helper()
	a := &actor{s: s, net: fixture.Proxy(s, s.Server.Addr())}
	a.Session = s.OpenDriver(a, append([]coord.Option{
		coord.WithSessionTimeout(30 * time.Second),
		coord.WithConnectTimeout(patience),
		coord.WithRetryPolicy(coord.RetryForever(20 * time.Millisecond)),
	}, opts...)...)
	s.Cleanup(func() { // Nothing may hold up the Close that follows.
		a.net.Heal()
		a.pauses.Range(func(_, p any) bool {
			p.(*pause).resume()
			return true
		})
	})
	return a
}

func (a *actor) awaitState(want coord.State) {
	a.s.Helper()
	fixture.AwaitEqual(a.s.Fixture, "the session", want, a.State)
}

// disconnect is what a client sees of a server that has stopped.
func (a *actor) disconnect() {
	a.s.Helper()
	a.net.Refuse()
	a.s.Eventually("the session to notice", func() bool { return a.State() == coord.Suspended || a.State() == coord.Lost })
}

// abandonLease makes the client give its lease up while the server still has it,
// entries and all. They go with letGo.
func (a *actor) abandonLease() (letGo func()) {
	a.s.Helper()
	closing := a.pauseAt(beforeClose)
	(*a.notify.Load())(driver.ErrLeaseGone)
	closing.await()
	a.awaitState(coord.Reconnected)
	return closing.resume
}

// A point is a moment in a driver call.
type point string

const (
	beforeJoin  point = "a join"
	afterJoin   point = "the reply to a join"
	beforeList  point = "a listing"
	beforeWatch point = "a watch"
	beforeClose point = "the close of a lease"
)

// A pause stops every call at a point. One whose context ends there has an unknown outcome.
type pause struct {
	await, arrive, resume func()
	resumed               chan struct{}
	err                   error // of the calls that resume; set it before they do
}

func (a *actor) pauseAt(at point) *pause {
	reached, resumed := make(chan struct{}), make(chan struct{})
	p := &pause{
		await:   func() { fixture.Receive(a.s.Fixture, reached, string(at)) },
		arrive:  sync.OnceFunc(func() { close(reached) }),
		resume:  sync.OnceFunc(func() { close(resumed) }),
		resumed: resumed,
	}
	a.pauses.Store(at, p)
	return p
}

func (a *actor) pass(ctx context.Context, at point) error {
	found, ok := a.pauses.Load(at)
	if !ok {
		return nil
	}
	p := found.(*pause)
	p.arrive()
	select {
	case <-p.resumed:
		return p.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *actor) Connect(cfg driver.Config) (driver.Conn, error) {
	d, ok := driver.Lookup(a.s.Server.Kind().Scheme())
	if !ok {
		return nil, fmt.Errorf("no driver for %v", a.s.Server.Kind())
	}
	cfg.Hosts = []string{a.net.Addr()}
	conn, err := d.Connect(cfg)
	return pausingConn{conn, a}, err
}

type pausingConn struct {
	driver.Conn
	a *actor
}

func (c pausingConn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	lease, err := c.Conn.OpenLease(ctx, notify)
	if err != nil {
		return nil, err
	}
	c.a.notify.Store(&notify)
	c.a.leases.Add(1)
	return pausingLease{lease, lease.(driver.EntryData), c.a}, nil
}

type pausingLease struct {
	driver.Lease
	driver.EntryData
	a *actor
}

func (l pausingLease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	if err := l.a.pass(ctx, beforeJoin); err != nil {
		return nil, err
	}
	line, err := l.Lease.Join(ctx, path, req)
	if err != nil {
		return nil, err
	}
	return line, l.a.pass(ctx, afterJoin)
}

func (l pausingLease) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	if err := l.a.pass(ctx, beforeList); err != nil {
		return nil, err
	}
	return l.Lease.List(ctx, path, detail)
}

func (l pausingLease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	if err := l.a.pass(ctx, beforeWatch); err != nil {
		return nil, err
	}
	return l.Lease.AwaitLeave(ctx, path, entries)
}

func (l pausingLease) Close(ctx context.Context) error {
	if err := l.a.pass(ctx, beforeClose); err != nil {
		return err
	}
	return l.Lease.Close(ctx)
}
