package cache

import (
	"bytes"
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/wait"
)

// A Kind says what an [Event] reports.
type Kind int

// The kinds of event.
const (
	// Created reports a node that is new to the reader.
	Created Kind = iota + 1
	// Changed reports that a node was written.
	Changed
	// Deleted reports that a node has gone.
	Deleted
	// Initialized follows the nodes that the cache had when the reader began.
	// It has no path.
	Initialized
)

// String returns the kind's name in lower case.
func (k Kind) String() string {
	if k < Created || k > Initialized {
		return "unknown"
	}
	return [...]string{"created", "changed", "deleted", "initialized"}[k-Created]
}

// An Event is one change to a cache.
type Event struct {
	Kind Kind
	Path string
	// Node is the node after a Created or Changed event.
	Node coord.Node
	// Old is the node before a Changed or Deleted event.
	Old coord.Node
}

// Events yields Created for each node in the cache, then Initialized, and then
// the changes. A node is created after its parent and deleted before it. One that
// was deleted and made again, even during an outage, gives Deleted and Created.
//
// Changes may be merged, so a slow reader delays nobody and still comes to the
// latest state. Events ends with ctx, or with an error once the cache has stopped.
func (c *Cache) Events(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		r := c.addReader()
		defer c.removeReader(r)
		for first := true; ; first = false {
			events, err := c.catchUp(r)
			if err != nil {
				yield(Event{}, err)
				return
			}
			if first {
				events = append(events, Event{Kind: Initialized})
			}
			for _, e := range events {
				e.Node, e.Old = clone(e.Node), clone(e.Old)
				if ctx.Err() != nil || !yield(e, nil) {
					return
				}
			}
			select {
			case <-r.wake:
			case <-c.ctx.Done():
			case <-ctx.Done():
			}
			if ctx.Err() != nil {
				return
			}
		}
	}
}

// A reader is one range over Events. The cache's mutex guards its maps.
type reader struct {
	told  map[string]coord.Node
	stale map[string]struct{} // the paths where told may differ from the cache
	wake  wait.Bell
}

func (c *Cache) addReader() *reader {
	r := &reader{told: map[string]coord.Node{}, stale: map[string]struct{}{}, wake: make(wait.Bell, 1)}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readers[r] = struct{}{}
	for path := range c.tree.shown {
		r.note(path, true)
	}
	return r
}

func (c *Cache) removeReader(r *reader) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.readers, r)
}

func (c *Cache) tellReaders(path string, exists bool) {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
	for r := range c.readers {
		r.note(path, exists)
	}
}

func (r *reader) note(path string, exists bool) {
	if _, told := r.told[path]; !told && !exists {
		delete(r.stale, path) // So that a stalled reader's backlog stays bounded.
		return
	}
	r.stale[path] = struct{}{}
	r.wake.Ring()
}

// catchUp returns the events that bring a reader level with the cache.
func (c *Cache) catchUp(r *reader) ([]Event, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := context.Cause(c.ctx); err != nil {
		return nil, err
	}
	var deletes, writes []Event
	deleted := map[string]bool{}
	for _, path := range slices.Sorted(maps.Keys(r.stale)) { // Parents sort first.
		old, told := r.told[path]
		node, exists := c.tree.shown[path]
		// A node may have been seen under its parent's predecessor, and must go before that.
		parent, _ := names.Split(path)
		if told && (!exists || !c.site.Core().SameNode(old.Created, node.Created) || deleted[parent]) {
			deleted[path] = true
			deletes = append(deletes, Event{Kind: Deleted, Path: path, Old: old})
			delete(r.told, path)
			told = false
		}
		switch {
		case !exists:
			continue
		case !told:
			writes = append(writes, Event{Kind: Created, Path: path, Node: node})
		case node.Version != old.Version || !bytes.Equal(node.Data, old.Data):
			writes = append(writes, Event{Kind: Changed, Path: path, Node: node, Old: old})
		}
		r.told[path] = node
	}
	r.stale = map[string]struct{}{} // A map that was once large stays slow to range over.
	slices.Reverse(deletes)
	return append(deletes, writes...), nil
}
