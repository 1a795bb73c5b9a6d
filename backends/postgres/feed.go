package postgres

import (
	"context"
	"maps"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/fanout"
)

// news has the keys of the nodes that a feed must read again.
type news struct {
	fanout.Backlog[struct{}]
	watching context.Context
}

// watchTree calls hear, which must not block, with each change at or below a key.
func (l *lease) watchTree(ctx context.Context, top []byte, hear func(*news, change)) (*news, error) {
	n := &news{}
	w, err := l.watch(ctx, l.subject(treeTopic, top), func(_ *watch, c change) { hear(n, c) })
	if err != nil {
		return nil, err
	}
	n.watching = w.ctx
	context.AfterFunc(n.watching, func() { n.Add(nil) })
	return n, nil
}

func (n *news) note(key []byte) { n.Add(map[string]struct{}{string(key): {}}) }

// take returns the keys so far, and a signal for the next change or the end of the watch.
func (n *news) take() (keys [][]byte, _ driver.Signal, _ error) {
	changed, more, _ := n.Take() // The watch's context has the reason for its end.
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		keys = append(keys, []byte(key))
	}
	return keys, more, context.Cause(n.watching)
}

func (l *lease) Feed(ctx context.Context, subtree driver.Subtree, report func([]driver.Change)) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	top := l.key(subtree.Path)
	n, err := l.watchTree(ctx, top, func(n *news, c change) {
		if levelsBelow(top, c.Key) <= subtree.Depth && len(c.Key) > len(l.namespace) {
			n.note(c.Key)
		}
	})
	if err != nil {
		return err
	}
	_, more, err := n.take()
	if err != nil {
		return err
	}
	rows, err := l.readSubtree(ctx, subtree.Path, subtree.Depth)
	if err != nil {
		return err
	}
	if subtree.Path == "/" && len(rows) == 0 { // The root is there before its row is.
		rows = []nodeRow{{Key: top}}
	}
	report(l.changesIn(rows, nil))

	for {
		<-more
		var keys [][]byte
		if keys, more, err = n.take(); err != nil {
			return err
		}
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
	lease   *lease
	parent  []byte
	news    *news
	created uint64
}

func (l *lease) FeedChildren(ctx context.Context, path string) (driver.ChildFeed, error) {
	parent := l.key(path)
	n, err := l.watchTree(ctx, parent, func(n *news, c change) {
		switch {
		case levelsBelow(parent, c.Key) != 1:
		case c.Event == nodeDeleted:
			n.note(c.Key)
		case c.Event == nodeCreated:
			n.Add(nil)
		}
	})
	if err != nil {
		return nil, err
	}
	return &childFeed{lease: l, parent: parent, news: n}, nil
}

func (f *childFeed) Changes(ctx context.Context) (map[string]bool, driver.Signal, error) {
	const sql = "SELECT path, created FROM coord.nodes WHERE parent = $1 AND created > $2 UNION SELECT path, created FROM coord.nodes WHERE path = ANY ($3)"
	deleted, more, err := f.news.take()
	if err != nil {
		return nil, nil, err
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
