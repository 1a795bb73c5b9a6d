package zookeeper

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"github.com/coord/coord/internal/hedge"
	"github.com/coord/coord/internal/kit/hosts"
	"github.com/coord/coord/internal/kit/onecluster"
)

func (c *conn) host(server int) onecluster.Host {
	return onecluster.Host{Name: c.addrs[server], Addr: c.addrs[server]}
}

// dial connects to one of the servers.
func (c *conn) dial(ctx context.Context, host onecluster.Host) (net.Conn, error) {
	socket, err := c.dialTCP(ctx, "tcp", host.Addr)
	if err != nil || c.cfg.TLS == nil {
		return socket, err
	}
	cfg := c.cfg.CurrentTLS()
	name, _, _ := net.SplitHostPort(host.Name)
	cfg.ServerName = cmp.Or(cfg.ServerName, name)
	secure := tls.Client(socket, cfg)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = socket.Close()
		return nil, err
	}
	return abrupt{secure}, nil
}

// abrupt is a TLS connection that closes without a farewell, which could block.
type abrupt struct{ *tls.Conn }

func (a abrupt) Close() error { return a.NetConn().Close() }

// A greeted connection has a new session. A client can take it over: the client's
// own handshake is dropped, and it reads the answer to the one that was sent.
type greeted struct {
	net.Conn
	server  int
	took    time.Duration // to connect and shake hands
	hello   handshake
	in      *bufio.Reader
	dropped bool
}

func (g *greeted) Read(p []byte) (int, error) { return g.in.Read(p) }

func (g *greeted) Write(frame []byte) (int, error) {
	if !g.dropped {
		g.dropped = true
		return len(frame), nil
	}
	return g.Conn.Write(frame)
}

// discard ends a session that was never used. If this is lost, it expires.
func (g *greeted) discard() {
	_ = g.SetWriteDeadline(time.Now().Add(hedge.Stagger))
	_, _ = g.Conn.Write(closeRequest())
	_ = g.Close()
}

// greet starts a session on one server, or resumes the one that hello has.
func (c *conn) greet(ctx context.Context, host onecluster.Host, hello handshake) (*greeted, error) {
	began := time.Now()
	socket, err := c.dial(ctx, host)
	if err != nil {
		return nil, err
	}
	g := &greeted{Conn: socket, in: bufio.NewReader(socket)}
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	sent := time.Now()
	if _, err = socket.Write(hello.request()); err == nil {
		g.hello, err = peekHandshake(g.in)
	}
	g.hello.sent, g.hello.trip, g.took = sent, time.Since(sent), time.Since(began)
	switch {
	case !stop():
		err = ctx.Err()
	case err != nil:
	case g.hello.session == 0:
		err = errNoSession
	default:
		return g, nil
	}
	_ = socket.Close()
	return nil, fmt.Errorf("handshake with %s: %w", host, err)
}

// startSession starts a session on the first server to answer, beginning with the one
// after the last that did. It passes over a server that grants a timeout below atLeast.
func (c *conn) startSession(ctx context.Context, atLeast time.Duration) (*greeted, error) {
	round := hosts.Search{First: int(c.turn.Load()) + 1, Count: len(c.addrs), HeadStart: hedge.Stagger}
	g, server, failures := hosts.Find(ctx, round, func(ctx context.Context, server int) (*greeted, error) {
		g, err := c.greet(ctx, c.host(server), handshake{timeout: c.cfg.SessionTimeout})
		if err != nil {
			return nil, err
		}
		if g.hello.timeout < atLeast {
			g.discard()
			return nil, fmt.Errorf("%s would cut the session timeout from %v to %v; give all servers the same maxSessionTimeout", c.addrs[server], atLeast, g.hello.timeout)
		}
		return g, nil
	}, (*greeted).discard)
	if failures != nil {
		return nil, failures
	}
	g.server = server
	c.turn.Store(int64(server))
	return g, nil
}

// findServing returns a server that has a quorum, to resume a session there.
//
// That handshake cannot be tried on several servers at once: a late one would take
// the session away from the link in use. So throwaway sessions find the server. They also
// show a server that would shorten the timeout, and so could end the lease before its deadline.
func (c *conn) findServing(ctx context.Context, timeout time.Duration) (onecluster.Host, error) {
	if len(c.addrs) == 1 {
		return c.host(0), nil
	}
	scout, err := c.startSession(ctx, timeout)
	if err != nil {
		return onecluster.Host{}, err
	}
	scout.discard()
	return c.host(scout.server), nil
}
