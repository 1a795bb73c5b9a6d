package faultproxy

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"
)

const (
	chunkSize = 32 << 10
	// maxChunks bounds what one direction holds. Beyond it the sender blocks.
	maxChunks = 256
)

// A conn is a client's connection and its twin to the server.
type conn struct {
	p      *Proxy
	client *net.TCPConn
	ctx    context.Context // ends when the connection is broken
	cancel context.CancelFunc

	// Guarded by p.mu.
	server   *net.TCPConn // nil while it is dialled
	held     int64        // bytes of requests read and not yet delivered
	asked    bool         // a request has passed since the last reply
	hungUp   bool         // the client sends no more
	stranded bool
	due      bool // the stranded requests may go
}

// A chunk is what one read returned. With no data, it is the end of the stream.
type chunk struct {
	data    []byte
	arrival time.Time // zero for at once
}

// abort closes a connection with a TCP reset.
func abort(c *net.TCPConn) {
	_ = c.SetLinger(0)
	_ = c.Close()
}

// abort breaks both ends. The caller holds p.mu.
func (c *conn) abort() {
	c.cancel()
	abort(c.client)
	if c.server != nil {
		abort(c.server)
	}
}

func (c *conn) serve() {
	p := c.p
	defer p.change(func() { delete(p.conns, c) })
	defer c.cancel()

	dialled, err := new(net.Dialer).DialContext(c.ctx, "tcp", p.server)
	if err != nil {
		abort(c.client)
		return
	}
	server := dialled.(*net.TCPConn)
	defer server.Close()
	defer c.client.Close()
	p.change(func() {
		if c.server = server; c.ctx.Err() != nil {
			c.abort()
		}
	})

	var pumps sync.WaitGroup
	requests, replies := make(chan chunk, maxChunks), make(chan chunk, maxChunks)
	pumps.Go(func() { c.read(Requests, c.client, requests) })
	pumps.Go(func() { c.write(Requests, server, requests) })
	pumps.Go(func() { c.read(Replies, server, replies) })
	c.write(Replies, c.client, replies)
	pumps.Wait()
}

func (c *conn) read(d Direction, from *net.TCPConn, queue chan<- chunk) {
	defer close(queue)
	buf := make([]byte, chunkSize)
	for {
		n, err := from.Read(buf)
		if n > 0 {
			queue <- c.take(d, bytes.Clone(buf[:n]))
		}
		if err != nil {
			queue <- c.take(d, nil)
			return
		}
	}
}

func (c *conn) take(d Direction, data []byte) chunk {
	c.p.mu.Lock()
	defer c.p.mu.Unlock()
	if d == Requests {
		c.held += int64(len(data))
		c.hungUp = data == nil
	}
	if c.p.delay <= 0 {
		return chunk{data: data}
	}
	return chunk{data, time.Now().Add(c.p.delay)}
}

// write drains the queue even if nothing can be delivered, so that the reader
// ends, and the other direction can still deliver what it holds.
func (c *conn) write(d Direction, to *net.TCPConn, queue <-chan chunk) {
	var clock alarm
	defer clock.close()
	for next := range queue {
		if !next.arrival.IsZero() {
			clock.wait(c.ctx, next.arrival)
		}
		switch {
		case !c.pass(d, next):
		case next.data == nil:
			_ = to.CloseWrite()
		default:
			_, _ = to.Write(next.data)
		}
	}
}

// pass waits until a chunk's fate is known, and reports whether to deliver it.
func (c *conn) pass(d Direction, next chunk) bool {
	p := c.p
	p.mu.Lock()
	defer p.mu.Unlock()
	c.awaitUnblocked(d)
	if t := p.trap; t != nil && d == Replies && next.data != nil && !c.stranded && c.ctx.Err() == nil {
		p.mu.Unlock()
		applied := t.applied()
		p.mu.Lock()
		if applied && p.trap == t {
			p.trap = nil
			p.reset()
			p.changed.Broadcast()
		}
		c.awaitUnblocked(d) // The trap may have called Drop.
	}

	n := int64(len(next.data))
	switch {
	case c.ctx.Err() != nil:
		return false
	case c.stranded && (d == Replies || n == 0):
		return false // A server that saw its client go might drop the request.
	case n == 0:
	case d == Requests:
		c.held -= n
		c.asked = true
		p.stats.RequestBytes += n
	default:
		p.stats.ReplyBytes += n
		if c.asked {
			p.stats.RoundTrips++
		}
		c.asked = false
	}
	return true
}

// awaitUnblocked needs p.mu.
func (c *conn) awaitUnblocked(d Direction) {
	for c.ctx.Err() == nil && c.blocked(d) {
		c.p.changed.Wait()
	}
}

func (c *conn) blocked(d Direction) bool {
	if c.stranded {
		return d == Requests && !c.due
	}
	return c.p.dropped&d != 0
}
