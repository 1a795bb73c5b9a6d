package memory

import (
	"container/list"
	"context"
	"iter"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/fanout"
	"github.com/coord/coord/internal/kit/kvtree"
)

// A store is what a server would keep. Paths include the namespace. Its
// methods' callers hold mu.
type store struct {
	mu        sync.Mutex
	revision  uint64
	lines     map[string]*list.List // of *entry, by path
	byPlace   map[place]*entry
	byID      map[string]*entry
	keys      map[string]*record
	below     map[string]map[string]int // by directory and name, the number of keys
	watches   fanout.Listeners[topic]
	followers map[*follower]struct{}
}

type entry struct {
	driver.Entry
	owner *lease
	path  string
	at    *list.Element

	since    time.Time
	original []byte // the data that it joined with
}

// A place identifies an entry. Its name alone does not, since the entries of a batch share theirs.
type place struct{ path, name string }

func (e *entry) place() place { return place{e.path, e.Name} }

// topic is unambiguous, because a name has only digits and a path starts with a slash.
func (p place) topic() topic { return topic{aboutEntry, p.name + p.path} }

type record struct {
	kvtree.Record
	owner *lease
}

func newStore() *store {
	return &store{
		lines:     map[string]*list.List{},
		byPlace:   map[place]*entry{},
		byID:      map[string]*entry{},
		keys:      map[string]*record{},
		below:     map[string]map[string]int{},
		followers: map[*follower]struct{}{},
	}
}

func (s *store) nextToken() uint64 {
	s.revision++
	return s.revision
}

// insert puts an entry directly behind beside, or at the back if that is nil.
func (s *store) insert(e, beside *entry) {
	line := s.lines[e.path]
	if line == nil {
		line = list.New()
		s.lines[e.path] = line
	}
	if e.at = line.PushBack(e); beside != nil {
		line.MoveAfter(e.at, beside.at)
	}
	s.byPlace[e.place()], s.byID[e.ID] = e, e
	s.watches.Publish(topic{aboutLine, e.path})
}

func (s *store) remove(e *entry) {
	line := s.lines[e.path]
	if line.Remove(e.at); line.Len() == 0 {
		delete(s.lines, e.path)
	}
	delete(s.byPlace, e.place())
	delete(s.byID, e.ID)
	s.watches.Publish(e.place().topic())
	s.watches.Publish(topic{aboutLine, e.path})
}

func (s *store) line(path string) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		if line := s.lines[path]; line != nil {
			for at := line.Front(); at != nil && yield(at.Value.(*entry)); {
				at = at.Next()
			}
		}
	}
}

func (s *store) find(path, name string) *entry { return s.byPlace[place{path, name}] }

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
	aboutLease // its end, or a break in its connection
)

// watch calls fire at the first change of a topic, or as soon as the owner could miss one. It ends with ctx.
func (s *store) watch(ctx context.Context, owner *lease, fire func(), topics ...topic) driver.Signal {
	w := s.watches.Listen(append(topics, topic{aboutLease, owner.id})...)
	stop := context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.watches.Remove(w)
	})
	w.Then = func() {
		stop()
		fire()
	}
	return w.Fired
}

func (s *store) signal(ctx context.Context, owner *lease, topics ...topic) driver.Signal {
	return s.watch(ctx, owner, func() {}, topics...)
}

// interrupt wakes all that wait on behalf of a lease.
func (s *store) interrupt(l *lease) {
	s.watches.Publish(topic{aboutLease, l.id})
	for f := range s.followers {
		if f.owner == l {
			f.changed.Add(nil)
		}
	}
}
