package postgres

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/coord/coord/driver"
)

// news collects the keys of the nodes that have changed.
type news struct {
	mu   sync.Mutex
	keys map[string]struct{}
	next context.Context // ends at the next change; nil before the first take
	ring context.CancelFunc
}

func newNews() *news { return &news{keys: map[string]struct{}{}, ring: func() {}} }

// add signals a change, and keeps any keys.
func (n *news) add(keys ...[]byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, key := range keys {
		n.keys[string(key)] = struct{}{}
	}
	n.ring()
}

// take returns the keys so far, and a signal for the next change or the end of the watch.
func (n *news) take(watching context.Context) (keys [][]byte, _ driver.Signal) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(n.keys)) {
		keys = append(keys, []byte(key))
	}
	n.keys = map[string]struct{}{}
	if n.next == nil || n.next.Err() != nil {
		n.next, n.ring = context.WithCancel(watching)
	}
	return keys, n.next.Done()
}

func (l *lease) Feed(ctx context.Context, subtree driver.Subtree, report func([]driver.Change)) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	top, n := l.key(subtree.Path), newNews()
	watching, err := l.watcher.watch(ctx, treeTopic, top, func(c change) {
		if levelsBelow(top, c.Key) <= subtree.Depth && len(c.Key) > len(l.namespace) {
			n.add(c.Key)
		}
	})
	if err != nil {
		return err
	}
	_, more := n.take(watching)
	rows, err := l.readSubtree(ctx, subtree.Path, subtree.Depth)
	if err != nil {
		return err
	}
	if subtree.Path == "/" && len(rows) == 0 { // The root is there before its row is.
		rows = []nodeRow{{Key: top}}
	}
	report(l.changesIn(rows, nil))

	for {
		if <-more; watching.Err() != nil {
			return context.Cause(watching)
		}
		var keys [][]byte
		keys, more = n.take(watching)
		for batch := range slices.Chunk(keys, 200) {
			rows, err := read[nodeRow](ctx, l.conn, "SELECT "+nodeColumns+" FROM coord.nodes WHERE path = ANY ($1)", batch)
			if err != nil {
				return err
			}
			report(l.changesIn(rows, batch))
		}
	}
}

// changesIn returns the nodes of rows, and the absence of the others that were asked for.
func (l *lease) changesIn(rows []nodeRow, asked [][]byte) (changes []driver.Change) {
	found := map[string]bool{}
	for _, row := range rows {
		found[string(row.Key)] = true
		changes = append(changes, driver.Change{Path: l.path(row.Key), Node: new(l.node(row))})
	}
	for _, key := range asked {
		if !found[string(key)] {
			changes = append(changes, driver.Change{Path: l.path(key)})
		}
	}
	return changes
}

// A childFeed asks for the children that were created after the last that it knows of,
// and for those of whose deletion it has heard.
type childFeed struct {
	lease    *lease
	parent   []byte
	watching context.Context
	news     *news
	created  uint64
}

func (l *lease) FeedChildren(ctx context.Context, path string) (driver.ChildFeed, error) {
	f := &childFeed{lease: l, parent: l.key(path), news: newNews()}
	var err error
	f.watching, err = l.watcher.watch(ctx, treeTopic, f.parent, func(c change) {
		switch {
		case levelsBelow(f.parent, c.Key) != 1:
		case c.Event == nodeDeleted:
			f.news.add(c.Key)
		case c.Event == nodeCreated:
			f.news.add()
		}
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (f *childFeed) Changes(ctx context.Context) (map[string]bool, driver.Signal, error) {
	const sql = "SELECT path, created FROM coord.nodes WHERE parent = $1 AND created > $2 UNION SELECT path, created FROM coord.nodes WHERE path = ANY ($3)"
	deleted, more := f.news.take(f.watching)
	if f.watching.Err() != nil {
		return nil, nil, context.Cause(f.watching)
	}
	rows, err := read[struct {
		Key     []byte
		Created uint64
	}](ctx, f.lease.conn, sql, f.parent, f.created, deleted)
	if err != nil {
		return nil, nil, err
	}
	there := map[string]bool{}
	for _, key := range deleted {
		there[string(key[len(f.parent)+1:])] = false
	}
	for _, row := range rows {
		there[string(row.Key[len(f.parent)+1:])], f.created = true, max(f.created, row.Created)
	}
	return there, more, nil
}
