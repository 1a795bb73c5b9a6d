package zookeeper

import (
	"bufio"
	"encoding/binary"
	"io"
	"math"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// This file is all that reaches under the client, into the frames. It gets what
// the client hides or lacks:
//
//   - the granted timeout and the session's password, from the handshake;
//   - the requests of a trip, and the zxids in the headers of their replies;
//   - word that a request has been written, so that another can follow it closely;
//   - watches that the client does not know of, since it leaks those that it
//     does know of and has a data race when it restores them;
//   - requests that add a recursive watch, remove a watch, and list a session's ephemeral nodes;
//   - logins that cost no round trip, and that are not kept for ever;
//   - a close that is confirmed, and works after the client has been given up.

const (
	opCreate        = 1
	opDelete        = 2
	opExists        = 3
	opGetData       = 4
	opGetACL        = 6
	opSync          = 9
	opGetChildren2  = 12
	opCheck         = 13
	opMulti         = 14
	opCreate2       = 15
	opRemoveWatches = 18
	opAuth          = 100
	opGetEphemerals = 103
	opAddWatch      = 106
	opError         = math.MaxUint32      // -1
	opClose         = math.MaxUint32 - 10 // -11

	// The client's negative xids are -1 and -2, so ours lie below those.
	authXid  = math.MaxUint32 - 3 // -4, which the server expects
	closeXid = math.MaxUint32 - 99
	ownXids  = 1 << 31 // the lowest of ask's, which has 1<<30

	codeNoNode     = -101
	replyHeaderLen = 20 // length, xid, zxid, error
)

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
}

// giveUp frees those who wait for the request to be written. The tap may be nil.
func (t *tap) giveUp() {
	if t != nil && t.written != nil {
		t.written()
	}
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
	path, ok := stringAt(frame[min(12, len(frame)):])
	if !ok {
		return nil
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	return ts.all[request{binary.BigEndian.Uint32(frame[8:]), string(path)}]
}

func stringAt(b []byte) ([]byte, bool) {
	if len(b) < 4 || uint64(binary.BigEndian.Uint32(b)) > uint64(len(b)-4) {
		return nil, false
	}
	return b[4:][:binary.BigEndian.Uint32(b)], true
}

func appendString(b []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(s))), s...)
}

func requestFrame(xid, op uint32, body []byte) []byte {
	frame := binary.BigEndian.AppendUint32(nil, uint32(8+len(body)))
	frame = binary.BigEndian.AppendUint32(frame, xid)
	return append(binary.BigEndian.AppendUint32(frame, op), body...)
}

func closeRequest() []byte { return requestFrame(closeXid, opClose, nil) }

// A wire is one connection under the client, which writes a frame at a time.
// What it calls on a reply runs before the client reads anything later.
type wire struct {
	net.Conn
	taps    *taps
	shaken  func(handshake) error  // an error keeps the handshake from the client
	watched func(topic)            // the server has set a watch
	covered func(path string) bool // a recursive watch stands in for one on the path's data; may be nil
	sawZxid func(uint64)           // is given that of each reply; may be nil
	failed  func(error)
	// lastZxid is the latest that the lease has seen behind the client's back. The handshake must
	// name it, so that no server that lags behind it takes the session.
	lastZxid int64
	closed   chan struct{} // the server has confirmed closeSession

	in      *bufio.Reader
	unread  int // of the frame being read
	greeted bool

	mu     sync.Mutex
	sent   time.Time
	tapped map[uint32]*tap // by xid
	asked  map[uint32]func(reply)
	asks   uint32
	queued []byte // the frames of ask that have yet to be written

	writing sync.Mutex // keeps those in order, and ahead of the client's later frames
}

func newWire(socket net.Conn, ts *taps, shaken func(handshake) error, watched func(topic), failed func(error)) *wire {
	return &wire{
		Conn: socket, taps: ts, shaken: shaken, watched: watched, failed: failed,
		closed: make(chan struct{}), in: bufio.NewReaderSize(socket, 32<<10),
		tapped: map[uint32]*tap{}, asked: map[uint32]func(reply){},
	}
}

func (w *wire) Write(frame []byte) (int, error) {
	var tapped []*tap
	w.mu.Lock()
	if w.sent.IsZero() {
		w.sent, frame = time.Now(), withLastZxid(frame, w.lastZxid)
	} else {
		tapped = w.taps.on(frame)
	}
	for _, t := range tapped {
		if t.watch && (t.op == opGetChildren2 || w.covered == nil || !w.covered(t.path)) {
			frame = slices.Concat(frame[:len(frame)-1], []byte{1})
			w.tapped[binary.BigEndian.Uint32(frame[4:])] = t
		}
	}
	w.mu.Unlock()

	for _, t := range tapped {
		if t.written != nil {
			t.written() // The client writes no other frame until this one is out.
		}
	}
	w.flush(frame)
	return len(frame), nil // The client learns of a failure from its next read. Told here, it would answer the request twice.
}

