package zookeeper

import (
	"context"
	"errors"
	"sync"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/fanout"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/wait"
)

// maxRemembered bounds the deleted entries that a link keeps in mind.
const maxRemembered = 256

// watches is what a link has asked the server to tell it. A server's watch fires
// once and ends with the connection.
type watches struct {
	mu        sync.Mutex
	listeners fanout.Listeners[topic] // each listens before the request that sets its watch
	entries   map[string]*entryWatch  // by path
	deleted   map[string]bool         // protected entries' paths, which are never used again

	subscribers map[string]map[*subscriber]struct{} // by the path of their recursive watch

	onServer map[topic]struct{}  // the watches that the server has
	idle     map[string]struct{} // their paths, where nobody may be listening
	idled    wait.Bell           // says that idle has grown
}

// A topic is a node's data and existence, or else its children.
type topic struct {
	path     string
	children bool
}

type listener = fanout.Listener[topic]

// An entryWatch outlasts the call that set it, so that the next call need not.
type entryWatch struct {
	set chan struct{} // closed once the server has answered
	err error
	// Guarded by watches.mu.
	gone, fired bool
}

// set records a watch that the server has set.
func (w *watches) set(t topic) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.onServer == nil {
		w.onServer = map[topic]struct{}{}
	}
	w.onServer[t] = struct{}{}
	if !t.children {
		w.loseRecursive(t.path)
	}
	w.noteIfIdle(t.path)
}

// unheard reports whether the server watches a path for nobody. The caller holds w.mu.
func (w *watches) unheard(path string) bool {
	node, children := topic{path, false}, topic{path, true}
	_, onNode := w.onServer[node]
	_, onChildren := w.onServer[children]
	return (onNode || onChildren) && !w.listeners.Has(node) && !w.listeners.Has(children) && w.subscribers[path] == nil
}

// noteIfIdle marks a path for removal. The caller holds w.mu.
func (w *watches) noteIfIdle(path string) {
	if !w.unheard(path) {
		return
	}
	if w.idle == nil {
		w.idle = map[string]struct{}{}
	}
	w.idle[path] = struct{}{}
	w.idled.Ring()
}

func (w *watches) takeIdle() map[string]struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	idle := w.idle
	w.idle = nil
	return idle
}

func (w *watches) isIdle(path string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.unheard(path)
}

// removed takes the answer to a removal, in the server's order. Whoever has come to
// rely on the path's watches meanwhile is woken, and sets them again.
func (w *watches) removed(path string, tryAgain bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if tryAgain {
		w.noteIfIdle(path)
		return
	}
	w.loseRecursive(path)
	w.settle(path, false)
	w.end(topic{path, false})
	w.end(topic{path, true})
}

// end wakes the listeners of a watch that the server no longer has. The caller holds w.mu.
func (w *watches) end(t topic) {
	delete(w.onServer, t)
	w.listeners.Publish(t)
}

func (w *watches) drop(ls *listener) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listeners.Fire(ls)
}

func (w *watches) fire(e zk.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.publish(e)
	if e.Type != zk.EventNodeChildrenChanged {
		w.settle(e.Path, e.Type == zk.EventNodeDeleted)
		w.end(topic{e.Path, false})
	}
	if e.Type != zk.EventNodeDataChanged {
		w.end(topic{e.Path, true})
	}
}

// settle ends an entry's watch, if it has one. The caller holds w.mu.
func (w *watches) settle(path string, gone bool) {
	e := w.entries[path]
	if e == nil {
		return
	}
	delete(w.entries, path)
	e.fired, e.gone = true, gone
	if _, name := names.Split(path); gone && isProtected(name) { // Other names can come back.
		if w.deleted == nil || len(w.deleted) >= maxRemembered {
			w.deleted = map[string]bool{}
		}
		w.deleted[path] = true
	}
}

// fireAll has everyone who relies on a watch read again, and set it anew.
func (w *watches) fireAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for path := range w.entries {
		w.settle(path, false)
	}
	w.listeners.PublishAll()
	for _, subscribers := range w.subscribers {
		for s := range subscribers {
			s.deleted.End(errWatchRemoved)
		}
	}
}

// signal listens to a topic, and has arm set the server's watch.
func (l *lease) signal(ctx context.Context, t topic, arm func(fire func()) error) (driver.Signal, error) {
	k, err := l.awaitLink(ctx)
	if err != nil {
		return nil, err
	}
	k.watches.mu.Lock()
	ls := k.watches.listeners.Listen(t)
	k.watches.mu.Unlock()
	fire := func() { k.watches.drop(ls) }
	if err := arm(fire); err != nil {
		fire()
		return nil, driver.NotApplied(err)
	}
	if !k.alive() {
		fire()
	}
	context.AfterFunc(ctx, fire)
	return ls.Fired, nil
}

func watching(op uint32, path string) *tap { return &tap{request: request{op, path}, watch: true} }

// watchExistence sets a watch that fires whether or not the node is there now.
func (l *lease) watchExistence(ctx context.Context, path string, ifThere func()) error {
	return l.do(ctx, small, watching(opExists, path), func() error {
		there, _, err := l.client.Exists(path)
		if err == nil && there {
			ifThere()
		}
		return err
	})
}

func (l *lease) WatchNode(ctx context.Context, path string) (driver.Signal, error) {
	path = l.full(path)
	return l.signal(ctx, topic{path, false}, func(func()) error { return l.watchExistence(ctx, path, func() {}) })
}

func (l *lease) WatchChildren(ctx context.Context, path string) (driver.Signal, error) {
	path = l.full(path)
	return l.signal(ctx, topic{path, true}, func(fire func()) error {
		err := l.do(ctx, largeReply, watching(opGetChildren2, path), l.children(path, new([]string)))
		if errors.Is(err, driver.ErrNoNode) {
			return l.watchExistence(ctx, path, fire)
		}
		return err
	})
}

func (l *lease) WatchLine(ctx context.Context, path string) (driver.Signal, error) {
	return l.WatchChildren(ctx, path)
}

func (l *lease) WatchEntryData(ctx context.Context, path string, e driver.Entry) ([]byte, driver.Signal, error) {
	path = l.full(path) + "/" + childOf(e)
	var data []byte
	signal, err := l.signal(ctx, topic{path, false}, func(func()) error {
		return l.do(ctx, small, watching(opGetData, path), func() (err error) {
			data, _, err = l.client.Get(path)
			return err
		})
	})
	if err != nil {
		return nil, nil, swap(err, driver.ErrNoNode, driver.ErrNoEntry)
	}
	return data, signal, nil
}
