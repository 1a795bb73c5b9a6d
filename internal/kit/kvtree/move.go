package kvtree

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/wait"
)

// ReadSignpost implements driver.Mover.
func (t *Tree) ReadSignpost(ctx context.Context) (driver.Signpost, error) {
	records, err := t.store.Read(ctx, names.Signpost)
	if err != nil {
		return driver.Signpost{}, err
	}
	return records[0].signpost(), nil
}

func (r Record) signpost() driver.Signpost { return driver.Signpost{Data: r.Data, Version: r.Modified} }

// FindSignposts does the work of a driver.SignpostFinder. Its read takes a key that is not
// relative to the lease's namespace. Each key has a request of its own, since a server denies
// a whole transaction for one key. Up to atOnce are under way together.
func FindSignposts(ctx context.Context, namespaces []string, atOnce int, read func(ctx context.Context, key string) (Record, error)) ([]driver.FoundSignpost, error) {
	found := make([]driver.FoundSignpost, len(namespaces))
	errs := make([]error, len(namespaces))
	for first := 0; first < len(namespaces); first += atOnce {
		var reads sync.WaitGroup
		for i := first; i < min(first+atOnce, len(namespaces)); i++ {
			reads.Go(func() {
				r, err := read(ctx, namespaces[i]+names.Signpost)
				if errors.Is(err, driver.ErrDenied) {
					found[i].Denial = err
				} else {
					found[i].Signpost, errs[i] = r.signpost(), err
				}
			})
		}
		reads.Wait()
		if err := cmp.Or(errs[first:]...); err != nil {
			return nil, driver.NotApplied(err)
		}
	}
	return found, nil
}

// WriteSignpost implements driver.Mover.
func (t *Tree) WriteSignpost(ctx context.Context, next driver.Signpost) error {
	return t.WriteSignpostAt(ctx, "", next)
}

// WriteSignpostAt is that of a driver.SignpostFinder.
func (t *Tree) WriteSignpostAt(ctx context.Context, path string, next driver.Signpost) error {
	old := Record{Key: path + names.Signpost, Modified: next.Version}
	return t.commitIf(ctx, old, Txn{Puts: []Put{{Old: old, Data: next.Data}}})
}

// WatchSignpost implements driver.Mover.
func (t *Tree) WatchSignpost(ctx context.Context) (driver.Signal, error) {
	signal, fire := wait.NewSignal()
	return signal, t.store.Watch(ctx, names.Signpost, false, fire)
}

// commitAt commits while the signpost has a version. Only a rival move could cause
// any other conflict, and that changes the signpost first.
func (t *Tree) commitAt(ctx context.Context, signpost uint64, txn Txn) error {
	return t.commitIf(ctx, Record{Key: names.Signpost, Modified: signpost}, txn)
}

func (t *Tree) commitIf(ctx context.Context, signpost Record, txn Txn) error {
	txn.Unchanged = append(txn.Unchanged, signpost)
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
