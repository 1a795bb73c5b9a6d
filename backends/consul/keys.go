package consul

import (
	"context"
	"hash/crc32"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/kit/workers"
	"github.com/coord/coord/internal/names"
)

// keys is the key-value store under a lease's nodes.
type keys struct{ *lease }

// Read uses a request for each key, since a transaction fails on one that is absent.
func (k keys) Read(ctx context.Context, paths ...string) ([]kvtree.Record, error) {
	records := make([]kvtree.Record, len(paths))
	return records, workers.Each(paths, len(paths), func(i int, path string) error {
		pair, err := k.get(ctx, k.key(path))
		records[i] = k.recordOf(path, pair)
		return err
	})
}

func (k keys) recordOf(path string, pair *api.KVPair) kvtree.Record {
	if pair == nil {
		return kvtree.Record{Key: path}
	}
	return kvtree.Record{Key: path, Modified: pair.ModifyIndex, Node: driver.Node{
		Data:      pair.Value,
		Version:   int64(versionOf(pair)), //nolint:gosec // It is at most an index.
		Created:   pair.CreateIndex,
		Ephemeral: pair.Session != "",
		Owned:     pair.Session == k.id,
	}}
}

// A key's flags are 17 bits of its value's checksum and then its version. That
// makes 53 bits, which Consul's UI keeps exactly when it saves an edit.
const (
	versionBits = 36
	versionMask = 1<<versionBits - 1
)

func flagsOf(value []byte, version uint64) uint64 {
	return uint64(crc32.ChecksumIEEE(value)>>15)<<versionBits | version&versionMask
}

// versionOf falls back on the index after another client's write. That is above
// every version so far.
func versionOf(pair *api.KVPair) uint64 {
	switch version := pair.Flags & versionMask; {
	case pair.ModifyIndex == pair.CreateIndex:
		return 0
	case version > 0 && version <= pair.ModifyIndex && pair.Flags == flagsOf(pair.Value, version):
		return version
	}
	return pair.ModifyIndex
}

func (k keys) Below(ctx context.Context, dir string) (below []string, err error) {
	dir = k.key(dir)
	err = k.listWhole(ctx, dir, func() (err error) {
		below, err = k.listKeys(ctx, dir, "/")
		return err
	})
	for i := range below {
		below[i] = strings.TrimPrefix(below[i], dir)
	}
	return below, err
}

// All is for a move, after which nobody would look for a key that was left behind.
func (k keys) All(ctx context.Context) ([]kvtree.Record, error) {
	pairs, err := k.list(ctx, k.key("/"))
	if err == nil {
		err = k.requireWritable(ctx, k.key("/"))
	}
	return k.differences(nil, pairs), err
}

func (k keys) Commit(ctx context.Context, t kvtree.Txn) error {
	if err := k.clusters.Err(); err != nil {
		return err
	}
	var ops []op
	for _, g := range t.Guards {
		ops = append(ops, k.inLine(g.Path, g.Entry))
	}
	for _, r := range t.Unchanged {
		ops = append(ops, unchanged(k.key(r.Key), r.Modified))
	}
	checks := len(ops)
	for _, p := range t.Puts {
		set := op{Verb: api.KVSet, Key: k.key(p.Old.Key), Value: p.Data, Flags: flagsOf(p.Data, uint64(p.Version()))} //nolint:gosec // A version is not negative.
		if p.Ephemeral {
			if err := k.memory.Err(); err != nil { // An ephemeral node can be a claim.
				return err
			}
			set.Verb, set.Session = api.KVLock, k.id
		}
		ops = append(ops, set)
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
