package core

import (
	"context"
	"errors"

	"github.com/coord/coord/driver"
)

// A lease hands over when its namespace is about to move. It ends as if it had lapsed, and
// its entries stay until the deadline. But the whole fleet is waiting, so it is closed
// sooner if its holders all release and its writes have their answers.

// ErrHandOver is the news, given to a lease's notify, that it is to hand over.
const ErrHandOver loss = "the namespace is moving to another backend"

// ErrMoved refuses a lease on the wrong side of a move.
var ErrMoved error = flat{driver.ErrRefused, "coord: wrong side of a move"}

// handOver ends the lease. The caller holds l.mu.
func (l *lease) handOver() {
	if l.alarm == nil { // It is still being opened, and holds nothing.
		l.end(errExpired)
		return
	}
	if l.endIfLapsedLocked(); l.ctx.Err() != nil {
		return
	}
	l.busy++
	for t := range l.held {
		if t.awaited = !t.claim.Reserved; t.awaited { // No work rests on coord's own lines.
			l.busy++
		}
	}
	for _, h := range l.nodes {
		if h.awaited = h.ctx.Err() == nil; h.awaited {
			l.busy++
		}
	}
	l.end(ErrHandOver)
	l.lessBusy()
}

// lessBusy counts one thing as finished. The caller holds l.mu.
func (l *lease) lessBusy() {
	if l.busy--; l.busy == 0 && errors.Is(context.Cause(l.ctx), ErrHandOver) {
		l.retired()
	}
}

// stopAwaiting notes that a holder has stopped. The caller holds l.mu.
func (l *lease) stopAwaiting(awaited *bool) {
	if *awaited {
		*awaited = false
		l.lessBusy()
	}
}

// write is call for a write. A hand-over lets one finish, so that its outcome is known.
func (l *lease) write(ctx context.Context, op func(context.Context) error) error {
	l.mu.Lock()
	if l.ctx.Err() != nil {
		l.mu.Unlock()
		return errNotSent
	}
	l.busy++
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.lessBusy()
	}()
	return l.call(ctx, l.writing, op)
}

// HandsOver reports whether the hold has ended for a move, which then waits for its release.
func HandsOver(h *Hold) bool { return errors.Is(context.Cause(h.ctx), ErrHandOver) }

// SameNode reports whether two values of a path's Created stand for one node. A move
// changes the value, and is no reason to think that the node was deleted.
func (s *Session) SameNode(before, now uint64) bool {
	return before == now || s.Lease().Facts().Numbering.Copied(before, now)
}
