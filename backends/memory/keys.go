package memory

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

// keys is the key-value store under a lease's nodes.
type keys struct{ *lease }

func (k keys) read(key string) kvtree.Record {
	var read kvtree.Record
	if r := k.store.keys[k.namespace+key]; r != nil {
		read = r.Record
		read.Data, read.Ephemeral, read.Owned = bytes.Clone(r.Data), r.owner != nil, r.owner == k.lease
	}
	read.Key = key
	return read
}

func (k keys) Read(_ context.Context, keys ...string) (records []kvtree.Record, err error) {
	err = k.serve(func() error {
		for _, key := range keys {
			records = append(records, k.read(key))
		}
		return nil
	})
	return records, err
}

func (k keys) Below(_ context.Context, dir string) (keys []string, err error) {
	err = k.serve(func() error {
		keys = slices.Collect(maps.Keys(k.store.below[k.namespace+dir]))
		return nil
	})
	return keys, err
}

func (k keys) All(context.Context) (records []kvtree.Record, err error) {
	err = k.serve(func() error {
		for key := range k.store.keys {
			if strings.HasPrefix(key, k.namespace+"/") {
				records = append(records, k.read(key[len(k.namespace):]))
			}
		}
		return nil
	})
	return records, err
}

func (k keys) Commit(_ context.Context, txn kvtree.Txn) error {
	s := k.store
	return k.serve(func() error {
		for _, g := range txn.Guards {
			if s.find(k.namespace+g.Path, g.Entry.Name) == nil {
				return driver.ErrNoEntry
			}
		}
		for _, r := range txn.Unchanged {
			if k.read(r.Key).Modified != r.Modified {
				return kvtree.ErrConflict
			}
		}
		s.revision++
		for _, p := range txn.Puts {
			k.put(p)
		}
		for _, key := range txn.Deletes {
			s.deleteKey(k.namespace + key)
		}
		return nil
	})
}

func (k keys) put(p kvtree.Put) {
	s, key := k.store, k.namespace+p.Old.Key
	r := s.keys[key]
	if r == nil {
		r = &record{}
		r.Created = s.revision
		if p.Ephemeral {
			r.owner = k.lease
		}
		s.keys[key] = r
		s.count(key, 1)
	}
	r.Data, r.Version, r.Modified = append([]byte(nil), p.Data...), p.Version(), s.revision
	s.written(key)
}

func (s *store) deleteKey(key string) {
	if s.keys[key] == nil {
		return
	}
	delete(s.keys, key)
	s.count(key, -1)
	s.written(key)
}

// count tells a key's ancestors that it has come or gone.
func (s *store) count(key string, change int) {
	s.watches.Publish(topic{aboutSubtree, names.Dir(key)})
	for key != "/" {
		parent, name := names.Split(key)
		dir := names.Dir(parent)
		if s.below[dir] == nil {
			s.below[dir] = map[string]int{}
		}
		if s.below[dir][name] += change; s.below[dir][name] == 0 {
			delete(s.below[dir], name)
		}
		if len(s.below[dir]) == 0 {
			delete(s.below, dir)
		}
		s.watches.Publish(topic{aboutSubtree, dir})
		key = parent
	}
}

func (k keys) Watch(ctx context.Context, key string, deep bool, fire func()) error {
	t := topic{aboutKey, k.namespace + key}
	if deep {
		t = topic{aboutSubtree, names.Dir(t.name)}
	}
	return k.serve(func() error {
		k.store.watch(ctx, k.lease, fire, t)
		return nil
	})
}
