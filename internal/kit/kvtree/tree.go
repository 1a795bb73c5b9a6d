// Package kvtree builds ZooKeeper's tree of nodes on a flat key-value store.
//
// A node's value lies at the key that spells its path. Each parent also has a
// counter, which every create under it raises. The counter numbers sequential
// nodes, and shows a delete that no child has arrived since it looked.
//
// Other clients may write a key with no parent key. Its ancestors then count as
// empty nodes, and get keys of their own when a write needs them to. So does a
// folder: a key that ends in a slash, as Consul's UI writes.
package kvtree

import (
	"context"
	"slices"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/wait"
)

// Tree implements driver.Nodes, driver.Transactor, driver.CreationChecker, driver.Feeder, driver.Mover and driver.Copier.
type Tree struct {
	store Store
	turns turns
}

// New returns the tree in a store.
func New(store Store) *Tree { return &Tree{store: store} }

func counterKey(path string) string {
	return strings.TrimSuffix("/"+names.Reserved+"/children"+path, "/")
}

// Get implements driver.Nodes.
func (t *Tree) Get(ctx context.Context, path string) (driver.Node, error) {
	if path == "/" {
		return driver.Node{}, nil
	}
	records, err := t.store.Read(ctx, path)
	if err != nil {
		return driver.Node{}, err
	}
	r := records[0]
	if !r.Exists() {
		r, err = t.resolve(ctx, path)
	}
	return r.Node, err
}

// resolve finds out about a node whose key was absent a moment ago. It returns
// the key if that has come since, an empty record if the node's folder or keys
// below imply the node, and otherwise ErrNoNode.
func (t *Tree) resolve(ctx context.Context, path string) (Record, error) {
	parent, _ := names.Split(path)
	for before := []Record(nil); ; {
		children, folder, err := t.children(ctx, path)
		if err != nil {
			return Record{}, err
		}
		keys := []string{path}
		if folder {
			keys = append(keys, names.Dir(path))
		}
		records, err := t.store.Read(ctx, keys...)
		switch {
		case err != nil:
			return Record{}, err
		case records[0].Exists():
			return records[0], nil
		case folder && records[1].Exists():
			return Record{Key: records[1].Key, Modified: records[1].Modified}, nil
		case len(children) == 0:
			return Record{}, driver.ErrNoNode
		}
		// The children may have been those of a node that came and went meanwhile.
		counter, err := t.store.Read(ctx, counterKey(parent))
		if err != nil || before != nil && before[0].Modified == counter[0].Modified {
			return records[0], err
		}
		before = counter
	}
}

// requireLeaf returns otherwise if there are nodes under path.
func (t *Tree) requireLeaf(ctx context.Context, path string, otherwise error) (folder bool, err error) {
	children, folder, err := t.children(ctx, path)
	if err == nil && len(children) > 0 {
		err = otherwise
	}
	return folder, err
}

func (t *Tree) children(ctx context.Context, path string) (children []string, folder bool, err error) {
	keys, err := t.store.Below(ctx, names.Dir(path))
	if err != nil {
		return nil, false, err
	}
	children, folder = childrenIn(keys)
	return children, folder, nil
}

// childrenIn takes the result of Below, and overwrites it.
func childrenIn(keys []string) (children []string, folder bool) {
	children, folder = keys[:0], slices.Contains(keys, "")
	for _, key := range keys {
		if name, _, _ := strings.Cut(key, "/"); !isNoName(name) {
			children = append(children, name)
		}
	}
	slices.Sort(children)
	return slices.Compact(children), folder
}

// isNoName reports whether a segment of a key cannot be that of a node.
func isNoName(segment string) bool {
	return segment == "" || segment == "." || segment == ".." || segment == names.Reserved
}

// Children implements driver.Nodes.
func (t *Tree) Children(ctx context.Context, path string) ([]string, error) {
	children, folder, err := t.children(ctx, path)
	if err != nil || len(children) > 0 {
		return children, err
	}
	key := path
	if path == "/" {
		key = counterKey(path) // Read all the same: a listing that is denied may look empty.
	}
	records, err := t.store.Read(ctx, key)
	if err == nil && path != "/" && !folder && !records[0].Exists() {
		err = driver.ErrNoNode
	}
	return nil, err
}

// WatchNode implements driver.Nodes.
func (t *Tree) WatchNode(ctx context.Context, path string) (driver.Signal, error) {
	signal, fire := wait.NewSignal()
	if path == "/" {
		return signal, nil
	}
	if err := t.store.Watch(ctx, path, false, fire); err != nil {
		return nil, err
	}
	records, err := t.store.Read(ctx, path)
	if err == nil && !records[0].Exists() {
		err = t.store.Watch(ctx, path, true, fire) // Keys under it decide whether it exists.
	}
	return signal, err
}

// WatchChildren implements driver.Nodes.
func (t *Tree) WatchChildren(ctx context.Context, path string) (driver.Signal, error) {
	signal, fire := wait.NewSignal()
	return signal, t.store.Watch(ctx, path, true, fire)
}
