package consul

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kvtree"
	"github.com/coord/coord/internal/names"
)

// keys is the key-value store under a lease's nodes.
type keys struct{ *lease }

// Read uses a request for each key, since a transaction fails on one that is absent.
func (k keys) Read(ctx context.Context, paths ...string) ([]kvtree.Record, error) {
	records, errs := make([]kvtree.Record, len(paths)), make([]error, len(paths))
	var reads sync.WaitGroup
	for i, path := range paths {
		reads.Go(func() {
			var pair *api.KVPair
			pair, errs[i] = k.get(ctx, k.key(path))
			records[i] = k.recordOf(path, pair)
		})
	}
	reads.Wait()
	return records, cmp.Or(errs...)
}

func (k keys) recordOf(path string, pair *api.KVPair) kvtree.Record {
	if pair == nil {
		return kvtree.Record{Key: path}
	}
	// Flags count our writes. After another client's, the index stands in: it is
	// above every version so far.
	version := pair.Flags
	if version > pair.ModifyIndex || version == 0 && pair.ModifyIndex != pair.CreateIndex {
		version = pair.ModifyIndex
	}
	return kvtree.Record{Key: path, Modified: pair.ModifyIndex, Node: driver.Node{
		Data:      pair.Value,
		Version:   int64(version), //nolint:gosec // It is at most an index.
		Created:   pair.CreateIndex,
		Ephemeral: pair.Session != "",
		Owned:     pair.Session == k.id,
	}}
}

func (k keys) Below(ctx context.Context, dir string) (below []string, err error) {
	dir = k.key(dir)
	err = k.do(ctx, callLane, func(ctx context.Context, client *api.Client) (err error) {
		below, _, err = client.KV().Keys(dir, "/", consistent(ctx))
		return err
	})
	for i := range below {
		below[i] = strings.TrimPrefix(below[i], dir)
	}
	return below, err
}

func (k keys) Commit(ctx context.Context, t kvtree.Txn) error {
	var ops []op
	for _, g := range t.Guards {
		ops = append(ops, k.inLine(g.Path, g.Entry))
	}
	for _, r := range t.Unchanged {
		ops = append(ops, unchanged(k.key(r.Key), r.Modified))
	}
	checks := len(ops)
	for _, p := range t.Puts {
		put := op{Verb: api.KVSet, Key: k.key(p.Old.Key), Value: p.Data, Flags: uint64(p.Version())} //nolint:gosec // A version is not negative.
		if p.Ephemeral {
			put.Verb, put.Session = api.KVLock, k.id
		}
		ops = append(ops, put)
	}
	for _, path := range t.Deletes {
		ops = append(ops, op{Verb: api.KVDelete, Key: k.key(path)})
	}

	_, err := k.txn(ctx, ops...)
	switch {
	case failedAt(err, 0, len(t.Guards)):
		return driver.ErrNoEntry
	case failedAt(err, len(t.Guards), checks):
		return kvtree.ErrConflict
	}
	return err
}

func (k keys) Watch(ctx context.Context, path string, deep bool, fire func()) error {
	v, narrow := view{key: k.key(path)}, topic{getKey, k.key(path)}
	if deep {
		v.dir, narrow.query = k.key(names.Dir(path)), listLevel
	}
	parent, _ := names.Split(path)
	return k.watch(ctx, v, fire, narrow, topic{listPairs, k.key(names.Dir(parent))}, topic{listPairs, k.key("/")})
}
