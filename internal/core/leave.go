package core

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/port"
)

// leave ends the ticket and starts removing its entry, which goes on until that is
// done or the lease has gone. It is safe to repeat, and a nil ticket is fine.
func (t *ticket) leave() {
	if t != nil {
		t.end(ErrReleased)
		t.line.update(t.leaveLocked)
	}
}

// leaveLocked is leave for a ticket that has ended. The caller holds line.mu.
func (t *ticket) leaveLocked() {
	ln := t.line
	if t.calling || ln.tickets[&t.rules] == nil {
		return
	}
	delete(ln.tickets, &t.rules)
	t.lease.settler.remove(t)
	entry, mayExist := ln.rules.Leave(&t.rules, t.mayYield())
	entry.ID = t.rules.ID
	if !mayExist {
		t.finish()
		return
	}
	call := ln.forBatch(driver.LineCall{Leave: &entry})
	if call == nil {
		t.inBackground(func() { t.remove(entry, t.sendLeave(entry)) })
		return
	}
	call.answer = func(_ driver.Entry, _ []driver.Entry, err error) {
		if err == nil {
			t.finish()
		} else {
			t.inBackground(func() { t.remove(entry, err) })
		}
	}
	t.lease.batcher.add(call)
}

// inBackground starts the ticket's clean-up. A closed session needs none.
func (t *ticket) inBackground(cleanUp func()) {
	if !t.lease.s.spawn(cleanUp) {
		t.finish()
	}
}

// mayYield reports whether the lease's next tickets may go ahead of this one's delete.
func (t *ticket) mayYield() bool {
	return errors.Is(context.Cause(t.ctx), ErrReleased) && // A lost entry keeps nobody out.
		!t.lease.abilities.Has(port.HasNativeLocker) && // The native lock goes only with the entry.
		t.lease.healthy() &&
		t.writes.Load() == 0 && // A fenced write could still land, as long as the entry is there.
		(t.claim.Role == Locker || t.claim.Role == Permittee) // A new leader must be the one that others see.
}

// remove takes the answer to the first leave, and tries again for as long as that is needed.
func (t *ticket) remove(entry driver.Entry, err error) {
	l, ln := t.lease, t.line
	defer t.finish()
	unsure := false
	var rider *Rider
	for failures := 0; ; failures++ {
		if err != nil && entry.Name != "" {
			ln.update(ln.rules.Distrust)
		}
		gone := driverr.Is(err, driver.ErrNoEntry, driver.ErrLeaseGone)
		if err == nil || gone || l.onServer.Err() != nil {
			t.vanished = gone && !unsure
			return
		}
		unsure = unsure || driverr.InDoubt(err)
		if rider == nil {
			rider = l.s.Task(Forever).Rider(ln.path)
		}
		rider.note(l.onServer, err)
		l.s.debug("coord: entry not removed yet", slog.String("path", ln.path), slog.Any("error", err))
		_ = l.pauseCleanUp(l.onServer, failures)
		rider.resumed = time.Now() // That pause is longer than the rider's, and is no calm.
		err = t.sendLeave(entry)
	}
}

func (t *ticket) sendLeave(entry driver.Entry) error {
	l, ln := t.lease, t.line
	if !t.granted { // A holder's release does not queue behind a crowd that has given up.
		if !ln.leaves.take(l.onServer, l.onServer) {
			return errNotSent
		}
		defer ln.leaves.free()
		if !l.leaves.take(l.onServer, l.onServer) {
			return errNotSent
		}
		defer l.leaves.free()
	}
	return l.callLeave(ln.path, entry)
}

func (l *lease) callLeave(path string, entry driver.Entry) error {
	return l.call(l.onServer, l.onServer, func(ctx context.Context) error { return l.port.Leave(ctx, path, entry) })
}

func (t *ticket) finish() {
	t.line.done()
	close(t.left)
}

// awaitLeft waits a bounded time for the entry to be removed, and reports whether
// clean-up has finished.
func (t *ticket) awaitLeft(ctx context.Context) bool { return t.lease.awaitCleanUp(ctx, t.left) }
