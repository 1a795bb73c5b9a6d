package zookeeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

func (l *lease) ReadSignpost(ctx context.Context) (driver.Signpost, error) {
	node, err := l.Get(ctx, names.Signpost)
	if errors.Is(err, driver.ErrDenied) { // The server says so only of a node that is there.
		err = fmt.Errorf("%w (%w)", err, driver.ErrExists)
	}
	if err != nil {
		return driver.Signpost{}, swap(err, driver.ErrNoNode, nil)
	}
	return signpostOf(node.Data, node.Version), nil
}

func signpostOf(data []byte, version int64) driver.Signpost {
	return driver.Signpost{Data: data, Version: uint64(version) + 1} //nolint:gosec // A version is not negative.
}

func (l *lease) Namespace() string { return l.cfg.Namespace }

// FindSignposts reads behind a transaction. A deposed leader would answer a sync, and then
// serve a signpost from before the switch.
func (l *lease) FindSignposts(ctx context.Context, namespaces []string) ([]driver.FoundSignpost, error) {
	k, err := l.awaitLink(ctx)
	if err == nil {
		err = l.confirm(ctx, k)
	}
	if err != nil {
		return nil, driver.NotApplied(err)
	}
	found := make([]driver.FoundSignpost, len(namespaces))
	err = readEach(ctx, len(namespaces), func(ctx context.Context, i int) error {
		var data []byte
		var stat *zk.Stat
		err := l.do(ctx, small, nil, func() (err error) {
			data, stat, err = l.client.Get(namespaces[i] + names.Signpost)
			return err
		})
		switch {
		case err == nil:
			found[i].Signpost = signpostOf(data, versionIn(stat))
		case errors.Is(err, driver.ErrDenied):
			found[i].Denial = err
		case !errors.Is(err, driver.ErrNoNode):
			return err
		}
		return nil
	})
	if err == nil && !k.alive() { // The answers may be the next link's.
		err = errDisconnected
	}
	return found, driver.NotApplied(err)
}

// nodeVersion turns a signpost's version back into its node's.
func nodeVersion(signpost uint64) int64 { return int64(signpost - 1) } //nolint:gosec // It came from an int64.

func (l *lease) WriteSignpost(ctx context.Context, next driver.Signpost) error {
	return l.WriteSignpostAt(ctx, "", next)
}

func (l *lease) WriteSignpostAt(ctx context.Context, inner string, next driver.Signpost) error {
	path := l.full(inner + names.Signpost)
	if next.Version != 0 {
		_, err := l.guarded(ctx, small, driver.Condition{}, setAt(path, nodeVersion(next.Version), next.Data)...)
		return swap(err, driver.ErrNoNode, driver.ErrBadVersion)
	}
	parent, _ := names.Split(path)
	err := l.inContainer(ctx, parent, func() error {
		acl, err := l.aclFor(ctx, path)
		if err != nil {
			return driver.NotApplied(err)
		}
		return l.do(ctx, small, nil, func() error {
			_, err := l.client.Create(path, next.Data, 0, slices.Concat(acl, zk.WorldACL(zk.PermRead)))
			return err
		})
	})
	return swap(err, driver.ErrExists, driver.ErrBadVersion)
}

func (l *lease) WatchSignpost(ctx context.Context) (driver.Signal, error) {
	return l.WatchNode(ctx, names.Signpost)
}

// ReadTree goes down level by level.
func (l *lease) ReadTree(ctx context.Context) (driver.Tree, error) {
	if err := l.sync(ctx); err != nil {
		return driver.Tree{}, err
	}
	r := &treeReader{lease: l, tree: driver.Tree{Nodes: map[string]driver.StoredNode{"/": {}}, Signposts: map[string][]byte{}}}
	for paths := []string{"/"}; len(paths) > 0; paths, r.below = r.below, nil {
		err := readEach(ctx, len(paths), func(ctx context.Context, i int) error {
			return swap(r.read(ctx, paths[i]), driver.ErrNoNode, nil)
		})
		if err != nil {
			return driver.Tree{}, err
		}
	}
	return r.tree, nil
}

