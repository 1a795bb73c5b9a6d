// Package queue provides work queues that deliver each item at least once, as
// Curator's DistributedQueue, DistributedPriorityQueue and DistributedDelayQueue
// do with a lock path.
//
// An item stays in the queue, hidden from other consumers, until it is
// acknowledged. If its consumer releases it or dies, it is delivered again, in
// its old place. Use one kind of queue on a path.
//
// Takes that overlap get the first items, in any order among them. Otherwise the order
// is exact, with one exception. Consul and ZooKeeper before 3.6 have no feed of changes, so
// consumers there list the queue. If 200 items or more are due, one listing serves a
// hundredth of them. Every item is a node, so a queue suits a backlog of thousands, not millions.
package queue

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/internal/recipe"
)

// MaxItemSize is the most bytes that an item can have.
const MaxItemSize = coord.MaxDataSize - framing

// An Option configures a queue.
type Option func(*config)

type config struct {
	lockPath string
	limit    *int
}

// WithLockPath sets where consumers mark the items that they have taken. All
// consumers of a queue, Curator's too, must use the same. The default is the
// queue's path with "-locks" appended.
func WithLockPath(path string) Option {
	return func(c *config) { c.lockPath = path }
}

// WithLimit makes Put and PutAll wait while the queue is full, as Curator's maxItems
// does. The limit counts the queue's nodes: one for each item that has not been
// acknowledged, but at most 12 for a batch. It is not stored, so all producers must give
// the same. They take turns at the queue's path with "-puts" appended, and never go
// over the limit; Curator's may.
func WithLimit(items int) Option {
	return func(c *config) { c.limit = &items }
}

// A FIFO delivers items in the order that they were put. It is safe for concurrent use.
type FIFO struct{ q *queue }

// NewFIFO returns the queue at a path. It touches no server.
func NewFIFO(session coord.Session, path string, opts ...Option) (*FIFO, error) {
	q, err := newQueue(session, path, false, opts)
	if err != nil {
		return nil, err
	}
	return &FIFO{q}, nil
}

// Put adds an item. After [coord.ErrUnknownOutcome] the item may be in the
// queue, so putting it again may deliver it twice.
func (f *FIFO) Put(ctx context.Context, data []byte) error { return f.q.put(ctx, "", data) }

// PutAll adds up to 1,000 items, in order, all or none. Together they must fit in
// [coord.MaxDataSize] bytes, with up to ten more for each.
func (f *FIFO) PutAll(ctx context.Context, items [][]byte) error { return f.q.putAll(ctx, "", items) }

// Take waits for the next item that nobody has taken. ctx bounds the wait, not
// the hold. After [ErrMalformed], call it again.
func (f *FIFO) Take(ctx context.Context) (*Item, error) { return f.q.take(ctx) }

// A Priority queue delivers the item with the lowest number first, and equal ones
// in the order that they were put. It is safe for concurrent use.
type Priority struct{ q *queue }

// NewPriority returns the queue at a path. It touches no server.
func NewPriority(session coord.Session, path string, opts ...Option) (*Priority, error) {
	q, err := newQueue(session, path, false, opts)
	if err != nil {
		return nil, err
	}
	return &Priority{q}, nil
}

// Put adds an item, as [FIFO.Put] does.
func (p *Priority) Put(ctx context.Context, data []byte, priority int32) error {
	return p.q.put(ctx, priorityTag(priority), data)
}

// PutAll adds items of one priority, as [FIFO.PutAll] does.
func (p *Priority) PutAll(ctx context.Context, items [][]byte, priority int32) error {
	return p.q.putAll(ctx, priorityTag(priority), items)
}

// Take waits for an item, as [FIFO.Take] does.
func (p *Priority) Take(ctx context.Context) (*Item, error) { return p.q.take(ctx) }

// A Delay queue delivers each item once it is due by the consumer's clock, the
// earliest first. It is safe for concurrent use.
type Delay struct{ q *queue }

// NewDelay returns the queue at a path. It touches no server.
func NewDelay(session coord.Session, path string, opts ...Option) (*Delay, error) {
	q, err := newQueue(session, path, true, opts)
	if err != nil {
		return nil, err
	}
	return &Delay{q}, nil
}

// Put adds an item, as [FIFO.Put] does. A time in the past is due at once.
func (d *Delay) Put(ctx context.Context, data []byte, due time.Time) error {
	if due.Year() > 9999 {
		return errTooLate
	}
	return d.q.put(ctx, dueTag(due), data)
}

var errTooLate = recipe.Invalid("the due time is after the year 9999")

// PutAll adds items that are due together, as [FIFO.PutAll] does.
func (d *Delay) PutAll(ctx context.Context, items [][]byte, due time.Time) error {
	if due.Year() > 9999 {
		return errTooLate
	}
	return d.q.putAll(ctx, dueTag(due), items)
}

// Take waits for an item that is due, as [FIFO.Take] does.
func (d *Delay) Take(ctx context.Context) (*Item, error) { return d.q.take(ctx) }

func newQueue(session coord.Session, path string, delayed bool, opts []Option) (*queue, error) {
	items, err := recipe.AtNode(session, path)
	if err != nil {
		return nil, err
	}
	cfg := config{lockPath: items.Path + "-locks"}
	for _, opt := range opts {
		if opt == nil {
			return nil, recipe.Invalid("an option is nil")
		}
		opt(&cfg)
	}
	locks, err := recipe.At(session, cfg.lockPath)
	if err == nil {
		err = locks.Child(longestName).Check()
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("lock path: %w", err)
	case locks.Path == items.Path || strings.HasPrefix(locks.Path, items.Child(prefix).Path):
		return nil, recipe.Invalid("the lock path %q would be taken for the queue's items", locks.Path)
	}
	if err := items.Child(longestName).Check(); err != nil {
		return nil, err
	}
	q := &queue{items: items, locks: locks, order: order{byDueTime: delayed}, malformed: map[string]stamp{}}
	if cfg.limit != nil {
		if *cfg.limit < 1 {
			return nil, recipe.Invalid("a queue needs room for at least one item, not %d", *cfg.limit)
		}
		q.limit = *cfg.limit
	}
	return q, nil
}
