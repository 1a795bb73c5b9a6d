package zookeeper

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/longlines"
	"github.com/coord/coord/internal/kit/onecluster"
	"github.com/coord/coord/internal/kit/workers"
	"github.com/coord/coord/internal/wait"
)

// maxRequest is the largest frame that a server with default settings accepts.
const maxRequest = 1<<20 + 3

// A lease is one ZooKeeper session, with a client that never gets another.
type lease struct {
	*conn
	client    *zk.Conn
	notify    func(error)
	long      longlines.Set
	taps      taps
	traffic   *traffic
	budget    *budget
	examined  examined
	forecast  forecast
	abandoned sync.Map      // its keys are the calls of writes that were given up, and have yet to end
	hello     handshake     // the first
	patience  time.Duration // for each later connection
	renewed   bool          // Used by Renew alone.

	dialing    context.Context // ends when the client may not connect again
	parked     func()          // says that the client has seen that
	dropClient func()
	calls      *workers.Group                  // whose context is dialing
	turnedAway atomic.Bool                     // a server has hung up on the last handshake
	returnTo   atomic.Pointer[onecluster.Host] // the next connection's server, if that needs no search

	looking wait.Slots // lets one goroutine at a time look for a new password
	looked  time.Time  // guarded by that

	// Used by the client's goroutines alone.
	first    *greeted // until the client has taken it
	failures int
	current  *link
	lastZxid int64 // in the replies to trips

	mu        sync.Mutex
	link      *link // nil while disconnected
	trouble   error
	changes   wait.Changes         // of link and trouble
	presented int                  // the latest of its links'
	gone      bool                 // the session has ended, or is left to expire
	entries   map[string]*ownEntry // by ID
}

func (c *conn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	if err := c.refreshKeys(ctx); err != nil {
		return nil, driver.NotApplied(err)
	}
	first, err := c.startCheckedSession(ctx)
	if err != nil {
		return nil, driver.NotSent(err)
	}
	if err := c.checkHistory(ctx, c.host(first.server)); err != nil {
		first.discard()
		return nil, driver.NotApplied(err)
	}
	l := &lease{
		conn: c, notify: notify, traffic: newTraffic(), budget: newBudget(), hello: first.hello, first: first,
		patience: patienceAfter(first), looking: make(wait.Slots, 1), looked: time.Now(),
		entries: map[string]*ownEntry{},
	}
	l.calls, l.dialing = workers.New()
	parked := make(chan struct{})
	l.parked = sync.OnceFunc(func() { close(parked) })

	client, events, err := zk.Connect(c.addrs, c.cfg.SessionTimeout,
		zk.WithHostProvider(redialer{l}), zk.WithDialer(l.redial), zk.WithEventCallback(l.onEvent),
		zk.WithLogger(quiet{}), zk.WithLogInfo(false), zk.WithMaxConnBufferSize(maxRequest))
	if err != nil {
		l.calls.Stop()
		first.discard()
		return nil, err
	}
	l.client = client
	l.dropClient = sync.OnceFunc(func() {
		if k := l.detach(); k != nil {
			k.fail(net.ErrClosed)
		}
		<-parked // While the client still reads replies, closing it races with its calls.
		client.Close()
		for range events { // The channel closes when the client's goroutines have ended.
		}
		l.calls.Close()
		_ = first.Close() // The client may never have taken it.
	})

	k, err := l.awaitLink(ctx)
	if err == nil && c.cfg.User != "" {
		l.calls.Go(l.followPassword)
		err = l.awaitLogin(ctx, k)
	}
	if err != nil {
		l.dropClient()
		return nil, err
	}
	return l, nil
}

// quiet drops the client's log. The links report the same errors.
type quiet struct{}

func (quiet) Printf(string, ...any) {}

// detach ends dialing and calls, and returns the link if there is one.
func (l *lease) detach() *link {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls.Stop()
	return l.link
}

func (l *lease) Timeout() time.Duration { return l.hello.timeout }

func (l *lease) Close(ctx context.Context) error {
	confirmed := false
	if k := l.detach(); k != nil {
		stop := context.AfterFunc(ctx, func() { k.fail(ctx.Err()) })
		if err := k.wire.closeSession(); err != nil {
			k.fail(err)
		}
		select {
		case <-k.wire.closed:
		case <-k.dead:
		}
		stop()
		confirmed = k.wire.sessionClosed()
	}
	l.dropClient()
	if confirmed || l.gone { // The client's goroutines have ended.
		return nil
	}

	host, err := l.findServing(ctx, 0)
	if err != nil {
		return driver.NotSent(err)
	}
	socket, err := l.dial(ctx, host)
	if err != nil {
		return driver.NotSent(err)
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	return closeDetached(socket, l.hello)
}
