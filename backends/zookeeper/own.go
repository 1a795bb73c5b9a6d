package zookeeper

import (
	"errors"

	"github.com/coord/coord/driver"
)

// An ownEntry stands for an entry of the lease, from before its join is sent until it has left.
// The lease's mutex guards it.
type ownEntry struct {
	id, path string
	// removable is how many containers may go with the entry, from its parent up.
	removable int
	// leaving says that the forecast no longer counts the entry.
	leaving bool
}

// enter makes an entry known before it is sent, and guesses which nodes it will need.
func (l *lease) enter(id, path string) (*ownEntry, guess) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forget(id)
	e := &ownEntry{id: id, path: path}
	l.entries[id] = e
	return e, l.forecast.enter(path)
}

// overtake keeps a join of the entry from being sent, if one is still to be.
func (l *lease) overtake(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if earlier := l.entries[id]; earlier != nil {
		l.entries[id] = new(*earlier)
	}
}

// depart comes before a leave is sent. It returns how many containers the entry should take
// along, and whether the entry is the lease's.
func (l *lease) depart(id string) (containers int, own bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entries[id]
	if e == nil {
		return 0, false
	}
	if l.vacate(e); e.removable == 0 {
		return 0, true
	}
	return min(e.removable, l.forecast.disposable(e.path)), true
}

func (l *lease) hasContainers(id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entries[id]
	return e != nil && e.removable > 0
}

// left turns the outcome of an entry's delete into that of the leave.
func (l *lease) left(id string, err error) error {
	if err = swap(err, driver.ErrNoNode, driver.ErrNoEntry); err == nil || errors.Is(err, driver.ErrNoEntry) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.forget(id)
	}
	return err
}

// forget drops an entry that is not on the server. The caller holds l.mu.
func (l *lease) forget(id string) {
	if e := l.entries[id]; e != nil {
		l.vacate(e)
		delete(l.entries, id)
	}
}

// vacate is called with l.mu held.
func (l *lease) vacate(e *ownEntry) {
	if !e.leaving {
		e.leaving = true
		l.forecast.vacate(e.path)
	}
}
