package postgres

import (
	"context"
	"math"

	"github.com/coord/coord/driver"
)

func (l *lease) ReadSignpost(ctx context.Context) (driver.Signpost, error) {
	rows, err := read[driver.Signpost](ctx, l.conn, "SELECT data, version FROM coord.signposts WHERE namespace = $1", l.key("/"))
	if len(rows) == 0 {
		return driver.Signpost{}, err
	}
	return rows[0], nil
}

func (l *lease) Namespace() string { return l.namespace }

func (l *lease) FindSignposts(ctx context.Context, namespaces []string) ([]driver.FoundSignpost, error) {
	keys := make([][]byte, len(namespaces))
	for i, namespace := range namespaces {
		keys[i] = []byte(namespace)
	}
	const sql = `SELECT data, coalesce(version, 0) FROM unnest($1::bytea[]) WITH ORDINALITY AS asked (namespace, place)
		LEFT JOIN coord.signposts USING (namespace) ORDER BY place`
	rows, err := read[driver.Signpost](ctx, l.conn, sql, keys)
	found := make([]driver.FoundSignpost, len(rows))
	for i, row := range rows {
		found[i].Signpost = row
	}
	return found, err
}

func (l *lease) WriteSignpost(ctx context.Context, next driver.Signpost) error {
	return l.WriteSignpostAt(ctx, "/", next)
}

func (l *lease) WriteSignpostAt(ctx context.Context, path string, next driver.Signpost) error {
	_, err := write[outcome](ctx, l, "CALL coord.write_signpost($1, $2, $3, $4, $5)", l.key(path), next.Version, next.Data)
	return err
}

func (l *lease) WatchSignpost(ctx context.Context) (driver.Signal, error) {
	return l.signal(ctx, signpostTopic, l.key("/"), func(change) bool { return true })
}

func (l *lease) ReadTree(ctx context.Context) (driver.Tree, error) {
	nodes, err := l.readSubtree(ctx, "/", math.MaxInt)
	if err != nil {
		return driver.Tree{}, err
	}
	const sql = "SELECT namespace, data FROM coord.signposts WHERE namespace > $1 || '/' AND namespace < $1 || '0'"
	signposts, err := read[struct{ Key, Data []byte }](ctx, l.conn, sql, l.key("/"))
	if err != nil {
		return driver.Tree{}, err
	}
	tree := driver.Tree{Nodes: map[string]driver.StoredNode{"/": {}}, Signposts: map[string][]byte{}}
	for _, row := range nodes {
		tree.Nodes[l.path(row.Key)] = driver.StoredNode{Node: l.node(row), Sequence: row.Sequence}
	}
	for _, row := range signposts {
		tree.Signposts[l.path(row.Key)] = row.Data
	}
	return tree, nil
}

func (l *lease) WriteTree(ctx context.Context, signpost uint64, steps []driver.Step) error {
	_, err := l.writeNodes(ctx, nil, &signpost, steps...)
	return err
}

func (l *lease) RaiseSequence(ctx context.Context, signpost uint64, path string, to int64) (int64, error) {
	result, err := l.writeNode(ctx, nil, &signpost, driver.Step{Action: raiseSequence, Path: path, Version: to})
	return result.Version, err
}

func (*lease) CountsUp() bool { return false }
