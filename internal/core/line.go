package core

import (
	"slices"
	"time"

	"github.com/coord/coord/driver"
)

// A tick orders what happens on one line. Zero is never.
type tick uint64

// A slot is an entry as a line knows it.
type slot struct {
	entry   driver.Entry
	ticket  *ticket // nil for another lease's entry
	learned tick
	// yielded marks an entry of ours whose owner has let go. Its delete may still
	// be in flight, but it no longer keeps our other tickets waiting.
	yielded bool
	gone    bool
	seen    tick // of the last report that showed it present
}

// A departure links to the slots that were found gone after it, so that a slow
// listing cannot bring them back.
type departure struct {
	slot *slot
	next *departure
}

// A line is one lease's knowledge of one path's line.
//
// Its slots always include every live entry that is ahead of one of its tickets.
// That holds because entries join at the back, and a slot is dropped only on
// proof that its entry has gone. The exception is a downgrade, so a ticket that
// has seen a writer ahead of it waits for a listing.
type line struct {
	lease *lease
	path  string

	tickets  map[*ticket]struct{}
	slots    []*slot // in line order, up to the last of ours
	byName   map[string]*slot
	departed *departure // the latest
	clock    tick
	wary     tick // when something went wrong; only a later listing clears it
	listed   time.Time
	watcher  *watcher
}

// line returns the line for a path. The caller holds s.mu, as for all below.
func (l *lease) line(path string) *line {
	ln := l.lines[path]
	if ln == nil {
		ln = &line{lease: l, path: path, tickets: map[*ticket]struct{}{}, byName: map[string]*slot{}, departed: &departure{}}
		l.lines[path] = ln
	}
	return ln
}

func (ln *line) now() tick {
	ln.clock++
	return ln.clock
}

// A mark is a line's state just before a call to the server.
type mark struct {
	at       tick
	departed *departure
}

func (ln *line) mark() mark { return mark{ln.now(), ln.departed} }

// admit places a ticket by the listing that its Join returned, in which it has
// the index own. It reports whether that listing shows the ticket's turn.
func (ln *line) admit(t *ticket, entries []driver.Entry, own int, start mark) bool {
	listed := ln.merge(entries, own, start)
	t.slot = listed[own]
	t.slot.entry, t.slot.ticket = entries[own], t
	if t.slot.gone {
		t.lose()
		return false
	}
	if t.writer != nil {
		// The writer excluded everyone until its reader stood beside it.
		if slices.Contains(listed, t.writer.slot) && t.writer.active() {
			t.grant()
		} else {
			t.lose()
		}
	}
	_, t.mustList = ln.lease.native()
	for _, ahead := range listed[:own] {
		t.mustList = t.mustList || (ahead.entry.Kind == driver.Write && t.claim.Kind != driver.Read)
		if ahead.gone && !ahead.yielded {
			t.doubt = ln.now()
		}
	}
	return ln.applyListing(listed, start)[t] || t.holding()
}

// relist takes in a fresh listing.
func (ln *line) relist(entries []driver.Entry, start mark) {
	ln.applyListing(ln.merge(entries, -1, start), start)
}

// merge adds the entries that are new and matter: those up to the index own, or
// up to the last that is known. It returns a slot for each entry up to there.
func (ln *line) merge(entries []driver.Entry, own int, start mark) []*slot {
	var departed map[string]*slot
	for d := start.departed.next; d != nil; d = d.next {
		if departed == nil {
			departed = map[string]*slot{}
		}
		departed[d.slot.entry.Name] = d.slot
	}
	last := own
	listed := make([]*slot, len(entries))
	for i, e := range entries {
		if listed[i] = ln.byName[e.Name]; listed[i] == nil {
			listed[i] = departed[e.Name]
		} else {
			last = max(last, i)
		}
	}
	listed = listed[:last+1]

	// New entries go directly before the next one that is known, or at the back.
	var fresh []*slot
	now := ln.now()
	for i, sl := range listed {
		switch {
		case sl == nil:
			listed[i] = &slot{entry: entries[i], learned: now}
			listed[i].entry.Data = nil
			ln.byName[entries[i].Name] = listed[i]
			fresh = append(fresh, listed[i])
		case !sl.gone && len(fresh) > 0:
			ln.slots = slices.Insert(ln.slots, slices.Index(ln.slots, sl), fresh...)
			fresh = nil
		}
	}
	ln.slots = append(ln.slots, fresh...)
	return listed
}

