package testserver

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"
)

// A peerNetwork carries the traffic between a cluster's members, and stalls
// what crosses a partition. Each member advertises proxies to all its peers,
// so a connection's source is found by asking the system who owns its socket.
type peerNetwork struct {
	everyone func() []*Member
	ctx      context.Context
	cancel   context.CancelFunc
	wg       sync.WaitGroup

	mu       sync.Mutex
	isolated map[*Member]bool
}

// A peerRoute leads to one port of a member.
type peerRoute struct {
	to     *Member
	only   *Member // if set, no other member takes the route
	listen string
	target string
	// edit, if set, may change in place the first bytes that a peer sends.
	edit func(greeting []byte)
}

// A peerConn is one connection along a route.
type peerConn struct {
	peerRoute
	conn net.Conn

	mu   sync.Mutex
	from *Member // found when a partition first needs it
}

func newPeerNetwork(everyone func() []*Member) *peerNetwork {
	ctx, cancel := context.WithCancel(context.Background())
	return &peerNetwork{everyone: everyone, ctx: ctx, cancel: cancel, isolated: map[*Member]bool{}}
}

func (n *peerNetwork) close() {
	n.cancel()
	n.wg.Wait()
}

func (n *peerNetwork) setIsolated(m *Member, isolated bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if isolated {
		n.isolated[m] = true
	} else {
		delete(n.isolated, m)
	}
}

// heal does nothing if there is no network.
func (n *peerNetwork) heal(m *Member) {
	if n != nil {
		n.setIsolated(m, false)
	}
}

func (n *peerNetwork) isIsolated(m *Member) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.isolated[m]
}

func (n *peerNetwork) whole() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.isolated) == 0
}

// proxy serves a route and returns its address.
func (n *peerNetwork) proxy(route peerRoute) (string, error) {
	listener, err := net.Listen("tcp", route.listen)
	if err != nil {
		return "", err
	}
	n.wg.Go(func() {
		<-n.ctx.Done()
		_ = listener.Close()
	})
	n.wg.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			n.wg.Go(func() { n.carry(&peerConn{peerRoute: route, conn: conn, from: route.only}) })
		}
	})
	return listener.Addr().String(), nil
}

func (n *peerNetwork) carry(c *peerConn) {
	defer c.conn.Close()
	if !n.awaitOpen(c) {
		return
	}
	upstream, err := new(net.Dialer).DialContext(n.ctx, "tcp", c.target)
	if err != nil {
		return
	}
	defer upstream.Close()
	ctx, hangUp := context.WithCancel(n.ctx)
	defer hangUp()
	n.wg.Go(func() { n.copy(c, upstream, c.conn, c.edit); hangUp() })
	n.wg.Go(func() { n.copy(c, c.conn, upstream, nil); hangUp() })
	<-ctx.Done()
}

// copy relays one direction. A partition holds back the end of the stream too.
func (n *peerNetwork) copy(c *peerConn, dst, src net.Conn, edit func([]byte)) {
	buffer := make([]byte, 32<<10)
	for {
		size, err := src.Read(buffer)
		if !n.awaitOpen(c) || err != nil {
			return
		}
		if edit != nil {
			edit(buffer[:size])
			edit = nil
		}
		if _, err := dst.Write(buffer[:size]); err != nil {
			return
		}
	}
}

// awaitOpen waits while a partition cuts the connection. It reports false once
// the network is closed, or if the source is gone and cannot be told.
func (n *peerNetwork) awaitOpen(c *peerConn) bool {
	for !n.whole() {
		from := n.source(c)
		if from == nil {
			return false
		}
		if from == c.to || from.isAgent() || !n.isIsolated(from) && !n.isIsolated(c.to) {
			return true
		}
		select {
		case <-n.ctx.Done():
			return false
		case <-time.After(20 * time.Millisecond):
		}
	}
	return true
}

func (n *peerNetwork) source(c *peerConn) *Member {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.from == nil {
		c.from = dialer(n.everyone(), addrPort(c.conn.RemoteAddr()), addrPort(c.conn.LocalAddr()))
	}
	return c.from
}

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	return tcp.AddrPort()
}
