package consul

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/kvtree"
)

// inLine checks that an entry of this lease is there.
func (l *lease) inLine(path string, e driver.Entry) op {
	return op{Verb: api.KVCheckSession, Key: l.dir(path) + e.Name, Session: l.id}
}

// remove deletes an entry of this lease by its seat. Consul then remembers that
// prefix, which will be used again, in place of the whole name.
func (l *lease) remove(path string, e driver.Entry) op {
	return op{Verb: api.KVDeleteTree, Key: l.dir(path) + seatOf(e)}
}

func (l *lease) Join(ctx context.Context, path string, req driver.JoinRequest) (_ []driver.Entry, err error) {
	defer func() { l.seats.AfterJoin(req, err) }()
	if req.Try > 0 {
		if line, own, err := l.findJoined(ctx, path, req.ID); err != nil || own >= 0 {
			return line, err
		}
	}
	dir := l.dir(path)
	key := dir + entryName(l.id, l.seats.Take(req.ID), req)
	for {
		fenced := l.fenced.Load()
		ops := []op{unchanged(l.fenceKey, fenced)}
		if req.Beside != nil {
			ops = append(ops, l.inLine(path, *req.Beside))
		}
		checks := len(ops)
		pairs, err := l.txn(ctx, append(ops,
			op{Verb: api.KVLock, Key: key, Value: req.Data, Session: l.id},
			op{Verb: api.KVGetTree, Key: dir})...)
		switch {
		case err == nil: // The listing follows the lock's own result.
			return lineOf(dir, pairs[slices.IndexFunc(pairs, func(p *api.KVPair) bool { return p.Key == key })+1:]), nil
		case failedAt(err, 1, checks):
			return nil, driver.ErrNoEntry
		case !failedAt(err, 0, 1):
			return nil, err
		}
		fence, err := l.get(ctx, l.fenceKey)
		if err != nil {
			return nil, err
		}
		l.fenced.CompareAndSwap(fenced, modifiedOf(fence))
	}
}

func modifiedOf(pair *api.KVPair) uint64 {
	if pair == nil {
		return 0
	}
	return pair.ModifyIndex
}

// findJoined turns away the joins that are on their way, and lists the line.
func (l *lease) findJoined(ctx context.Context, path, id string) (line []driver.Entry, own int, err error) {
	dir := l.dir(path)
	// Consul ignores a write that changes nothing.
	pairs, err := l.txn(ctx,
		op{Verb: api.KVLock, Key: l.fenceKey, Value: []byte(rand.Text()), Session: l.id},
		op{Verb: api.KVGetTree, Key: dir})
	if err != nil || len(pairs) == 0 {
		return nil, -1, driverr.NotApplied(err)
	}
	l.fenced.Store(pairs[0].ModifyIndex)
	line = lineOf(dir, pairs)
	return line, slices.IndexFunc(line, func(e driver.Entry) bool { return e.ID == id }), nil
}

func (l *lease) List(ctx context.Context, path string, _ int) ([]driver.Entry, error) {
	dir := l.dir(path)
	var pairs api.KVPairs
	err := l.do(ctx, callLane, func(ctx context.Context, client *api.Client) (err error) {
		var meta *api.QueryMeta
		pairs, meta, err = client.KV().List(dir, consistent(ctx))
		return fromConsul(meta, err)
	})
	if err == nil && len(pairs) == 0 {
		_, err = l.get(ctx, dir) // A listing that is denied looks empty; a get says so.
	}
	return lineOf(dir, pairs), err
}

func (l *lease) Leave(ctx context.Context, path string, e driver.Entry) (err error) {
	defer func() { l.seats.AfterLeave(e, err) }()
	if e.Name == "" {
		line, own, err := l.findJoined(ctx, path, e.ID)
		if err != nil {
			return err
		}
		if own < 0 {
			return driver.ErrNoEntry
		}
		e = line[own]
	}
	_, err = l.txn(ctx, l.inLine(path, e), l.remove(path, e))
	if failedAt(err, 0, 1) {
		return driver.ErrNoEntry
	}
	return err
}

// AwaitLeave answers from one snapshot.
func (l *lease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) (left []driver.Entry, err error) {
	dir := l.dir(path)
	newest, key := uint64(0), dir+entries[0].Name
	for _, e := range entries {
		newest = max(newest, e.Token)
	}
	// One entry was there when it was made, which spares a first look.
	first, seed := topic{getKey, key}, &snapshot{index: newest, keys: []string{key}}
	if len(entries) > 1 {
		first, seed = l.narrow(topic{listNames, dir + sharedPrefix(l.id, entries)}, len(dir))
	}
	sub := l.subscribe(seed, first, topic{listNames, l.allLines()})
	defer sub.end()
	for len(left) == 0 {
		snap, err := sub.next(ctx)
		if err != nil {
			return nil, err
		}
		// A snapshot can predate an entry. An index can also fall, when a tree is deleted.
		if snap.index < newest && !sub.askedFor(snap) {
			continue
		}
		for _, e := range entries {
			if _, there := snap.find(dir + e.Name); !there {
				left = append(left, e)
			}
		}
	}
	return left, nil
}

func (l *lease) WatchLine(ctx context.Context, path string) (driver.Signal, error) {
	dir := l.dir(path)
	signal, fire := kvtree.NewSignal()
	return signal, l.watch(ctx, view{dir: dir}, fire, topic{listNames, dir}, topic{listNames, l.allLines()})
}

func (l *lease) SetEntryData(ctx context.Context, path string, e driver.Entry, data []byte) error {
	key := l.dir(path) + e.Name
	_, err := l.txn(ctx, op{Verb: api.KVGet, Key: key}, op{Verb: api.KVSet, Key: key, Value: data})
	if failedAt(err, 0, 1) {
		return driver.ErrNoEntry
	}
	return err
}

func (l *lease) WatchEntryData(ctx context.Context, path string, e driver.Entry) ([]byte, driver.Signal, error) {
	key := l.dir(path) + e.Name
	signal, fire := kvtree.NewSignal()
	if err := l.watch(ctx, view{key: key}, fire, topic{getKey, key}, topic{listPairs, l.allLines()}); err != nil {
		return nil, nil, err
	}
	pair, err := l.get(ctx, key)
	if err != nil || pair == nil {
		return nil, nil, cmp.Or(err, driver.ErrNoEntry)
	}
	return pair.Value, signal, nil
}
