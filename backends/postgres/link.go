package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

const (
	// maxSent is how many requests may await their answers. Each is in doubt if the link breaks.
	maxSent = 16
	// grace is how long a link may be silent about a request that was given up.
	grace = time.Second
)

var (
	errUnsent      = fmt.Errorf("%w: the connection was lost before the request was sent", driver.ErrUnavailable)
	errSilent      = errors.New("the server has stopped answering")
	errUnconfirmed = errors.New("the server has committed, but no standby has confirmed that")
)

// A link is one connection to a primary. Its callers share it: a request
// does not wait for the answers to earlier ones, and the server answers them in order.
type link struct {
	socket net.Conn
	wire   *pgconn.HijackedConn
	host   int
	// direct is false if a pooler, such as PgBouncer, is in between.
	direct atomic.Bool
	// hear takes each notification, and must not block.
	hear atomic.Pointer[func(channel, payload string)]

	sendable wait.Bell     // rings when a request may have become fit to send
	broken   chan struct{} // closed when the link is of no more use
	running  sync.WaitGroup

	mu           sync.Mutex
	unsent, sent []*request
	heardAt      time.Time // when the server last said anything, or had nothing to answer
	paused       bool      // see request.pauses
	retired      bool      // the link ends once it has its answers
}

func newLink() *link { return &link{sendable: make(wait.Bell, 1), broken: make(chan struct{})} }

// start takes over a connection that has logged in. A call of close must follow.
func (k *link) start(wire *pgconn.HijackedConn) {
	k.wire = wire
	k.running.Go(k.send)
	k.running.Go(k.receive)
}

// do returns once a request is answered. Its error follows the rules of package driver, for a write.
func (k *link) do(ctx context.Context, r *request) error {
	if err := ctx.Err(); err != nil {
		return driver.NotApplied(err)
	}
	k.post(r)
	select {
	case <-r.done:
		return translate(r.err)
	case <-ctx.Done():
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	switch r.givenUp = true; {
	case wait.Closed(r.done):
		return translate(r.err)
	case !slices.Contains(k.sent, r):
		return driver.NotApplied(ctx.Err())
	}
	k.breakIfSilent(r, true)
	return ctx.Err()
}

// post queues a request, and does not wait for it.
func (k *link) post(r *request) {
	r.done, r.err = make(chan struct{}), nil
	k.mu.Lock()
	defer k.mu.Unlock()
	if wait.Closed(k.broken) {
		r.finish(errUnsent)
		return
	}
	k.unsent = append(k.unsent, r)
	k.sendable.Ring()
}

// doubt ends the link unless the server soon shows that it is there.
func (k *link) doubt() {
	ping := &request{message: []byte{'S', 0, 0, 0, 4}} // Sync
	k.post(ping)
	k.breakIfSilent(ping, false)
}

// breakIfSilent ends the link if the server falls silent before it has answered a request.
// That leaves each write under way in doubt, so a patient link first lets their callers give up.
func (k *link) breakIfSilent(r *request, patient bool) {
	limit := cmp.Or(r.grace, grace)
	time.AfterFunc(limit, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		switch {
		case wait.Closed(r.done):
		case time.Since(k.heardAt) < limit, patient && slices.ContainsFunc(k.sent, func(r *request) bool { return r.writes && !r.givenUp }):
			k.breakIfSilent(r, patient)
		default:
			k.breakOff(errSilent)
		}
	})
}

// resume undoes the pause that a request has begun.
func (k *link) resume() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.paused = false
	k.sendable.Ring()
}

// retire ends the link as soon as that leaves no request in doubt.
func (k *link) retire() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.retired = true
	k.sendable.Ring()
}

// idle reports whether every request that was sent has its answer.
func (k *link) idle() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.sent) == 0
}

// turnAway fails the requests that have yet to be sent.
func (k *link) turnAway() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.failUnsent()
}

// close says goodbye if that takes no waiting, and waits for the link's goroutines.
func (k *link) close() {
	k.mu.Lock()
	k.breakOff(net.ErrClosed)
	k.mu.Unlock()
	hangUp := time.AfterFunc(goodbye, func() { _ = k.socket.Close() }) // Not every dialer's socket has deadlines.
	defer hangUp.Stop()
	k.running.Wait()
}

// goodbye bounds the last write on a link.
const goodbye = 20 * time.Millisecond

// send is the goroutine that writes to the socket.
func (k *link) send() {
	defer k.socket.Close()
	for {
		select {
		case <-k.broken:
			_, _ = k.wire.Conn.Write([]byte{'X', 0, 0, 0, 4}) // Terminate
			_ = k.wire.Conn.Close()
			return
		case <-k.sendable:
		}
		if messages := k.takeSendable(); len(messages) > 0 {
			if _, err := k.wire.Conn.Write(messages); err != nil {
				return // The read fails too, and says why.
			}
		}
	}
}

func (k *link) takeSendable() (messages []byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.sent) == 0 {
		if k.heardAt = time.Now(); k.retired {
			k.breakOff(net.ErrClosed)
		}
	}
	for len(k.unsent) > 0 && k.hasRoom() {
		r := k.unsent[0]
		if k.unsent[0], k.unsent = nil, k.unsent[1:]; r.givenUp {
			continue
		}
		k.sent, k.paused = append(k.sent, r), r.pauses
		messages = append(messages, r.message...)
	}
	return messages
}

// receive is the goroutine that reads from the socket.
func (k *link) receive() {
	for {
		message, err := k.wire.Frontend.Receive()
		if notification, ok := message.(*pgproto3.NotificationResponse); ok {
			if hear := k.hear.Load(); hear != nil {
				(*hear)(notification.Channel, notification.Payload)
			}
		}
		k.mu.Lock()
		if k.heardAt = time.Now(); err != nil {
			k.breakOff(err)
		} else if len(k.sent) > 0 && k.sent[0].take(message) {
			k.sent[0].finish(nil)
			k.sent = slices.Delete(k.sent, 0, 1)
			if len(k.unsent) > 0 || k.retired {
				k.sendable.Ring()
			}
		}
		k.mu.Unlock()
		if err != nil {
			return
		}
	}
}

// The callers of the following methods hold k.mu.

// hasRoom reports whether to send another request. One that is kept back from a link that may be dead is never in doubt.
func (k *link) hasRoom() bool {
	switch {
	case k.paused || k.retired:
		return false
	case len(k.sent) == 0:
		return true
	}
	// A pooler may give the server to another client between two answers.
	return k.direct.Load() && len(k.sent) < maxSent && time.Since(k.heardAt) < grace &&
		!slices.ContainsFunc(k.sent, func(r *request) bool { return r.writes && r.givenUp })
}

func (k *link) failUnsent() {
	for _, r := range k.unsent {
		r.finish(errUnsent)
	}
	k.unsent = nil
}

func (k *link) breakOff(cause error) {
	if wait.Closed(k.broken) {
		return
	}
	close(k.broken)
	_ = k.socket.SetWriteDeadline(time.Now().Add(goodbye))
	for _, r := range k.sent {
		r.finish(cause)
	}
	k.sent = nil
	k.failUnsent()
}