// applyListing drops what a listing proves gone, and grants what it proves due.
// It returns the waiting tickets whose turn the listing shows.
func (ln *line) applyListing(listed []*slot, start mark) map[*ticket]bool {
	ln.listed = time.Now()
	if start.at > ln.wary {
		ln.wary = 0
	}
	now := ln.now()
	var ahead tally
	var due map[*ticket]bool
	for _, sl := range listed {
		sl.seen = now
		if t := sl.ticket; t.waiting() && ahead.admits(&t.claim) {
			if due == nil {
				due = map[*ticket]bool{}
			}
			due[t] = true
		}
		if !sl.yielded {
			ahead.add(sl.entry.Kind)
		}
	}
	var gone []*slot
	for _, sl := range ln.slots {
		if sl.seen != now && sl.learned < start.at {
			gone = append(gone, sl)
		}
	}
	ln.apply(gone, now, start.at, due)
	return due
}

// applyLeft takes in the answer of AwaitLeave about the slots asked.
func (ln *line) applyLeft(asked []*slot, left []driver.Entry, start mark) {
	now := ln.now()
	for _, sl := range asked {
		sl.seen = now
	}
	var gone []*slot
	for _, e := range left {
		if sl := ln.byName[e.Name]; sl != nil {
			gone = append(gone, sl)
		}
	}
	ln.apply(gone, now, start.at, nil)
}

// apply takes in one report from the server, asked for at start: some slots are
// gone, and those marked as seen at now were there after that.
func (ln *line) apply(gone []*slot, now, start tick, due map[*ticket]bool) {
	news := false
	for _, sl := range gone {
		news = news || !sl.yielded
		ln.drop(sl)
	}
	ln.slots = slices.DeleteFunc(ln.slots, func(sl *slot) bool { return sl.gone })
	for _, sl := range ln.slots {
		switch t := sl.ticket; {
		case !t.waiting():
		case sl.seen == now && t.doubt < start:
			t.doubt = 0
		case sl.seen != now && news:
			t.doubt = now
		}
	}
	for _, sl := range gone {
		sl.ticket.lose()
	}
	ln.advance(due)
}

func (ln *line) drop(sl *slot) {
	sl.gone = true
	delete(ln.byName, sl.entry.Name)
	ln.departed.next = &departure{slot: sl}
	ln.departed = ln.departed.next
}

// advance grants each ticket that nothing keeps waiting, and that is known to
// have outlasted what did. The watcher fetches that knowledge for the others.
func (ln *line) advance(due map[*ticket]bool) {
	var ahead tally
	for _, sl := range ln.slots {
		if t := sl.ticket; t.waiting() && ahead.admits(&t.claim) && (due[t] || ln.vouchesFor(t)) {
			t.grant()
		}
		if !sl.yielded {
			ahead.add(sl.entry.Kind)
		}
	}
	ln.steer()
}

func (ln *line) vouchesFor(t *ticket) bool {
	return t.doubt == 0 && !t.mustList && ln.wary == 0
}

// release lets this lease's next tickets go ahead of a leaving ticket's delete,
// where that is safe.
func (ln *line) release(t *ticket) {
	_, native := ln.lease.native()
	t.slot.yielded = !native && ln.wary == 0 && !t.slot.gone &&
		ln.lease.s.link.state.healthy() &&
		t.writes == 0 && // A fenced write could still land, as long as the entry is there.
		t.claim.Kind != driver.Write && // It may have a reader beside it.
		(t.claim.Role == Locker || t.claim.Role == Permittee) // A new leader must be the one that others see.
	if !t.slot.gone {
		ln.advance(nil)
	}
}

// distrust stops all grants until the line has been listed again.
func (ln *line) distrust() {
	ln.wary = ln.now()
	for _, sl := range ln.slots {
		sl.yielded = false
	}
	ln.steer()
}

// suspend ends the terms that do not ride out a suspension.
func (ln *line) suspend() {
	for t := range ln.tickets {
		for _, h := range slices.Clone(t.holds) {
			if h.stepsDown {
				h.end(errSuspended)
			}
		}
	}
	ln.distrust()
}

// forget drops a ticket that has left, and the line with its last one.
func (ln *line) forget(t *ticket) {
	delete(ln.tickets, t)
	if t.slot != nil && !t.slot.gone {
		ln.apply([]*slot{t.slot}, ln.now(), 0, nil)
	}
	for n := len(ln.slots); n > 0 && ln.slots[n-1].ticket == nil; n-- {
		delete(ln.byName, ln.slots[n-1].entry.Name)
		ln.slots = slices.Delete(ln.slots, n-1, n)
	}
	if len(ln.tickets) == 0 {
		delete(ln.lease.lines, ln.path)
	}
}
