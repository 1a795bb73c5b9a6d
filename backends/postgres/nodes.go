package postgres

import (
	"bytes"
	"context"

	"github.com/coord/coord/driver"
)

const nodeColumns = "path, data, version, created, sequence, coalesce(lease, '')"

type nodeRow struct {
	Key, Data []byte
	Version   int64
	Created   uint64
	Sequence  int64
	Owner     string
}

func (l *lease) node(row nodeRow) driver.Node {
	if len(row.Key) == len(l.namespace) { // The root has no data, whatever the namespace above has given it.
		return driver.Node{}
	}
	return driver.Node{Data: row.Data, Version: row.Version, Created: row.Created, Ephemeral: row.Owner != "", Owned: row.Owner == l.id}
}

func (l *lease) Get(ctx context.Context, path string) (driver.Node, error) {
	rows, err := read[nodeRow](ctx, l.conn, "SELECT "+nodeColumns+" FROM coord.nodes WHERE path = $1", l.key(path))
	switch {
	case err != nil || path == "/":
		return driver.Node{}, err
	case len(rows) == 0:
		return driver.Node{}, driver.ErrNoNode
	}
	return l.node(rows[0]), nil
}

func (l *lease) Children(ctx context.Context, path string) ([]string, error) {
	const sql = "SELECT ARRAY(SELECT substr(path, length($1) + 2) FROM coord.nodes WHERE parent = $1) FROM coord.nodes WHERE path = $1"
	rows, err := read[struct{ Names [][]byte }](ctx, l.conn, sql, l.key(path))
	switch {
	case err != nil || len(rows) == 0 && path == "/":
		return nil, err
	case len(rows) == 0:
		return nil, driver.ErrNoNode
	}
	names := make([]string, len(rows[0].Names))
	for i, name := range rows[0].Names {
		names[i] = string(name)
	}
	return names, nil
}

// Limits of one page of nodes. Its first is there however large.
const (
	pageNodes = 2000
	pageBytes = 2 << 20
)

// readSubtree returns a node and those down to depth levels below it. It need not show one moment.
//
// The limit is a subquery to hide it from the planner, which then favours the index. If it took
// a page to be all that is left, as it does after many inserts, it would sort the rest for each.
func (l *lease) readSubtree(ctx context.Context, path string, depth int) (all []nodeRow, err error) {
	const sql = `
		SELECT ` + nodeColumns + ` FROM (
			SELECT *, sum(octet_length(data)) OVER (ORDER BY path) - octet_length(data) AS before FROM coord.nodes
			WHERE path >= $2 AND path < $1 || '0' AND (path = $1 OR path > $1 || '/')
				AND cardinality(string_to_array(encode(substr(path, length($1) + 1), 'escape'), '/')) - 1 <= $3
			ORDER BY path LIMIT (SELECT $4)) page
		WHERE before < $5 ORDER BY path`
	for from := l.key(path); ; {
		page, err := read[nodeRow](ctx, l.conn, sql, l.key(path), from, depth, pageNodes, pageBytes)
		if err != nil {
			return nil, err
		}
		all = append(all, page...)
		size := 0
		for _, row := range page {
			size += len(row.Data)
		}
		if len(page) < pageNodes && size < pageBytes {
			return all, nil
		}
		from = after(page[len(page)-1].Key)
	}
}

func (l *lease) WatchNode(ctx context.Context, path string) (driver.Signal, error) {
	return l.signal(ctx, nodeTopic, l.key(path), func(change) bool { return true })
}

func (l *lease) WatchChildren(ctx context.Context, path string) (driver.Signal, error) {
	top := l.key(path)
	return l.signal(ctx, treeTopic, top, func(c change) bool { return c.Event != nodeSet && levelsBelow(top, c.Key) <= 1 })
}

// levelsBelow takes a key at or below top.
func levelsBelow(top, key []byte) int { return bytes.Count(bytes.TrimPrefix(key, top), []byte("/")) }
