package etcd

import (
	"bytes"
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

// keys is the key-value store under a lease's nodes.
type keys struct{ *lease }

func (k keys) Read(ctx context.Context, paths ...string) ([]kvtree.Record, error) {
	txn := &pb.TxnRequest{}
	for _, path := range paths {
		txn.Success = append(txn.Success, span{key: k.key(path)}.get())
	}
	resp, err := k.txn(ctx, txn)
	if err != nil {
		return nil, err
	}
	records := make([]kvtree.Record, len(paths))
	for i, path := range paths {
		records[i] = k.recordOf(path, only(resp.Responses[i]))
	}
	return records, nil
}

// recordOf takes nil for a key that is absent, or the event of its deletion.
func (k keys) recordOf(path string, kv *mvccpb.KeyValue) kvtree.Record {
	if kv.GetVersion() == 0 {
		return kvtree.Record{Key: path}
	}
	return kvtree.Record{Key: path, Modified: uint64(kv.ModRevision), Node: driver.Node{ //nolint:gosec // A revision is positive.
		Data:      kv.Value,
		Version:   kv.Version - 1,
		Created:   uint64(kv.CreateRevision), //nolint:gosec // As above.
		Ephemeral: kv.Lease != 0,
		Owned:     kv.Lease == k.id,
	}}
}

func (k keys) Below(ctx context.Context, dir string) ([]string, error) {
	dir = k.key(dir)
	req := under(dir).request()
	req.KeysOnly = true
	resp, err := k.read(ctx, req)
	var below []string
	for _, kv := range resp.GetKvs() {
		if !isOwnEntry(kv.Key) {
			below = append(below, string(kv.Key[len(dir):]))
		}
	}
	return below, err
}

func (k keys) All(ctx context.Context) ([]kvtree.Record, error) {
	kvs, _, err := k.listAll(ctx, []span{under(k.key("/"))}, withValues)
	return k.recordsOf(kvs), err
}

func (k keys) Commit(ctx context.Context, t kvtree.Txn) error {
	err := k.commit(ctx, t)
	if !errors.Is(err, errFull) || len(t.Puts) == 0 || errors.Is(err, driver.ErrRefused) {
		return err
	}
	unchanged := make([]*pb.Compare, len(t.Puts))
	for i, p := range t.Puts {
		unchanged[i] = k.unchanged(p.Old)
	}
	needed := func(p kvtree.Put) bool { return !p.Spare }
	if err = k.settleFull(ctx, err, unchanged...); errors.Is(err, driver.ErrRefused) && !slices.ContainsFunc(t.Puts, needed) {
		t.Puts = nil
		return k.commit(ctx, t)
	}
	return err
}

func (k keys) unchanged(r kvtree.Record) *pb.Compare {
	return modifiedAt(k.key(r.Key), int64(r.Modified)) //nolint:gosec // It came from an int64.
}

func (k keys) commit(ctx context.Context, t kvtree.Txn) error {
	if err := k.clusters.Err(); err != nil {
		return err
	}
	txn := &pb.TxnRequest{}
	for _, g := range t.Guards {
		key := keyOf(k.dir(g.Path), g.Entry)
		txn.Compare = append(txn.Compare, createdAt(key, revisionOf(g.Entry)))
		txn.Failure = append(txn.Failure, span{key: key}.get())
	}
	for _, r := range t.Unchanged {
		txn.Compare = append(txn.Compare, k.unchanged(r))
	}
	for _, p := range t.Puts {
		var lease int64
		if p.Old.Exists() {
			lease = keepLease
		} else if p.Ephemeral {
			if err := k.amnesia.Err(); err != nil { // An ephemeral node can be a claim.
				return err
			}
			if err := k.requireGrant(ctx); err != nil {
				return err
			}
			lease = k.id
		}
		txn.Success = append(txn.Success, put(k.key(p.Old.Key), p.Data, lease))
	}
	for _, path := range t.Deletes {
		txn.Success = append(txn.Success, span{key: k.key(path)}.delete())
	}

	resp, err := k.txn(ctx, txn)
	if err != nil || resp.Succeeded {
		return err
	}
	for i, g := range t.Guards {
		if only(resp.Responses[i]).GetCreateRevision() != revisionOf(g.Entry) {
			return driver.ErrNoEntry
		}
	}
	return kvtree.ErrConflict
}

func (k keys) Watch(ctx context.Context, path string, deep bool, fire func()) error {
	key := k.key(path)
	if !deep {
		return k.watchOnce(ctx, span{key: key}, anyChange, fire)
	}
	dir := names.Dir(key)
	return k.watchOnce(ctx, span{key, under(dir).end}, func(e *mvccpb.Event) bool {
		inside := string(e.Kv.Key) == key || bytes.HasPrefix(e.Kv.Key, []byte(dir))
		return inside && comesOrGoes(e) && !isOwnEntry(e.Kv.Key)
	}, fire)
}
