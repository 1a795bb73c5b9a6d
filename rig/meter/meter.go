// Package meter counts the requests and bytes between clients and a test server.
package meter

import (
	"bufio"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/coord/coord/rig/testserver"
)

// A Meter relays plain connections from a loopback port to a server.
type Meter struct {
	listener net.Listener
	stop     context.CancelFunc
	workers  sync.WaitGroup

	requests, bytes atomic.Int64
}

// A Reading is what has gone through a meter. Renewals count, but not a protocol's pings.
type Reading struct{ Requests, Bytes int64 }

// Start returns a meter in front of a server. The caller must close it.
func Start(server *testserver.Server) (*Meter, error) {
	ctx, stop := context.WithCancel(context.Background())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		stop()
		return nil, err
	}
	m := &Meter{listener: listener, stop: stop}
	m.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			m.workers.Go(func() { m.relay(ctx, client, server) })
		}
	})
	return m, nil
}

// Addr returns the host:port for clients to dial.
func (m *Meter) Addr() string { return m.listener.Addr().String() }

// Measure returns what goes through while work runs.
func (m *Meter) Measure(work func()) Reading {
	requests, bytes := m.requests.Load(), m.bytes.Load()
	work()
	return Reading{m.requests.Load() - requests, m.bytes.Load() - bytes}
}

// Close breaks every connection.
func (m *Meter) Close() {
	m.stop()
	_ = m.listener.Close()
	m.workers.Wait()
}

func (m *Meter) relay(ctx context.Context, client net.Conn, to *testserver.Server) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", to.Addr())
	if err != nil {
		return
	}
	defer server.Close()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	m.workers.Go(func() {
		defer hangUp()
		_, _ = io.Copy(counted{client, &m.bytes}, server)
	})
	m.workers.Go(func() {
		defer hangUp()
		requests := bufio.NewReader(io.TeeReader(client, counted{server, &m.bytes}))
		_ = protocols[to.Kind().Scheme()](requests, func() { m.requests.Add(1) }) // It ends with the connection.
	})
	<-ctx.Done()
}

type counted struct {
	io.Writer
	bytes *atomic.Int64
}

func (c counted) Write(p []byte) (int, error) {
	c.bytes.Add(int64(len(p)))
	return c.Writer.Write(p)
}
