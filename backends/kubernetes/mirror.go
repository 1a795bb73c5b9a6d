package kubernetes

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// A snapshot is an object as it was at one moment. It never changes.
type snapshot struct {
	object *object // nil if there was none
	// asOf is a version that the cluster had reached by that moment, or zero.
	asOf uint64
	line line
	err  error // why a line's object cannot be read
}

func snapshotOf(o *object, asOf uint64) *snapshot {
	s := &snapshot{object: o, asOf: asOf}
	if o != nil && strings.HasPrefix(o.Name, kindLine.prefix()) {
		s.line, s.err = parseLine(o)
	}
	return s
}

// A mirror is what a lease last heard of one object, from its reads, its writes and its watch.
type mirror struct {
	name   string
	users  int           // guarded by mirrors.mu
	turn   chan struct{} // full while the lease writes the line
	onLoss func(name string, lost line)

	mu         sync.Mutex
	latest     *snapshot
	changes    wait.Changes
	riders     []*edit
	wanted     map[string]bool // the ids of the entries that the lease has joined with, and not begun to remove
	unanswered uint64          // the version at which a write may yet be applied
}

func (m *mirror) current() (*snapshot, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.latest, m.changes.Next()
}

// learn keeps a snapshot unless it has a later one. If before is what it had when the request
// was sent, the answer is later whatever its version, which a restore may have set back.
func (m *mirror) learn(s, before *snapshot) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.latest
	if old == before || s.asOf > old.asOf || s.asOf == old.asOf && s.object == nil {
		if m.latest = s; s.object.version() != old.object.version() {
			m.noteLoss(old.line, s.line)
			m.changes.Announce()
		}
	}
}

// want notes that the lease has an entry in the line, and means to keep it.
func (m *mirror) want(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wanted[id] = true
}

// wantedOf returns those of the entries that the lease means to keep.
func (m *mirror) wantedOf(entries []driver.Entry) []driver.Entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(entries), func(e driver.Entry) bool { return !m.wanted[e.ID] })
}

// giveUp comes before the lease removes entries.
func (m *mirror) giveUp(doomed func(entry) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.latest.line {
		if doomed(e) {
			delete(m.wanted, e.ID)
		}
	}
}

// occupiedBy reports whether a session has an entry in the line, or may yet get one.
func (m *mirror) occupiedBy(session string) bool {
	s, _ := m.current()
	return m.inDoubtAt(s) || slices.ContainsFunc(s.line, func(e entry) bool { return e.Session == session })
}

// inDoubtAt reports whether a write that got no answer could still replace a snapshot.
func (m *mirror) inDoubtAt(s *snapshot) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return s.object != nil && s.object.Version == m.unanswered
}

func (m *mirror) doubt(version uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unanswered = version
}

// mirrors has those that are in use, and those of the lines that the session occupies.
type mirrors struct {
	session string
	onLoss  func(name string, lost line)

	mu     sync.Mutex
	byName map[string]*mirror
}

// use returns an object's mirror. The caller calls done once.
func (t *mirrors) use(name string) (m *mirror, done func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if m = t.byName[name]; m == nil {
		m = &mirror{name: name, turn: make(chan struct{}, 1), latest: &snapshot{}, onLoss: t.onLoss, wanted: map[string]bool{}}
		t.byName[name] = m
	}
	m.users++
	return m, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if m.users--; m.users == 0 && !m.occupiedBy(t.session) {
			delete(t.byName, name)
		}
	}
}

// find returns an object's mirror, or nil if there is none.
func (t *mirrors) find(name string) *mirror {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byName[name]
}

// occupied names the lines that the session occupies, or is writing.
func (t *mirrors) occupied() (names []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, m := range t.byName {
		if len(m.turn) > 0 || m.occupiedBy(t.session) {
			names = append(names, name)
		}
	}
	return names
}

// read returns a snapshot that reflects every write that finished before the call.
func (l *lease) read(ctx context.Context, name string) (*snapshot, error) {
	return l.readBy(ctx, getting(name))
}

func (l *lease) readBy(ctx context.Context, get request) (*snapshot, error) {
	m, done := l.mirrors.use(get.name)
	defer done()
	before, _ := m.current()
	o, err := l.api.find(ctx, get)
	if err != nil {
		return nil, err
	}
	s := snapshotOf(o, cmp.Or(o.version(), before.asOf))
	m.learn(s, before)
	return s, s.err
}
