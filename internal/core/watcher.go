package core

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/rules"
)

// A line's watcher is the goroutine that puts the rules' questions to the server,
// one at a time. It runs for as long as they have any.

const (
	// maxRecheck bounds how long a waiter far back can miss its own deletion. As a
	// listing's cost grows with the line, it is that again for each recheckSize entries.
	maxRecheck  = 2 * time.Second
	recheckSize = 200
)

// steerWatcher starts the watcher, or calls off a step that is of no more use.
// The caller holds ln.mu.
func (ln *line) steerWatcher() {
	switch {
	case ln.callOff != nil:
		if ln.rules.Outdated() || len(ln.tickets) == 0 {
			ln.callOff()
		}
	case !ln.idle() && ln.lease.s.spawn(ln.watch):
		ln.callOff = func() {}
	}
}

func (ln *line) idle() bool { return ln.rules.Idle() || ln.lease.ctx.Err() != nil }

func (ln *line) watch() {
	s := ln.lease.s
	rider := s.Task(s.Trial()).Rider(ln.path)
	for failures := 0; ; {
		ctx, cancel := context.WithCancel(ln.lease.ctx)
		var q rules.Question
		var idle bool
		ln.update(func() {
			if idle = ln.idle(); idle {
				ln.callOff = nil
			} else {
				q, ln.callOff = ln.rules.Ask(), cancel
			}
		})
		if idle {
			cancel()
			return
		}

		var err error
		if q.List {
			err = ln.list(ctx)
		} else {
			err = ln.await(ctx, q.Await)
		}
		if err == nil || !q.List { // A wait follows a listing, which may have been a join's.
			rider.Progress()
		}
		switch {
		case err == nil && !q.List: // A listing follows each failure, so its success says little.
			failures = 0
		case err != nil && ctx.Err() == nil:
			ln.recover(ctx, rider, err, failures)
			failures++
		}
		cancel()
	}
}

// list makes the listing that the rules have begun.
func (ln *line) list(ctx context.Context) error {
	l := ln.lease
	var listing []driver.Entry
	err := l.call(ctx, l.ctx, func(ctx context.Context) (err error) {
		listing, err = l.port.List(ctx, ln.path, 0)
		return err
	})
	ln.update(func() { ln.endListing(listing, err) })
	return err
}

// endListing gives the rules a listing's result. The caller holds ln.mu.
func (ln *line) endListing(listing []driver.Entry, err error) {
	if err != nil {
		ln.rules.ListFailed()
		return
	}
	ln.rules.Listed(listing)
	ln.listedAt = time.Now()
}

// relist lists the line, unless a listing is under way.
func (ln *line) relist(ctx context.Context) error {
	var begun bool
	if ln.update(func() { begun = ln.rules.BeginListing() }); !begun {
		return nil
	}
	return ln.list(ctx)
}

func (ln *line) await(ctx context.Context, entries []driver.Entry) error {
	left, err := ln.lease.port.AwaitLeave(ctx, ln.path, entries)
	if ctx.Err() == nil {
		ln.lease.note(err)
	}
	ln.update(func() {
		if err == nil {
			ln.rules.Reported(left)
		} else {
			ln.rules.Unanswered()
		}
	})
	return err
}

// recover handles a failed question. Waiters keep their places through an outage, and
// through denials until the rider is exhausted: a waiter that cannot see its turn would block
// the line. A refusal ends them at once, since it may say that another client has the lock.
// A ticket that is not to wait keeps its entry in an outage, but its retry policy has a say.
func (ln *line) recover(ctx context.Context, rider *Rider, err error, failures int) {
	l := ln.lease
	l.s.debug("coord: cannot follow the line", slog.String("path", ln.path), slog.Any("error", err))
	refused := driverr.Answered(err)
	borne := errors.Is(err, driver.ErrDenied) && !rider.Exhausted()
	ln.update(func() {
		ln.rules.Distrust()
		ln.failures.add(err)
		for r, t := range ln.tickets {
			switch {
			case r.State() != rules.Added && r.State() != rules.Waiting:
			case refused && (!borne || r.NoWait):
				t.end(err)
			case r.NoWait && len(t.unlisted) == 0:
				t.unlisted <- err
			}
		}
	})
	if refused && !borne {
		rider.Stop() // Tickets that come later have their own time.
	}
	if !borne || !rider.Persist(ctx, err) {
		_ = l.pause(ctx, failures)
	}
}

// steerRecheck keeps the recheck timer running while there are waiters. The caller
// holds ln.mu.
func (ln *line) steerRecheck() {
	switch needed := ln.rules.Waiters() && ln.lease.ctx.Err() == nil; {
	case needed && ln.recheck == nil:
		ln.recheck = time.AfterFunc(ln.recheckPeriod(), ln.onRecheck)
	case !needed && ln.recheck != nil:
		ln.recheck.Stop()
		ln.recheck = nil
	}
}

func (ln *line) recheckPeriod() time.Duration { return min(ln.lease.timeout/3, maxRecheck) }

func (ln *line) onRecheck() {
	ln.update(func() {
		if ln.recheck == nil {
			return
		}
		period := ln.recheckPeriod()
		left := period*time.Duration(1+ln.rules.Len()/recheckSize) - time.Since(ln.listedAt)
		if left <= 0 {
			ln.rules.Recheck()
			left = period
		}
		ln.recheck.Reset(min(left, period)) // The line may shrink meanwhile.
	})
}
