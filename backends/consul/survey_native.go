package consul

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// A holder of api.Lock has no entry, only the key at the lock's path, among the nodes.
// That key outlasts its holders, so the token of one is its ModifyIndex.

func isNativeLock(pair *api.KVPair) bool {
	return pair != nil && pair.Session != "" && pair.Flags == api.LockFlagValue
}

// nativeName is the Name of a holder that has no entry.
func nativeName(token uint64) string { return "/native/" + strconv.FormatUint(token, 10) }

func nativeEntry(pair *api.KVPair) driver.Entry {
	return driver.Entry{Name: nativeName(pair.ModifyIndex), Kind: driver.Lock, Token: pair.ModifyIndex, Data: pair.Value}
}

// foreignHolder returns api.Lock's holder of a path, if there is one and the token may read it.
func (l *lease) foreignHolder(ctx context.Context, path string) ([]driver.Entry, error) {
	if isReserved(path) {
		return nil, nil
	}
	pair, err := l.get(ctx, l.key(path))
	switch {
	case isForeignLock(pair):
		return []driver.Entry{nativeEntry(pair)}, nil
	case errors.Is(err, driver.ErrDenied):
		return nil, nil
	}
	return nil, err
}

// watchForeignHolder calls fire once foreignHolder has changed, unless fired is closed first.
// It looks now and then, since a blocking query on an absent key wakes for any write near it.
func (l *lease) watchForeignHolder(ctx context.Context, path string, fired driver.Signal, fire func()) error {
	base, err := l.foreignHolder(ctx, path)
	if err != nil {
		return err
	}
	same := func(a, b driver.Entry) bool { return a.Token == b.Token }
	l.workers.Go(func() {
		defer fire()
		for {
			select {
			case <-time.After(l.pollWait()):
			case <-fired: // The watch of the line ends with ctx and with the connection.
				return
			}
			reading, cancel := context.WithTimeout(ctx, l.timeout)
			stop := context.AfterFunc(l.ctx, cancel)
			now, err := l.foreignHolder(reading, path)
			stop()
			if cancel(); err != nil || !slices.EqualFunc(base, now, same) {
				return
			}
		}
	})
	return nil
}

// addNativeHolders puts each at the head of its line.
func (s *survey) addNativeHolders(ctx context.Context, path string, deep bool) error {
	var keys []string
	if deep {
		var below []string
		dir := s.key(names.Dir(path))
		err := s.listWhole(ctx, dir, func() (err error) {
			below, err = s.allKeys(ctx, dir)
			return err
		})
		if s.progress(); err != nil {
			return err
		}
		keys = slices.DeleteFunc(below, func(key string) bool {
			clean, illegal := names.Clean(s.pathOf(key))
			return illegal != nil || clean == "/" || s.key(clean) != key
		})
	}
	if path != "/" {
		keys = append(keys, s.key(path))
	}
	for batch := range slices.Chunk(keys, maxOps) {
		locked, err := s.readLocked(ctx, batch)
		if s.progress(); err != nil {
			return err
		}
		for _, pair := range locked {
			if err := s.addIfNativeHolder(ctx, pair); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *conn) pathOf(key string) string { return strings.TrimPrefix("/"+key, c.cfg.Namespace) }

func (s *survey) addIfNativeHolder(ctx context.Context, pair *api.KVPair) error {
	path, name := s.pathOf(pair.Key), string(pair.Value)
	if !isNativeLock(pair) || slices.ContainsFunc(s.lines[path], func(e driver.EntryInfo) bool { return e.Name == name }) {
		return nil
	}
	if session, _, _ := parseSeat(name); session == pair.Session {
		// It is one of ours, whose entry is newer than the listing, or was deleted by hand.
		// Only in that case does the key block the line by itself.
		_, failed, err := s.try(ctx, api.KVTxnOps{
			{Verb: api.KVCheckIndex, Key: pair.Key, Index: pair.ModifyIndex},
			{Verb: api.KVCheckNotExists, Key: s.dir(path) + name},
		})
		if s.progress(); err != nil || len(failed) > 0 {
			return err
		}
	}
	s.lines[path] = slices.Insert(s.lines[path], 0, driver.EntryInfo{Entry: nativeEntry(pair)})
	return nil
}

// readLocked returns those of up to maxOps keys that a session has locked. The check for
// no session fails on just those and on the missing, which spares fetching the nodes' data.
func (c *conn) readLocked(ctx context.Context, keys []string) (api.KVPairs, error) {
	_, keys, err := c.try(ctx, each(api.KVCheckSession, keys))
	for err == nil && len(keys) > 0 {
		var pairs api.KVPairs
		var missing []string
		if pairs, missing, err = c.try(ctx, each(api.KVGet, keys)); len(missing) == 0 {
			return pairs, err
		}
		keys = slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(missing, key) })
	}
	return nil, err
}

func each(verb api.KVOp, keys []string) api.KVTxnOps {
	ops := make(api.KVTxnOps, len(keys))
	for i, key := range keys {
		ops[i] = &api.KVTxnOp{Verb: verb, Key: key}
	}
	return ops
}

// try runs a transaction of reads. It returns their results, or else the keys of the
// steps that failed.
func (c *conn) try(ctx context.Context, ops api.KVTxnOps) (pairs api.KVPairs, failed []string, _ error) {
	ok, resp, err := c.readTxn(ctx, ops)
	if err != nil {
		return nil, nil, driver.NotApplied(err)
	}
	if ok {
		return slices.DeleteFunc(resp.Results, func(p *api.KVPair) bool { return p == nil }), nil, nil
	}
	for _, e := range resp.Errors {
		if e == nil || e.OpIndex < 0 || e.OpIndex >= len(ops) {
			continue
		}
		if err := classOf(*e); err != nil {
			return nil, nil, err
		}
		failed = append(failed, ops[e.OpIndex].Key)
	}
	if len(failed) == 0 {
		return nil, nil, driver.NotApplied(errors.New("a transaction of reads has failed at no step"))
	}
	return nil, failed, nil
}