// A treeReader is one call of ReadTree.
type treeReader struct {
	*lease
	mu    sync.Mutex
	tree  driver.Tree
	below []string // the next level
}

func (r *treeReader) read(ctx context.Context, path string) error {
	var data, signpost []byte
	var stat *zk.Stat
	var children []string
	if err := r.do(ctx, largeReply, nil, r.get(path, &data, &stat)); err != nil {
		return err
	}
	if stat.NumChildren > 0 {
		if err := r.do(ctx, largeReply, nil, r.childrenAndStat(r.full(path), &children, new(*zk.Stat))); err != nil {
			return err
		}
	}
	if path != "/" && slices.Contains(children, names.Reserved) {
		if err := r.do(ctx, small, nil, r.get(path+names.Signpost, &signpost, new(*zk.Stat))); swap(err, driver.ErrNoNode, nil) != nil {
			return err
		}
	}
	node := driver.StoredNode{Sequence: sequenceIn(stat)}
	if path != "/" {
		node.Node = r.nodeOf(data, stat)
	}
	if path != "/" && len(data) == 0 && stat.Version == 0 && stat.Cversion != 0 {
		persistent, err := r.wasMadePersistent(ctx, r.full(path), stat)
		if err != nil {
			return err
		}
		node.Scaffold = !persistent
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tree.Nodes[path] = node; signpost != nil {
		r.tree.Signposts[path] = signpost
	}
	for _, child := range r.pathsBelow(path, children) {
		if _, illegal := names.Clean(child); illegal != nil { // The client may refuse to ask for it.
			r.tree.Nodes[child] = driver.StoredNode{}
		} else {
			r.below = append(r.below, child)
		}
	}
	return nil
}

func (l *lease) WriteTree(ctx context.Context, signpost uint64, steps []driver.Step) error {
	t, size := &transaction{lease: l, steps: steps, unpinnings: make([]unpinning, len(steps))}, 0
	for _, step := range steps {
		if err := refuseStep(step); err != nil {
			return err
		}
		size += len(step.Path) + len(step.Data)
	}
	ops, _ := t.operations()
	if err := l.multiAt(ctx, bulk(size), signpost, ops); err != nil {
		return err
	}
	var marks sync.WaitGroup
	for _, step := range steps {
		if step.Action == driver.CreateNode && len(step.Data) == 0 {
			marks.Go(func() { l.markPersistent(ctx, l.full(step.Path)) })
		}
	}
	marks.Wait()
	return nil
}

// multiAt sends ops in one transaction with a check of the signpost's version.
func (l *lease) multiAt(ctx context.Context, b bulk, signpost uint64, ops []any) error {
	if nodeVersion(signpost) == lastVersion {
		return errCheckAtLastVersion
	}
	check := checkAt(l.full(names.Signpost), nodeVersion(signpost))
	return l.do(ctx, b, nil, func() error {
		_, err := l.multi(nil, append(check, ops...))
		return err
	})
}

// A sequence cannot be set. So one transaction makes and deletes a filler, as often as fits.
const (
	fillerName  = "_coord_skip"
	fillerBytes = 256 << 10
)

func (l *lease) RaiseSequence(ctx context.Context, signpost uint64, path string, to int64) (int64, error) {
	if to >= lastSequence {
		return 0, refused(fmt.Sprintf("the sequence of %q is at %d, which ZooKeeper cannot count to", path, to))
	}
	var stat *zk.Stat
	if err := l.fresh(ctx, l.stat(l.full(path), &stat)); err != nil {
		return 0, driver.NotApplied(err)
	}
	filler, from, acl := names.Dir(l.full(path))+fillerName, sequenceIn(stat), l.acl()
	n := min(to-from, int64(fillerBytes/(2*len(filler)+128*cmp.Or(len(acl), 1))))
	if n <= 0 {
		return from, nil
	}
	pair := []any{&zk.CreateRequest{Path: filler, Data: []byte{}, Acl: acl}, &zk.DeleteRequest{Path: filler, Version: -1}}
	return from + n, l.multiAt(ctx, fillerBytes, signpost, slices.Repeat(pair, int(n)))
}

func (*lease) CountsUp() bool { return true }