// withLastZxid raises the zxid in a handshake, which follows the length and the protocol's version.
func withLastZxid(frame []byte, zxid int64) []byte {
	if zxid == 0 || int64(binary.BigEndian.Uint64(frame[8:])) >= zxid {
		return frame
	}
	frame = slices.Clone(frame)
	binary.BigEndian.PutUint64(frame[8:], uint64(zxid))
	return frame
}

// flush writes the queued frames, and then the given one, which may be nil.
func (w *wire) flush(frame []byte) {
	w.writing.Lock()
	defer w.writing.Unlock()
	w.mu.Lock()
	if len(w.queued) > 0 {
		frame, w.queued = append(w.queued, frame...), nil
	}
	w.mu.Unlock()
	if len(frame) == 0 {
		return
	}
	if _, err := w.Conn.Write(frame); err != nil {
		w.failed(err)
	}
}

func (w *wire) Read(p []byte) (n int, err error) {
	for w.unread == 0 && err == nil {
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

// peekHandshake leaves the frame unread.
func peekHandshake(in *bufio.Reader) (handshake, error) {
	frame, err := in.Peek(4)
	if err != nil {
		return handshake{}, err
	}
	if binary.BigEndian.Uint32(frame) > maxHandshakeLen {
		return handshake{}, errNotZooKeeper
	}
	if frame, err = in.Peek(4 + int(binary.BigEndian.Uint32(frame))); err != nil {
		return handshake{}, err
	}
	return parseHandshake(frame)
}

func (w *wire) inspectHandshake() error {
	h, err := peekHandshake(w.in)
	if err != nil {
		return err
	}
	w.mu.Lock()
	h.sent, h.trip = w.sent, time.Since(w.sent)
	w.mu.Unlock()
	if err := w.shaken(h); err != nil {
		return err
	}
	length, _ := w.in.Peek(4) // It is in the buffer.
	w.greeted, w.unread = true, 4+int(binary.BigEndian.Uint32(length))
	return nil
}

// inspect looks at the start of the next frame, and takes it if it is not the client's.
func (w *wire) inspect() error {
	if !w.greeted {
		return w.inspectHandshake()
	}
	head, err := w.in.Peek(replyHeaderLen)
	if err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(head)&math.MaxInt32) + 4
	if head[0] > 0x3f || size < replyHeaderLen {
		return errNotZooKeeper
	}
	xid, zxid, code := binary.BigEndian.Uint32(head[4:]), binary.BigEndian.Uint64(head[8:]), int32(binary.BigEndian.Uint32(head[16:]))
	if w.sawZxid != nil {
		w.sawZxid(zxid)
	}
	w.mu.Lock()
	t, answer := w.tapped[xid], w.asked[xid]
	delete(w.tapped, xid)
	delete(w.asked, xid)
	w.mu.Unlock()
	switch {
	case answer != nil:
		frame := make([]byte, size)
		if _, err := io.ReadFull(w.in, frame); err != nil {
			return err
		}
		answer(reply{zxid, frame[replyHeaderLen:], errorOf(code)})
		return nil
	case t != nil && (code == 0 || t.op == opExists && code == codeNoNode):
		w.watched(topic{t.path, t.op == opGetChildren2})
	case xid == closeXid && code == 0 && !w.sessionClosed():
		close(w.closed)
	}
	w.unread = size
	return nil
}

// ask sends a request that the client has no call for, ahead of the client's next. It does not wait
// for a stalled connection. Answer must not block, and is not called if the connection ends first.
func (w *wire) ask(op uint32, body []byte, answer func(body []byte, err error)) {
	w.askAll(requestFrame(0, op, body), func(r reply) { answer(r.body, r.err) })
}

// askAll is ask for whole frames. It takes them over, and gives each an xid.
func (w *wire) askAll(frames []byte, answer func(reply)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for rest := frames; len(rest) > 0; rest = rest[4+binary.BigEndian.Uint32(rest):] {
		w.asks++
		xid := ownXids + w.asks%(1<<30)
		binary.BigEndian.PutUint32(rest[4:], xid)
		w.asked[xid] = answer
	}
	if len(w.queued) > 0 {
		w.queued = append(w.queued, frames...)
		return
	}
	w.queued = frames
	go w.flush(nil) // It ends with the connection at the latest.
}

func (w *wire) sessionClosed() bool { return wait.Closed(w.closed) }

// closeSession asks the server to end the connection's session.
func (w *wire) closeSession() error {
	_, err := w.Conn.Write(closeRequest())
	return err
}

// closeDetached ends a session over a new connection that no client reads. The
// close follows at once, so that the handshake does not merely renew the session.
func closeDetached(socket net.Conn, h handshake) error {
	w := newWire(socket, &taps{}, func(answer handshake) error {
		switch answer.session {
		case h.session:
			return nil
		case 0:
			return driver.ErrLeaseGone
		}
		return refused("the server does not resume sessions")
	}, nil, func(error) {})
	_, err := socket.Write(append(h.request(), closeRequest()...))
	for buf := make([]byte, 256); err == nil && !w.sessionClosed(); {
		_, err = w.Read(buf)
	}
	if w.sessionClosed() {
		return nil
	}
	return swap(err, driver.ErrLeaseGone, nil)
}
