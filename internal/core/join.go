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
	var req driver.JoinRequest
	var lists bool
	ln.update(func() {
		t.calling = true
		if req, lists = ln.rules.Join(&t.rules); lists {
			ln.lister = t
		}
	})
	req.Data = []byte(t.claim.ID)
	if lists {
		return t.sendJoin(ctx, req, true)
	}

	// This join is one of a crowd, so it is seen through even if its caller gives up.
	// Otherwise its entry would have to be looked for in a listing of its own.
	sent := make(chan error, 1)
	if !l.s.spawn(func() { sent <- t.sendJoin(l.ctx, req, false) }) {
		return t.sendJoin(l.s.ctx, req, false) // The session is closed, so this sends nothing.
	}
	select {
	case err := <-sent:
		return err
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

// sendJoin makes the call, and gives its answer to the rules.
func (t *ticket) sendJoin(ctx context.Context, req driver.JoinRequest, lists bool) error {
	l, ln := t.lease, t.line
	var made driver.Entry
	var listing []driver.Entry
	err := l.call(ctx, l.ctx, func(ctx context.Context) (err error) {
		made, listing, err = l.port.Join(ctx, ln.path, req, lists)
		return err
	})
	ln.joins.free()
	t.claim.Member.awaitOthers(l.ctx)

	ln.update(func() {
		t.calling = false
		if err == nil {
			made.Data = nil
			t.entry = made
			t.joined.Store(true)
			ln.rules.Joined(&t.rules, made)
		} else {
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
