package zookeeper

import (
	"context"
	"errors"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// fewOthers is how many entries of other leases are worth a read each. With more
// to ask about, most have usually left, and one listing shows that.
const fewOthers = 2

// namesPerRead is how many names in a listing cost as much as one read.
const namesPerRead = 16

// AwaitLeave rests on one link's order: a watch's event arrives before any later
// event or reply. So an entry whose watch is set and silent has outlasted all
// that the link has reported gone.
func (l *lease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	k, err := l.awaitLink(ctx)
	if err != nil {
		return nil, err
	}
	a := awaiting{lease: l, link: k, dir: l.full(path), entries: entries, topics: make([]topic, len(entries)), watches: make([]*entryWatch, len(entries))}
	for i, e := range entries {
		a.topics[i].path = a.dir + "/" + childOf(e)
	}
	for skipped := a.farAhead(); ; skipped = nil {
		if err := a.learn(ctx, skipped); err != nil {
			return nil, err
		}
		left, listener := a.verdict()
		if listener != nil {
			select {
			case <-listener.Fired:
			case <-k.dead:
			case <-ctx.Done():
			}
			k.watches.drop(listener)
		}
		switch {
		case !k.alive(): // Some of the requests may have gone out on another.
			return nil, errDisconnected
		case len(left) > 0:
			return left, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		}
	}
}

// awaiting is one call of AwaitLeave. Its slices run in parallel.
type awaiting struct {
	lease   *lease
	link    *link
	dir     string
	entries []driver.Entry
	topics  []topic
	watches []*entryWatch // nil for an entry that is not watched
}

// farAhead marks the entries to look for in a listing, if there are enough.
func (a *awaiting) farAhead() []bool {
	if len(a.entries) <= fewOthers+1 {
		return nil
	}
	w := &a.link.watches
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	far, others := make([]bool, len(a.entries)), 0
	for i, e := range slices.Backward(a.entries) {
		if path := a.topics[i].path; a.lease.entries[e.ID] == nil && w.entries[path] == nil && !w.deleted[path] {
			others++
			far[i] = others > fewOthers
		}
	}
	if others <= max(fewOthers+1, a.lease.long.Length(a.dir)/namesPerRead) {
		return nil
	}
	return far
}

// learn sets the missing watches, and lists the line for the skipped entries.
func (a *awaiting) learn(ctx context.Context, skipped []bool) error {
	for i, e := range a.watches {
		if skipped == nil || !skipped[i] {
			a.watches[i] = a.lease.watchEntry(ctx, a.link, a.topics[i].path, e)
		}
	}
	if skipped != nil {
		var children []string
		err := a.lease.do(ctx, largeReply, nil, a.lease.children(a.dir, &children))
		if err != nil && !errors.Is(err, driver.ErrNoNode) {
			return err
		}
		slices.Sort(children)
		for i, e := range a.entries {
			if _, there := slices.BinarySearch(children, childOf(e)); skipped[i] && !there {
				a.watches[i] = goneEntry
			}
		}
	}
	for _, e := range a.watches {
		if e != nil && e != goneEntry {
			if err := wait.For(ctx, e.set); err != nil {
				return err
			}
			if e.err != nil {
				return e.err
			}
		}
	}
	return nil
}

// verdict returns the entries that have left, or else a listener for the next
// to go. It returns neither if a watch must be set first.
func (a *awaiting) verdict() (left []driver.Entry, next *listener) {
	w := &a.link.watches
	w.mu.Lock()
	defer w.mu.Unlock()
	for i, e := range a.watches {
		switch {
		case e == nil:
		case e.gone:
			left = append(left, a.entries[i])
		case e.fired:
			return nil, nil
		}
	}
	if left != nil || slices.Contains(a.watches, nil) {
		return left, nil
	}
	return nil, w.listeners.Listen(a.topics...)
}

var goneEntry = &entryWatch{gone: true, fired: true}

// watchEntry returns the link's watch on an entry, and starts to set one if need be.
func (l *lease) watchEntry(ctx context.Context, k *link, path string, known *entryWatch) *entryWatch {
	w := &k.watches
	w.mu.Lock()
	e := w.entries[path]
	if w.deleted[path] || known != nil && known.gone {
		e = goneEntry
	}
	if e != nil {
		w.mu.Unlock()
		return e
	}
	e = &entryWatch{set: make(chan struct{})}
	if w.entries == nil {
		w.entries = map[string]*entryWatch{}
	}
	w.entries[path] = e
	w.mu.Unlock()

	answer := func(err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		missing := errors.Is(err, driver.ErrNoNode)
		if err != nil && w.entries[path] == e {
			w.settle(path, missing)
		}
		// Another call may share the watch. If only this one has given up, that sets it again.
		if !missing && !errors.Is(err, ctx.Err()) {
			e.err = err
		}
		close(e.set)
	}
	// Unlike Exists, Get leaves no watch behind on a node that is missing.
	l.launch(ctx, small, watching(opGetData, path), func() error {
		_, _, err := l.client.Get(path)
		return err
	}, answer)
	return e
}
