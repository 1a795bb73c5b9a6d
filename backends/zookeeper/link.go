package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/hedge"
	"github.com/coord/coord/internal/kit/onecluster"
	"github.com/coord/coord/internal/wait"
)

// A link is one connection of a lease. Watches and renewals count only on the
// link that carried them.
type link struct {
	wire    *wire
	host    onecluster.Host
	sent    time.Time     // when its handshake was
	trip    time.Duration // how long that took
	dead    chan struct{}
	watches watches
	fail    func(error) // closes the connection

	confirmed  atomic.Bool // a quorum has answered on it
	confirming wait.Slots  // lets one read at a time ask for that

	// Guarded by the lease's mutex.
	presented int   // the keyring's changes, at the latest login
	login     *call // that login

	swept bool // Used by Sweep alone.

	// Used by Renew alone.
	counted   time.Time
	uncounted []renewal
}

func (k *link) alive() bool { return !wait.Closed(k.dead) }

// wait waits for a call that gets no answer if the link ends.
func (k *link) wait(ctx context.Context, c *call) error {
	select {
	case <-c.done:
		return c.err
	case <-k.dead:
		return errDisconnected
	case <-ctx.Done():
		return ctx.Err()
	}
}

var errHandshakeTimeout = errors.New("the server did not answer the handshake")

// A redialer is the client's zk.HostProvider. The dialer picks the server, so
// only Next's second result matters: the client looks for Close when it is true,
// and otherwise does not pause.
type redialer struct{ *lease }

func (redialer) Init([]string) error { return nil }
func (redialer) Len() int            { return 1 }
func (redialer) Connected()          {}

func (r redialer) Next() (string, bool) {
	if r.dialing.Err() == nil {
		return "", false
	}
	r.parked()
	return "", true
}

// pause slows the dials down, until a link has had a quorum behind it. A handshake
// is not enough, since a server may hang up directly after it.
func (l *lease) pause() {
	if l.current != nil && l.current.confirmed.Load() {
		l.failures, l.current = 0, nil
	}
	if l.failures++; l.failures > 1 {
		_ = wait.Sleep(l.dialing, min(time.Millisecond<<min(2*l.failures, 8), l.cfg.SessionTimeout/40))
	}
}

// patienceAfter returns how long a lease's later connections may take. A server that is
// starting may accept one and never answer it. But a slow link must have time for
// the search for a server, and then for the handshake.
func patienceAfter(first *greeted) time.Duration {
	timeout := first.hello.timeout
	return max(min(timeout/3, 5*time.Second), 500*time.Millisecond, min(3*first.took, timeout*2/3))
}

// dialToResume connects to a server for the lease's next handshake.
func (l *lease) dialToResume(ctx context.Context) (socket net.Conn, host onecluster.Host, err error) {
	if known := l.returnTo.Swap(nil); known != nil {
		host = *known
	} else if host, err = l.findServing(ctx, l.hello.timeout); err != nil {
		return nil, host, err
	}
	// A server hangs up on a client that has seen a later zxid than its own, until it has caught up.
	if l.turnedAway.Swap(false) {
		_ = l.checkHistory(ctx, host) // If this server does not answer, the handshake will show that.
	}
	if socket, err = l.dial(ctx, host); err != nil {
		return nil, host, err
	}
	ctx, cancel := context.WithTimeout(ctx, l.patience/4) // A program's function must not cost the lease.
	defer cancel()
	l.lookForPassword(ctx, time.Now())
	return socket, host, nil
}

// redial gives the client its next connection.
func (l *lease) redial(string, string, time.Duration) (net.Conn, error) {
	l.pause()
	if err := l.dialing.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(l.dialing, l.patience+time.Duration(len(l.addrs)-1)*hedge.Stagger)
	first := l.first
	l.first = nil
	var socket net.Conn
	var host onecluster.Host
	var err error
	if first != nil {
		socket, host = first, l.host(first.server)
	} else {
		socket, host, err = l.dialToResume(ctx)
	}
	if err != nil {
		cancel()
		l.linkDown(nil, err)
		return nil, err
	}

	k := &link{host: host, swept: first != nil, dead: make(chan struct{}), confirming: make(wait.Slots, 1)}
	k.watches.idled = make(wait.Bell, 1)
	k.watches.listeners.Deserted = func(t topic) { k.watches.noteIfIdle(t.path) }
	var once sync.Once
	k.fail = func(err error) {
		once.Do(func() {
			close(k.dead)
			_ = socket.Close()
			k.watches.fireAll()
			l.linkDown(k, err)
		})
	}
	answered := context.AfterFunc(ctx, func() { k.fail(errHandshakeTimeout) })
	k.wire = newWire(socket, &l.taps, func(h handshake) error {
		answered()
		cancel()
		if first != nil {
			h = first.hello
		}
		return l.linkUp(k, h)
	}, k.watches.set, func(err error) {
		if errors.Is(err, io.EOF) && ctx.Err() == nil { // The handshake has not been answered.
			l.turnedAway.Store(true)
		}
		k.fail(err)
		cancel()
	})
	k.wire.covered, k.wire.sawZxid, k.wire.lastZxid = k.watches.covers, l.history.saw, l.lastZxid
	l.current = k
	return k.wire, nil
}

func (l *lease) linkUp(k *link, h handshake) error {
	if err := h.resumes(l.hello); err != nil {
		// If the session lives on, closing it would leave its holders no time to stop.
		l.mu.Lock()
		l.gone = true
		l.mu.Unlock()
		l.calls.Stop()
		l.notify(err)
		return err
	}
	k.sent, k.trip = h.sent, h.trip
	l.mu.Lock()
	usable := k.alive() && l.dialing.Err() == nil
	if usable {
		l.present(k)
		l.link, l.trouble = k, nil
		l.changes.Announce()
		l.calls.Go(func() { l.unwatch(k) })
	}
	l.mu.Unlock()
	if !usable {
		return net.ErrClosed
	}
	l.notify(nil)
	return nil
}

func (l *lease) linkDown(k *link, err error) {
	l.mu.Lock()
	wasUp := k != nil && l.link == k
	if wasUp || l.link == nil {
		l.link, l.trouble = nil, driver.NotSent(err)
		l.changes.Announce()
	}
	l.mu.Unlock()
	if wasUp && l.dialing.Err() == nil {
		l.notify(fmt.Errorf("connection lost: %w", err))
	}
}

// awaitLink waits for a connection, since the client would queue a request
// until there is one, however long after its caller has gone.
func (l *lease) awaitLink(ctx context.Context) (*link, error) {
	for {
		l.mu.Lock()
		k, trouble, changed := l.link, l.trouble, l.changes.Next()
		l.mu.Unlock()
		switch {
		case l.dialing.Err() != nil:
			return nil, driver.ErrLeaseGone
		case k != nil && ctx.Err() == nil:
			return k, nil
		case trouble != nil && ctx.Err() != nil:
			return nil, trouble
		case ctx.Err() != nil:
			return nil, driver.NotApplied(ctx.Err())
		}
		select {
		case <-changed:
		case <-l.dialing.Done():
		case <-ctx.Done():
		}
	}
}

// onEvent runs on the client's reading goroutine, in the server's order.
func (l *lease) onEvent(e zk.Event) {
	if e.Type > 0 {
		l.current.watches.fire(e)
	}
}
