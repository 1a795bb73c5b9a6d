// Package faultproxy is a TCP proxy for tests, which breaks the network between
// a client and one server on demand. It knows no protocol, so TLS passes through.
//
// The faults [Proxy.Drop], [Proxy.Refuse] and [Proxy.LoseReply] last until
// [Proxy.Heal]. [Proxy.Reset] and [Proxy.Strand] strike once.
package faultproxy

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/coord/coord/internal/wait"
)

// A Direction is one or both ways through a proxy.
type Direction int

// The directions.
const (
	Requests Direction = 1 << iota // from client to server
	Replies                        // from server to client
	Both     = Requests | Replies
)

// A Proxy forwards connections from a loopback port to a server. It is safe for
// concurrent use.
type Proxy struct {
	server   string
	listener net.Listener
	ctx      context.Context // ends with Close
	cancel   context.CancelFunc
	workers  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond // held data may be free to move
	conns   map[*conn]struct{}
	delay   time.Duration
	dropped Direction
	refused bool
	trap    *trap
	stats   Stats
}

// A trap is one call of LoseReply.
type trap struct{ applied func() bool }

// Stats counts what has gone through a proxy.
type Stats struct {
	// Accepted counts connections, and Open those that their clients still have.
	Accepted, Open int
	// RequestBytes and ReplyBytes count what was delivered.
	RequestBytes, ReplyBytes int64
	// HeldBytes counts the bytes of requests that are on their way now.
	HeldBytes int64
	// RoundTrips counts the times that a connection carried a reply after a
	// request. Requests that are sent together count once.
	RoundTrips int64
}

// New starts a proxy to the server at host:port. The caller must close it.
func New(server string) (*Proxy, error) {
	if _, _, err := net.SplitHostPort(server); err != nil {
		return nil, fmt.Errorf("faultproxy: %w", err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("faultproxy: %w", err)
	}
	p := &Proxy{server: server, listener: listener, conns: map[*conn]struct{}{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.changed = sync.NewCond(&p.mu)
	p.workers.Go(p.accept)
	return p, nil
}

// Addr returns the host:port for clients to dial.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Delay sets how long data takes to pass, each way. Heal leaves it as it is.
func (p *Proxy) Delay(oneWay time.Duration) { p.change(func() { p.delay = oneWay }) }

// Drop silences a direction, on open connections and new ones. Neither side
// hears of it, nor of the other's closing. As when packets are dropped, nothing
// goes missing from a stream: what was sent arrives after Heal, even if its
// sender has gone, unless Reset comes first.
func (p *Proxy) Drop(d Direction) { p.change(func() { p.dropped |= d }) }

// Reset breaks every connection at both ends, and discards what is on its way.
func (p *Proxy) Reset() { p.change(p.reset) }

// Refuse is Reset, and then resets each new connection as soon as it is made.
func (p *Proxy) Refuse() {
	p.change(func() {
		p.refused = true
		p.reset()
	})
}

// LoseReply loses the reply to a request that the server has applied. Each piece
// of a reply waits for a call of applied, which should ask the server by another
// route. The first time that it reports true, the proxy does a Reset instead of
// delivering, and asks no more. Calls for different connections may overlap.
func (p *Proxy) LoseReply(applied func() bool) { p.change(func() { p.trap = &trap{applied} }) }

// Strand makes requests late. It resets the clients' ends of the open
// connections, and keeps the servers' ends with the requests that Drop or Delay
// is holding. Those arrive only once deliver is called, whatever else has
// happened by then, and their replies go nowhere.
func (p *Proxy) Strand() (deliver func()) {
	var stranded []*conn
	p.change(func() {
		for c := range p.conns {
			if !c.stranded {
				c.stranded = true
				abort(c.client)
				stranded = append(stranded, c)
			}
		}
	})
	return func() {
		p.change(func() {
			for _, c := range stranded {
				c.due = true
			}
		})
	}
}

// Heal ends Drop, Refuse and LoseReply.
func (p *Proxy) Heal() { p.change(func() { p.dropped, p.refused, p.trap = 0, false, nil }) }

// Stats returns the counts so far.
func (p *Proxy) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	for c := range p.conns {
		if c.ctx.Err() != nil || c.stranded {
			continue
		}
		stats.HeldBytes += c.held
		if !c.hungUp {
			stats.Open++
		}
	}
	return stats
}

// Close breaks every connection and waits for the proxy's goroutines. It is safe
// to repeat.
func (p *Proxy) Close() {
	p.change(func() {
		p.cancel()
		_ = p.listener.Close()
		for c := range p.conns {
			c.abort()
		}
	})
	p.workers.Wait()
}

func (p *Proxy) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
}

func (p *Proxy) reset() {
	for c := range p.conns {
		if !c.stranded {
			c.abort()
		}
	}
}

func (p *Proxy) accept() {
	for p.ctx.Err() == nil {
		client, err := p.listener.Accept()
		if err != nil {
			_ = wait.Sleep(p.ctx, 10*time.Millisecond) // The process may be short of descriptors.
			continue
		}
		p.admit(client.(*net.TCPConn))
	}
}

func (p *Proxy) admit(client *net.TCPConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refused || p.ctx.Err() != nil {
		abort(client)
		return
	}
	c := &conn{p: p, client: client}
	c.ctx, c.cancel = context.WithCancel(p.ctx)
	p.conns[c] = struct{}{}
	p.stats.Accepted++
	p.workers.Go(c.serve)
}
