package memory

import (
	"context"
	"slices"
	"sync"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kvtree"
)

// A store is what a server would keep. Paths include the namespace. Its
// methods' callers hold mu.
type store struct {
	mu       sync.Mutex
	revision uint64
	lines    map[string][]*entry
	keys     map[string]*record
	below    map[string]map[string]int // by directory and name, the number of keys
	watches  map[topic]map[*watch]struct{}
}

type entry struct {
	driver.Entry
	owner *lease
}

type record struct {
	kvtree.Record
	owner *lease
}

func newStore() *store {
	return &store{
		lines:   map[string][]*entry{},
		keys:    map[string]*record{},
		below:   map[string]map[string]int{},
		watches: map[topic]map[*watch]struct{}{},
	}
}

// remove deletes the entries of a line that match, and reports whether any did.
func (s *store) remove(path string, match func(*entry) bool) bool {
	before := len(s.lines[path])
	s.lines[path] = slices.DeleteFunc(s.lines[path], func(e *entry) bool {
		if !match(e) {
			return false
		}
		s.publish(topic{aboutEntry, e.Name})
		s.publish(topic{aboutLine, path})
		return true
	})
	after := len(s.lines[path])
	if after == 0 {
		delete(s.lines, path)
	}
	return after < before
}

func (s *store) find(path, name string) *entry {
	if i := slices.IndexFunc(s.lines[path], func(e *entry) bool { return e.Name == name }); i >= 0 {
		return s.lines[path][i]
	}
	return nil
}

// A topic is something that can be watched.
type topic struct {
	about int
	name  string
}

const (
	aboutLine = iota
	aboutEntry
	aboutKey
	aboutSubtree
)

// A watch fires once.
type watch struct {
	fire func()
	end  func()
}

func (s *store) watch(ctx context.Context, owner *lease, fire func(), topics ...topic) {
	w := &watch{fire: fire}
	stop := context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		w.end()
	})
	w.end = func() {
		stop()
		delete(owner.watches, w)
		for _, t := range topics {
			if delete(s.watches[t], w); len(s.watches[t]) == 0 {
				delete(s.watches, t)
			}
		}
	}
	owner.watches[w] = struct{}{}
	for _, t := range topics {
		if s.watches[t] == nil {
			s.watches[t] = map[*watch]struct{}{}
		}
		s.watches[t][w] = struct{}{}
	}
}

func (s *store) signal(ctx context.Context, owner *lease, topics ...topic) driver.Signal {
	signal := make(chan struct{})
	s.watch(ctx, owner, func() { close(signal) }, topics...)
	return signal
}

func (s *store) publish(t topic) { fireAll(s.watches[t]) }

func fireAll(watches map[*watch]struct{}) {
	for w := range watches {
		w.end()
		w.fire()
	}
}
