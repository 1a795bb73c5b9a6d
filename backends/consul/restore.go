package consul

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

// A mark is a key that shows a restore. Consul cannot say which keys a session has,
// and a listing of all lines is too large to make for nothing.
//
// A sweep rewrites the mark if entries have left. A backup that has one of those then
// has an older mark. Only the entries that left since the mark need a look of their own.
type mark struct {
	value    string // as last written
	restored bool   // it was found changed, and no listing has followed
}

// maxSeatLooks is how many seats are worth a look each, in place of that listing.
const maxSeatLooks = 4 * maxOps

func (l *lease) Sweep(ctx context.Context) error {
	return l.seats.Sweep(
		func(left []string) ([]string, error) { return l.possibleStrays(ctx, left) },
		func(key string) error { return l.removeStray(ctx, key) })
}

func (l *lease) possibleStrays(ctx context.Context, left []string) ([]string, error) {
	if len(left) == 0 && !l.mark.restored {
		pair, err := l.get(ctx, l.markKey())
		if err != nil || pair != nil && string(pair.Value) == l.mark.value {
			return nil, err
		}
	}
	if err := l.rewriteMark(ctx); err != nil {
		return nil, err
	}
	seats := make([]string, len(left))
	for i, key := range left {
		dir, name := kvtree.SplitKey(key)
		seats[i] = dir + seatOf(driver.Entry{Name: name})
	}
	slices.Sort(seats)
	if seats = slices.Compact(seats); !l.mark.restored && len(seats) <= maxSeatLooks {
		return l.keysUnder(ctx, seats)
	}
	keys, err := l.allKeys(ctx, l.allLines())
	if errors.Is(err, errFiltered) { // The token may read what it has written.
		err = nil
	}
	l.mark.restored = l.mark.restored && err != nil
	return slices.DeleteFunc(keys, func(key string) bool {
		_, name := kvtree.SplitKey(key)
		return !l.owns(name)
	}), err
}

func (l *lease) markKey() string { return l.epochKey + ".mark" }

func (l *lease) rewriteMark(ctx context.Context) error {
	key, value := l.markKey(), rand.Text()
	pairs, err := l.txn(ctx, op{Verb: api.KVGetTree, Key: key}, op{Verb: api.KVLock, Key: key, Value: []byte(value), Session: l.id})
	if err != nil {
		return err
	}
	var before string
	if len(pairs) > 1 { // The last is the lock's own result.
		before = string(pairs[0].Value)
	}
	l.mark = mark{value, l.mark.restored || before != l.mark.value}
	return nil
}

// removeStray deletes by name, since a live entry may have the same seat.
func (l *lease) removeStray(ctx context.Context, key string) error {
	dir, name := kvtree.SplitKey(key)
	ops := []op{{Verb: api.KVDelete, Key: key}}
	if l.opts.NativeLocks {
		path := strings.TrimSuffix(strings.TrimPrefix(dir, l.allLines()), "/"+names.Reserved+"/")
		pair, err := l.get(ctx, l.key("/"+path))
		if err != nil {
			return err
		}
		if pair != nil && pair.Session == l.id && string(pair.Value) == name {
			ops = append(ops, unchanged(pair.Key, pair.ModifyIndex), op{Verb: api.KVDelete, Key: pair.Key})
		}
	}
	_, err := l.txn(ctx, ops...)
	return err
}
