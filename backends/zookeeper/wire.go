package zookeeper

import (
	"bufio"
	"encoding/binary"
	"errors"
	"math"
	"net"
	"slices"
	"sync"
	"time"
)

// This file is all that reaches under the client, into the frames. It gets what
// the client hides or lacks:
//
//   - the granted timeout and the session's password, from the handshake;
//   - a new entry's zxid, from the header of the reply to its create;
//   - word that a request has been written, so that another can follow it closely;
//   - watches that the client does not know of, since it leaks those that it
//     does know of and has a data race when it restores them;
//   - a close that is confirmed, and works after the client has been given up.

const (
	opCreate       = 1
	opExists       = 3
	opGetData      = 4
	opSync         = 9
	opGetChildren2 = 12
	opClose        = math.MaxUint32 - 10 // -11
	closeXid       = math.MaxUint32 - 99 // The client uses no negative xid but -1 and -2.

	replyHeaderLen = 20 // length, xid, zxid, error
	handshakeLen   = 40 // length, protocol, timeout, session id, password
)

var errNotZooKeeper = errors.New("the server does not speak ZooKeeper's protocol")

// A handshake is a server's answer to a connection.
type handshake struct {
	sent     time.Time
	timeout  time.Duration
	session  int64 // zero if the session has expired
	password [16]byte
}

// A request names the frames that a tap applies to.
type request struct {
	op   uint32
	path string
}

// A tap attends to one call of the client.
type tap struct {
	request
	watch   bool   // set the request's watch flag
	written func() // may be called more than once
	zxid    uint64 // of the reply; the call's return publishes it
}

// taps are a lease's calls under way that have one.
type taps struct {
	mu  sync.Mutex
	all map[request][]*tap
}

func (ts *taps) add(t *tap) (remove func()) {
	if t == nil {
		return func() {}
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.all == nil {
		ts.all = map[request][]*tap{}
	}
	ts.all[t.request] = append(ts.all[t.request], t)
	return func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		if rest := slices.DeleteFunc(slices.Clone(ts.all[t.request]), func(o *tap) bool { return o == t }); len(rest) > 0 {
			ts.all[t.request] = rest
		} else {
			delete(ts.all, t.request)
		}
	}
}

// on returns the taps for a request frame: length, xid, op, path, and more.
func (ts *taps) on(frame []byte) []*tap {
	if len(frame) < 16 || uint64(binary.BigEndian.Uint32(frame[12:])) > uint64(len(frame)-16) {
		return nil
	}
	path := frame[16:][:binary.BigEndian.Uint32(frame[12:])]
	ts.mu.Lock()
	defer ts.mu.Unlock()
	return ts.all[request{binary.BigEndian.Uint32(frame[8:]), string(path)}]
}

// A wire is one connection under the client, which writes a frame at a time.
type wire struct {
	net.Conn
	taps   *taps
	shaken func(handshake)
	failed func(error)
	closed chan struct{} // the server has confirmed closeSession

	in      *bufio.Reader
	unread  int // of the frame being read
	greeted bool

	mu      sync.Mutex
	sent    time.Time
	creates map[uint32]*tap // by xid
}

func newWire(socket net.Conn, ts *taps, shaken func(handshake), failed func(error)) *wire {
	return &wire{
		Conn: socket, taps: ts, shaken: shaken, failed: failed,
		closed: make(chan struct{}), in: bufio.NewReaderSize(socket, 32<<10), creates: map[uint32]*tap{},
	}
}

func (w *wire) Write(frame []byte) (int, error) {
	var tapped []*tap
	w.mu.Lock()
	if w.sent.IsZero() {
		w.sent = time.Now()
	} else {
		tapped = w.taps.on(frame)
	}
	for _, t := range tapped {
		if t.watch {
			frame = slices.Concat(frame[:len(frame)-1], []byte{1})
		}
		if t.op == opCreate {
			w.creates[binary.BigEndian.Uint32(frame[4:])] = t
		}
	}
	w.mu.Unlock()

	for _, t := range tapped {
		if t.written != nil {
			t.written() // The client writes no other frame until this one is out.
		}
	}
	// The client learns of a failure from its next read. Told here, it would answer
	// the request twice, and deadlock on that if the request is its own login.
	if _, err := w.Conn.Write(frame); err != nil {
		w.failed(err)
	}
	return len(frame), nil
}

func (w *wire) Read(p []byte) (n int, err error) {
	if w.unread == 0 {
		err = w.inspect()
	}
	if err == nil {
		n, err = w.in.Read(p[:min(len(p), w.unread)])
		w.unread -= n
	}
	if err != nil {
		w.failed(err)
	}
	return n, err
}

// inspect looks at the start of the next frame.
func (w *wire) inspect() error {
	head, err := w.in.Peek(replyHeaderLen)
	if err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(head)&math.MaxInt32) + 4
	if head[0] > 0x3f || size < replyHeaderLen || !w.greeted && (size < handshakeLen || size > 256) {
		return errNotZooKeeper
	}
	if !w.greeted {
		if head, err = w.in.Peek(handshakeLen); err != nil {
			return err
		}
	}
	w.unread = size

	xid := binary.BigEndian.Uint32(head[4:])
	w.mu.Lock()
	sent, create := w.sent, w.creates[xid]
	delete(w.creates, xid)
	w.mu.Unlock()
	switch {
	case !w.greeted:
		w.greeted = true
		w.shaken(handshake{
			sent:     sent,
			timeout:  time.Duration(binary.BigEndian.Uint32(head[8:])) * time.Millisecond,
			session:  int64(binary.BigEndian.Uint64(head[12:])), //nolint:gosec // The id is 64 opaque bits.
			password: [16]byte(head[24:]),
		})
	case create != nil:
		create.zxid = binary.BigEndian.Uint64(head[8:])
	case xid == closeXid && binary.BigEndian.Uint32(head[16:]) == 0 && !w.sessionClosed():
		close(w.closed)
	}
	return nil
}

func (w *wire) sessionClosed() bool { return isClosed(w.closed) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// closeSession asks the server to end the connection's session.
func (w *wire) closeSession() error {
	return binary.Write(w.Conn, binary.BigEndian, [...]uint32{8, closeXid, opClose})
}

// closeDetached ends a session over a new connection that no client reads. The
// close follows at once, so that the handshake does not merely renew the session.
func closeDetached(socket net.Conn, h handshake) error {
	expired := false
	w := newWire(socket, &taps{}, func(answer handshake) { expired = answer.session == 0 }, func(error) {})
	err := binary.Write(socket, binary.BigEndian, struct {
		Length, Protocol uint32
		LastZxid         int64
		Timeout          int32
		Session          int64
		PasswordLength   uint32
		Password         [16]byte
		Close            [3]uint32
	}{44, 0, 0, int32(min(h.timeout.Milliseconds(), math.MaxInt32)), h.session, 16, h.password, [...]uint32{8, closeXid, opClose}}) //nolint:gosec // It is in range.
	for buf := make([]byte, 256); !expired && !w.sessionClosed(); _, err = w.Read(buf) {
		if err != nil {
			return err
		}
	}
	return nil
}
