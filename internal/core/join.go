package core

import (
	"context"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/port"
)

// join makes one attempt at the ticket's entry.
func (t *ticket) join(ctx context.Context) error {
	l, ln := t.lease, t.line
	if !ln.joins.take(ctx, t.ctx) {
		return errNotSent
	}
	// It queues now unless a batch may take its join. Once it is the lister, the line's other tickets would wait with it.
	mayBatch := l.abilities.Has(port.HasBatcher) && t.claim.Member == nil && ln.single()
	if !mayBatch && !t.queue(ctx) {
		ln.joins.free()
		return errNotSent
	}
	var req driver.JoinRequest
	var lists bool
	ln.update(func() {
		t.calling = true
		if req, lists = ln.rules.Join(&t.rules); lists {
			ln.lister = t
		}
	})
	req.Data = []byte(t.claim.ID)
	var call *lineCall
	if lists {
		call = ln.forBatch(driver.LineCall{Join: &req})
	}
	switch {
	case call == nil && !t.queue(ctx):
		return t.endJoin(driver.Entry{}, nil, errNotSent)
	case !lists:
		return t.joinInCrowd(ctx, req)
	case call == nil:
		return t.sendJoin(ctx, req, true)
	}
	if slot, free := l.batcher.takeSlot(); free {
		defer l.batcher.freeSlot(slot)
		return t.sendJoin(ctx, req, true)
	}
	sent := make(chan error, 1)
	call.caller = ctx
	call.answer = func(made driver.Entry, line []driver.Entry, err error) { sent <- t.endJoin(made, line, err) }
	l.batcher.add(call)
	return t.awaitJoin(ctx, sent)
}

// queue waits for a place in lease.joins, which endJoin frees. It reports false if the caller or the ticket ends first.
func (t *ticket) queue(ctx context.Context) bool {
	if t.queued || t.goesAhead() {
		return true
	}
	t.queued = t.lease.joins.take(ctx, t.ctx)
	return t.queued
}

// joinInCrowd sees a join through even if its caller gives up. Otherwise its entry would
// have to be looked for in a listing of its own.
func (t *ticket) joinInCrowd(ctx context.Context, req driver.JoinRequest) error {
	l := t.lease
	sent := make(chan error, 1)
	if !l.s.spawn(func() { sent <- t.sendJoin(l.ctx, req, false) }) {
		return t.sendJoin(l.s.ctx, req, false) // The session is closed, so this sends nothing.
	}
	return t.awaitJoin(ctx, sent)
}

// awaitJoin waits for a join that another goroutine makes. If it gives up, the ticket must not join again.
func (t *ticket) awaitJoin(ctx context.Context, sent <-chan error) error {
	select {
	case err := <-sent:
		return err
	case <-t.ctx.Done():
		return context.Cause(t.ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// slowJoin is how long other tickets wait for the listing that comes with a join.
const slowJoin = 500 * time.Millisecond

// steerSlowJoin sees to it that one slow request does not hold the path's other
// tickets up. After a while the line stops expecting that join's listing, and makes
// one itself. The caller holds ln.mu.
func (ln *line) steerSlowJoin() {
	lister := ln.lister
	if lister == nil || ln.slowJoin != nil || len(ln.tickets) == 1 {
		return
	}
	ln.slowJoin = time.AfterFunc(ln.lease.patience(slowJoin), func() {
		ln.update(func() { ln.endJoinListing(lister, nil, context.DeadlineExceeded) })
	})
}

// endJoinListing is endListing, if the line expects a listing from the ticket's join.
func (ln *line) endJoinListing(t *ticket, listing []driver.Entry, err error) {
	if ln.lister != t {
		return
	}
	if ln.slowJoin != nil {
		ln.slowJoin.Stop()
	}
	ln.lister, ln.slowJoin = nil, nil
	ln.endListing(listing, err)
}

func (t *ticket) sendJoin(ctx context.Context, req driver.JoinRequest, lists bool) error {
	return t.endJoin(t.lease.callJoin(ctx, t.line.path, req, lists))
}

func (l *lease) callJoin(ctx context.Context, path string, req driver.JoinRequest, lists bool) (made driver.Entry, line []driver.Entry, err error) {
	err = l.call(ctx, l.ctx, func(ctx context.Context) (err error) {
		made, line, err = l.port.Join(ctx, path, req, lists)
		return err
	})
	return made, line, err
}

// endJoin gives a join's answer to the rules, and returns the error for its caller.
func (t *ticket) endJoin(made driver.Entry, listing []driver.Entry, err error) error {
	l, ln := t.lease, t.line
	if ln.joins.free(); t.queued {
		t.queued = false
		l.joins.free()
	}
	t.claim.Member.awaitOthers(l.ctx)

	ln.update(func() {
		t.calling = false
		if err == nil {
			made.Data = nil
			t.entry = made
			t.joined.Store(true)
			ln.rules.Joined(&t.rules, made)
		} else {
			t.inDoubt = t.inDoubt || driverr.InDoubt(err)
			ln.rules.JoinFailed(&t.rules, driverr.InDoubt(err))
		}
		ln.endJoinListing(t, listing, err)
		if driverr.Is(err, driver.ErrNoEntry, port.ErrNotListed) {
			t.end(errDeleted)
		}
		if t.ctx.Err() != nil {
			t.leaveLocked()
		}
	})
	return transient(err)
}
