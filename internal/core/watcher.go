package core

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

const (
	// lookAhead is how close to the head a waiter must be to follow the entries
	// ahead of it. Farther back it waits for one entry only, so that a release
	// wakes a few clients however long the line is.
	lookAhead = 2
	// settle is how long a hold lasts before its entry is watched for its own
	// sake. Short holds then cost no watch.
	settle = 50 * time.Millisecond
	// maxRecheck bounds how long a waiter far back can miss its own deletion. As a
	// listing's cost grows with the line, it is that again for each recheckSize entries.
	maxRecheck  = 2 * time.Second
	recheckSize = 200
)

// A watcher is the goroutine that asks the server what a line needs to know.
type watcher struct {
	plan      plan
	interrupt context.CancelFunc
	passed    *slot // the landmark that was last seen to go
}

// A plan is a watcher's next question.
type plan struct {
	list     bool
	slots    []*slot   // to pass to AwaitLeave
	landmark *slot     // among slots: when it goes, the first waiter is near the head
	until    time.Time // when to plan again; zero for never
}

func (p plan) idle() bool { return !p.list && len(p.slots) == 0 && p.until.IsZero() }

// serves reports whether the question under way will do instead of next.
func (p plan) serves(next plan) bool {
	switch {
	case p.list:
		return !next.idle()
	case next.list || next.idle() || p.landmark != next.landmark:
		return false
	case !next.until.IsZero() && (p.until.IsZero() || next.until.Before(p.until)):
		return false
	}
	// Both are in line order.
	rest := p.slots
	for _, sl := range next.slots {
		i := slices.Index(rest, sl)
		if i < 0 {
			return false
		}
		rest = rest[i+1:]
	}
	return true
}

// steer starts the watcher, or interrupts it if the line now needs something
// else. The caller holds s.mu.
func (ln *line) steer() {
	w := ln.watcher
	if w == nil {
		w = &watcher{interrupt: func() {}}
		if !ln.plan(w).idle() && ln.lease.s.spawn(func() { ln.watch(w) }) {
			ln.watcher = w
		}
	} else if !w.plan.serves(ln.plan(w)) {
		w.interrupt()
	}
}

// plan decides what to ask next. The caller holds s.mu.
func (ln *line) plan(w *watcher) plan {
	var p plan
	now := time.Now()
	notAfter := func(t time.Time) {
		if p.until.IsZero() || t.Before(p.until) {
			p.until = t
		}
	}

	first := slices.IndexFunc(ln.slots, func(sl *slot) bool { return sl.ticket.waiting() })
	followed := 0 // the slots before this index are followed closely
	var claim *Claim
	if first >= 0 {
		claim = &ln.slots[first].ticket.claim
		var blockers []*slot
		foreign := 0
		for _, sl := range ln.slots[:first] {
			if !sl.yielded && claim.waitsFor(sl.entry.Kind) {
				blockers = append(blockers, sl)
			}
			if sl.ticket == nil {
				foreign++
			}
		}
		if ln.wary != 0 || len(blockers) < max(claim.Limit, 1) {
			return plan{list: true}
		}
		if n := len(blockers); n > lookAhead && foreign > 0 && claim.Limit <= 1 && !slices.Contains(blockers, w.passed) {
			p.landmark = blockers[n-1-lookAhead]
		} else {
			// Our tickets directly behind may be granted with no word from the server.
			for followed = first; followed < len(ln.slots) && ln.slots[followed].ticket != nil; {
				followed++
			}
		}
	}

	for i, sl := range ln.slots {
		switch t := sl.ticket; {
		case sl == p.landmark, i < followed && (t.active() || !sl.yielded && claim.waitsFor(sl.entry.Kind)):
			p.slots = append(p.slots, sl)
		case t.holding() && now.Sub(t.granted) >= settle:
			p.slots = append(p.slots, sl)
		case t.holding():
			notAfter(t.granted.Add(settle))
		case t.waiting():
			recheck := ln.listed.Add(min(ln.lease.timeout/3, maxRecheck) * time.Duration(1+len(ln.slots)/recheckSize))
			if !now.Before(recheck) {
				return plan{list: true}
			}
			notAfter(recheck)
		}
	}
	return p
}

// watch carries out plans until the line needs nothing more.
func (ln *line) watch(w *watcher) {
	l := ln.lease
	for failures := 0; ; {
		l.s.mu.Lock()
		p, start := ln.plan(w), ln.mark()
		if p.idle() {
			ln.watcher = nil
			l.s.unlock()
			return
		}
		ctx, cancel := context.WithCancel(l.ctx)
		w.plan, w.interrupt = p, cancel
		entries := make([]driver.Entry, len(p.slots))
		for i, sl := range p.slots {
			entries[i] = sl.entry
		}
		l.s.unlock()

		var err error
		if p.list {
			err = ln.list(ctx)
		} else {
			err = ln.await(ctx, w, p, entries, start)
		}
		interrupted := ctx.Err() != nil
		cancel()
		switch {
		case err == nil:
			failures = 0
		case !interrupted:
			ln.recover(w, err, failures)
			failures++
		}
	}
}

func (ln *line) list(ctx context.Context) error {
	l := ln.lease
	l.s.mu.Lock()
	start := ln.mark()
	l.s.unlock()
	var entries []driver.Entry
	err := l.call(ctx, l.ctx, func(ctx context.Context) (err error) {
		entries, err = l.drv.List(ctx, ln.path, 0)
		return err
	})
	if err != nil {
		return err
	}
	l.s.mu.Lock()
	defer l.s.unlock()
	ln.relist(entries, start)
	return nil
}

func (ln *line) await(ctx context.Context, w *watcher, p plan, entries []driver.Entry, start mark) error {
	l := ln.lease
	if !p.until.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, p.until)
		defer cancel()
	}
	if len(entries) == 0 {
		<-ctx.Done()
		return nil
	}
	left, err := l.drv.AwaitLeave(ctx, ln.path, entries)
	if err != nil {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil
		}
		return err
	}

	l.s.mu.Lock()
	defer l.s.unlock()
	if p.landmark != nil && p.landmark.ticket == nil {
		// The landmark stays for the next question, whose answer covers the waiter too.
		left = slices.DeleteFunc(left, func(e driver.Entry) bool {
			if e.Name != p.landmark.entry.Name {
				return false
			}
			w.passed = p.landmark
			return true
		})
	}
	ln.applyLeft(p.slots, left, start)
	return nil
}

// recover handles a failed question. Waiters keep their places through an
// outage, but not through a refusal to show them the line.
func (ln *line) recover(w *watcher, err error, failures int) {
	l := ln.lease
	l.note(err)
	l.s.cfg.Log.Debug("coord: cannot follow the line", "path", ln.path, "error", err)

	l.s.mu.Lock()
	if driverr.Answered(err) {
		for t := range ln.tickets {
			if t.waiting() {
				t.end(err)
			}
		}
	}
	ln.distrust()
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	w.plan, w.interrupt = plan{list: true}, cancel
	l.s.unlock()
	_ = l.pause(ctx, failures)
}
