package queue

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/coord/coord"
)

// ErrMalformed reports a node in the queue that cannot be decoded. The node is kept. Each
// queue value reports it once, with its path, and then passes over it until it has changed.
var ErrMalformed = errors.New("queue: malformed item")

// awaitRepair is how often a waiting consumer looks at a malformed node. No listing shows a repair.
const awaitRepair = 2 * time.Second

// A stamp tells one state of a node from another. It is zero for a name that cannot be read.
type stamp struct {
	created uint64
	version int64
}

func stampOf(node coord.Node) stamp { return stamp{node.Created, node.Version} }

// A malformedError matches ErrMalformed, and says which node it is about.
type malformedError struct {
	error
	stamp stamp
}

func (e malformedError) Unwrap() error { return e.error }

// noteMalformed reports whether the node is news.
func (q *queue) noteMalformed(name string, now stamp) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	before, known := q.malformed[name]
	q.malformed[name] = now
	return !known || before != now
}

// reviewMalformed forgets the nodes that have gone or changed, since a new item may have the name.
// It reads them in random order, and stops at the first that is as it was. So it costs a take one
// read, and still notices at once that the whole queue was made again.
func (q *queue) reviewMalformed(ctx context.Context) (remain bool, err error) {
	q.mu.Lock()
	known := maps.Clone(q.malformed)
	q.mu.Unlock()
	for name, before := range known {
		node, err := q.items.Nodes().Get(ctx, q.items.Child(name).Path)
		switch {
		case errors.Is(err, coord.ErrInvalid): // No item can ever have that name.
			continue
		case err != nil && !errors.Is(err, coord.ErrNoNode):
			return true, err
		case err == nil && stampOf(node) == before:
			return true, nil
		}
		q.mu.Lock()
		delete(q.malformed, name)
		q.mu.Unlock()
	}
	return false, nil
}
