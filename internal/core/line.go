package core

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/rules"
)

// A line runs the rules of one path for one lease: it makes the calls that they ask
// for, feeds the answers back, and tells the tickets what was decided.
type line struct {
	lease         *lease
	path          string
	joins, leaves limiter
	throttle      Throttle
	users         int // its tickets; guarded by lineTable.mu

	mu          sync.Mutex
	rules       *rules.Line
	tickets     map[*rules.Ticket]*ticket // those that have not begun to leave
	suspensions uint64                    // of the lease, that the rules have been told of
	callOff     context.CancelFunc        // ends the watcher's present step; nil if there is no watcher
	recheck     *time.Timer               // nil unless there are waiters
	lister      *ticket                   // whose join is the listing under way, or nil
	slowJoin    *time.Timer               // nil unless other tickets wait for that
	listedAt    time.Time
	failures    streak // of its questions
}

// A lineTable has a lease's lines, for as long as they have tickets.
type lineTable struct {
	mu     sync.Mutex
	byPath map[string]*line
}

// useLine returns the line at a path. A call of done must follow.
func (l *lease) useLine(path string) *line {
	l.lines.mu.Lock()
	defer l.lines.mu.Unlock()
	ln := l.lines.byPath[path]
	if ln == nil {
		ln = &line{
			lease: l, path: path, joins: make(limiter, maxLineCalls), leaves: make(limiter, maxLineCalls),
			rules: rules.New(), tickets: map[*rules.Ticket]*ticket{}, suspensions: l.suspensions.Load(),
		}
		l.lines.byPath[path] = ln
	}
	ln.users++
	return ln
}

func (ln *line) done() {
	lines := &ln.lease.lines
	lines.mu.Lock()
	defer lines.mu.Unlock()
	if ln.users--; ln.users == 0 {
		delete(lines.byPath, ln.path)
	}
}

// single reports whether the line has only one ticket.
func (ln *line) single() bool {
	lines := &ln.lease.lines
	lines.mu.Lock()
	defer lines.mu.Unlock()
	return ln.users == 1
}

// forBatch readies a ticket's call for the batcher, or returns nil if it must be sent alone.
func (ln *line) forBatch(call driver.LineCall) *lineCall {
	if j := call.Join; j != nil && (j.Try > 0 || j.Beside != nil) || j == nil && call.Leave.Name == "" {
		return nil
	}
	if !ln.single() {
		return nil
	}
	call.Path = ln.path
	weight := ln.lease.batcher.weigh(call)
	if weight == 0 {
		return nil
	}
	return &lineCall{LineCall: call, weight: weight}
}

func (l *lease) allLines() []*line {
	l.lines.mu.Lock()
	defer l.lines.mu.Unlock()
	return slices.Collect(maps.Values(l.lines.byPath))
}

// nudgeLines has every line act on a suspension now, instead of at its next event.
func (l *lease) nudgeLines() {
	for _, ln := range l.allLines() {
		ln.update(func() {})
	}
}

// endTickets tells the waiters of an ended lease.
func (l *lease) endTickets() {
	for _, ln := range l.allLines() {
		ln.update(func() {
			for _, t := range ln.tickets {
				t.end(context.Cause(l.ctx))
			}
		})
	}
}

// update runs a change under the line's lock, and acts on what the rules make of it.
func (ln *line) update(change func()) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if n := ln.lease.suspensions.Load(); n != ln.suspensions {
		ln.suspensions = n
		ln.rules.Distrust()
	}
	change()
	for decided := ln.rules.Decided(); len(decided) > 0; decided = ln.rules.Decided() {
		for _, r := range decided {
			if t := ln.tickets[r]; t != nil {
				t.actOnState()
			}
		}
	}
	ln.steerWatcher()
	ln.steerRecheck()
	ln.steerSlowJoin()
}
