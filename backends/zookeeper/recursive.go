package zookeeper

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/kit/fanout"
	"github.com/coord/coord/internal/names"
)

// A recursive watch tells of every node at or below its path, until it is removed.
//
// Before 3.9 a server keeps one watch on a path's data for each connection, so an
// ordinary one would silently replace it (ZOOKEEPER-4466). Therefore none is set on such
// a path: the recursive watch brings the same events.

const persistentRecursive = 1 // the mode in a request to add a watch

var (
	errNoRecursion  = fmt.Errorf("%w: the server has no recursive watches", errors.ErrUnsupported)
	errWatchRemoved = unavailable("a recursive watch has ended")
)

// A subscriber listens to a recursive watch. The mutex of the watches guards its field watching.
type subscriber struct {
	driver.Subtree                      // with the namespace
	watching       bool                 // the server has set the watch
	deleted        fanout.Backlog[bool] // by path, whether its last event was its deletion
}

// subscribe sets a recursive watch, on the link that it returns. Unless it fails, a call
// of unsubscribe must follow.
func (l *lease) subscribe(ctx context.Context, subtree driver.Subtree) (*link, *subscriber, error) {
	if l.cannotRecurse.Load() || l.cannotList.Load() { // Both came with 3.6.
		return nil, nil, errNoRecursion
	}
	k, err := l.awaitConfirmedLink(ctx)
	if err != nil {
		return nil, nil, err
	}
	s := &subscriber{Subtree: subtree}
	s.Path = l.full(subtree.Path)
	if err := l.addRecursive(ctx, k, s); err != nil {
		l.unsubscribe(k, s)
		return nil, nil, err
	}
	return k, s, nil
}

func (l *lease) addRecursive(ctx context.Context, k *link, s *subscriber) error {
	w := &k.watches
	w.mu.Lock()
	if w.subscribers == nil {
		w.subscribers = map[string]map[*subscriber]struct{}{}
	}
	if w.subscribers[s.Path] == nil {
		w.subscribers[s.Path] = map[*subscriber]struct{}{}
	}
	w.subscribers[s.Path][s] = struct{}{}
	w.mu.Unlock()

	c := newCall()
	k.wire.ask(opAddWatch, binary.BigEndian.AppendUint32(appendString(nil, s.Path), persistentRecursive), func(_ []byte, err error) {
		// A server with the optimized watch manager fails on the mode.
		if driverr.Is(err, errUnimplemented, errMarshalling) {
			l.cannotRecurse.Store(true) // One before 3.6 also hangs up, so it is asked only once.
			err = errNoRecursion
		}
		w.mu.Lock()
		s.watching = err == nil
		w.rearm(s.Path) // Some may have counted on this watch before it was there.
		w.mu.Unlock()
		c.finish(err)
	})
	err := k.wait(ctx, c)
	if err != nil && l.cannotRecurse.Load() {
		return errNoRecursion
	}
	return err
}

func (l *lease) unsubscribe(k *link, s *subscriber) {
	w := &k.watches
	w.mu.Lock()
	delete(w.subscribers[s.Path], s)
	last := len(w.subscribers[s.Path]) == 0
	if last {
		delete(w.subscribers, s.Path)
	}
	w.mu.Unlock()
	if last && k.alive() {
		l.removeWatch(k, s.Path)
	}
}

// covers reports whether a recursive watch is at a path, or is about to be.
func (w *watches) covers(path string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.subscribers[path] != nil
}

// rearm has a path's listeners ask for their watches again. The caller holds w.mu.
func (w *watches) rearm(path string) {
	w.listeners.Publish(topic{path, false})
	w.listeners.Publish(topic{path, true})
}

// loseRecursive takes, in the server's order, the answer to a request that has crossed
// with the one for a path's recursive watch, and has undone it. The caller holds w.mu.
func (w *watches) loseRecursive(path string) {
	for s := range w.subscribers[path] {
		if s.watching {
			s.deleted.End(errWatchRemoved)
		}
	}
}

// publish gives an event to the subscribers at and above its path. The caller holds w.mu.
func (w *watches) publish(e zk.Event) {
	if _, name := names.Split(e.Path); len(w.subscribers) == 0 || e.Type == zk.EventNodeChildrenChanged || isHidden(name) {
		return
	}
	if strings.Contains(e.Path, "/"+names.Reserved+"/") {
		return
	}
	for path, level := e.Path, 0; ; level++ {
		for s := range w.subscribers[path] {
			if level <= s.Depth {
				s.deleted.Add(map[string]bool{e.Path: e.Type == zk.EventNodeDeleted})
			}
		}
		if path == "/" {
			return
		}
		path, _ = names.Split(path)
	}
}
