package zookeeper

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/coord/coord/driver"
)

// Joins and leaves bypass the client. It cannot read the answer to a transaction that makes
// a container, and it needs a goroutine for each request.

// A trip is requests that go out in one write. The server serves and answers them in order.
type trip struct {
	frames   []byte
	requests int
	weight   bulk
	tooLarge bool
	// entries are those that the requests may make.
	entries []*ownEntry

	// Set by send.
	link      *link
	replies   chan reply
	taken     int   // of the replies
	received  int   // bytes in those
	cutOff    error // why no more are taken
	presented int
	makeRoom  func()
}

// add appends a request, whose body is written by a function.
func (t *trip) add(op uint32, appendBody func([]byte) []byte) {
	start := len(t.frames)
	t.frames = appendBody(appendInts(t.frames, 0, 0, op)) // The wire gives it an xid.
	size := len(t.frames) - start
	binary.BigEndian.PutUint32(t.frames[start:], uint32(size-4))
	t.requests++
	t.tooLarge = t.tooLarge || size > maxRequest
	if t.weight != largeReply {
		t.weight += bulk(size)
	}
}

func (t *trip) write(edits []edit) {
	if len(edits) == 1 {
		t.add(edits[0].op, edits[0].appendBody)
		return
	}
	t.add(opMulti, func(b []byte) []byte { return appendMulti(b, edits) })
}

func (t *trip) list(dir string) {
	t.add(opGetChildren2, func(b []byte) []byte { return append(appendString(b, dir), 0) }) // with no watch
	t.weight = largeReply
}

func (t *trip) getACL(path string) {
	t.add(opGetACL, func(b []byte) []byte { return appendString(b, path) })
}

var (
	errOvertaken  = unavailable("a later call for the same entry has overtaken this one")
	errUnanswered = errors.New("the connection was lost before the answer came")
)

// send starts a trip once there is room for it. If it fails, nothing has been sent.
// Otherwise the caller must call end.
func (l *lease) send(ctx context.Context, t *trip) (err error) {
	if t.tooLarge {
		return errTooLarge
	}
	if t.makeRoom, err = l.traffic.admit(ctx, t.weight); err != nil {
		return driver.NotApplied(err)
	}
	if t.link, err = l.awaitLink(ctx); err == nil {
		err = l.enqueue(t)
	}
	if err != nil {
		t.makeRoom()
	}
	return driver.NotApplied(err)
}

func (l *lease) enqueue(t *trip) error {
	t.replies = make(chan reply, t.requests)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, own := range t.entries {
		if l.entries[own.id] != own {
			return errOvertaken
		}
	}
	t.presented = l.presented
	t.link.wire.askAll(t.frames, func(r reply) {
		l.lastZxid = max(l.lastZxid, int64(r.zxid))
		t.replies <- r
	})
	return nil
}

// next waits for the reply to the next request. If the context or the link ends first, this reply
// and all later ones have an error that leaves the outcome unknown.
func (t *trip) next(ctx context.Context) reply {
	if t.cutOff == nil {
		select {
		case r := <-t.replies:
			t.taken, t.received = t.taken+1, t.received+len(r.body)
			return r
		case <-t.link.dead:
			t.cutOff = errUnanswered
		case <-ctx.Done():
			t.cutOff = ctx.Err()
		}
	}
	return reply{err: t.cutOff}
}

// end frees a trip's room once its last reply is in. It takes the error of the trip's
// call, and returns it, unless a new password calls for another try.
func (l *lease) end(ctx context.Context, t *trip, err error) error {
	if t.weight == largeReply {
		l.traffic.sawReply(t.received)
	}
	due := t.requests - t.taken - len(t.replies)
	if due == 0 || !l.calls.Go(t.outwait) {
		t.makeRoom()
	}
	if errors.Is(err, driver.ErrDenied) {
		return l.reconsider(ctx, err, t.presented)
	}
	return err
}

func (t *trip) outwait() {
	defer t.makeRoom()
	for range t.requests - t.taken {
		select {
		case <-t.replies:
		case <-t.link.dead:
			return
		}
	}
}
