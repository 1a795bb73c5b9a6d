package kvtree

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// ReadSignpost implements driver.Mover.
func (t *Tree) ReadSignpost(ctx context.Context) (driver.Signpost, error) {
	records, err := t.store.Read(ctx, names.Signpost)
	if err != nil {
		return driver.Signpost{}, err
	}
	return driver.Signpost{Data: records[0].Data, Version: records[0].Modified}, nil
}

// WriteSignpost implements driver.Mover.
func (t *Tree) WriteSignpost(ctx context.Context, next driver.Signpost) error {
	return t.commitAt(ctx, next.Version, Txn{Puts: []Put{{Old: signpostAt(next.Version), Data: next.Data}}})
}

// WatchSignpost implements driver.Mover.
func (t *Tree) WatchSignpost(ctx context.Context) (driver.Signal, error) {
	signal, fire := NewSignal()
	return signal, t.store.Watch(ctx, names.Signpost, false, fire)
}

func signpostAt(version uint64) Record { return Record{Key: names.Signpost, Modified: version} }

// commitAt commits while the signpost has a version. Only a rival move could cause
// any other conflict, and that changes the signpost first.
func (t *Tree) commitAt(ctx context.Context, signpost uint64, txn Txn) error {
	txn.Unchanged = append(txn.Unchanged, signpostAt(signpost))
	err := t.store.Commit(ctx, txn)
	if errors.Is(err, ErrConflict) {
		return driver.ErrBadVersion
	}
	return err
}

// ReadTree implements driver.Copier.
func (t *Tree) ReadTree(ctx context.Context) (driver.Tree, error) {
	records, err := t.store.All(ctx)
	if err != nil {
		return driver.Tree{}, err
	}
	tree := driver.Tree{Nodes: map[string]driver.StoredNode{}, Signposts: map[string][]byte{}}
	counts := map[string]int64{}
	for _, r := range records {
		if strings.HasPrefix(r.Key, counterKey("/")) {
			counts[r.Key] = countOf(r.Data)
		} else if inner, ok := strings.CutSuffix(r.Key, names.Signpost); ok && inner != "" {
			tree.Signposts[inner] = r.Data
		}
	}
	all := newOutline(driver.Subtree{Path: "/", Depth: names.MaxLen}).apply(records)
	for _, c := range append(all, driver.Change{Path: "/", Node: &driver.Node{}}) {
		tree.Nodes[c.Path] = driver.StoredNode{Node: *c.Node, Sequence: counts[counterKey(c.Path)]}
	}
	return tree, nil
}

// WriteTree implements driver.Copier. It leaves the parents' counters to RaiseSequence,
// so that calls under one parent can overlap.
func (t *Tree) WriteTree(ctx context.Context, signpost uint64, steps []driver.Step) error {
	var txn Txn
	var toSet []string
	data := map[string][]byte{}
	for _, step := range steps {
		switch step.Action {
		case driver.CreateNode:
			txn.put(Put{Old: Record{Key: step.Path}, Data: step.Data})
		case driver.SetNode:
			toSet, data[step.Path] = append(toSet, step.Path), step.Data
		case driver.DeleteNode:
			txn.Deletes = append(txn.Deletes, step.Path, counterKey(step.Path))
		case driver.CheckNode:
		}
	}
	if len(toSet) > 0 {
		records, err := t.store.Read(ctx, toSet...)
		if err != nil {
			return driver.NotApplied(err)
		}
		for _, r := range records {
			txn.put(Put{Old: r, Data: data[r.Key]})
		}
	}
	return t.commitAt(ctx, signpost, txn)
}

// RaiseSequence implements driver.Copier.
func (t *Tree) RaiseSequence(ctx context.Context, signpost uint64, path string, to int64) (int64, error) {
	records, err := t.store.Read(ctx, counterKey(path))
	if err != nil {
		return 0, driver.NotApplied(err)
	}
	if count := countOf(records[0].Data); count >= to {
		return count, nil
	}
	var txn Txn
	txn.put(Put{Old: records[0], Data: strconv.AppendInt(nil, to, 10)})
	return to, t.commitAt(ctx, signpost, txn)
}

// CountsUp implements driver.Copier.
func (*Tree) CountsUp() bool { return false }
