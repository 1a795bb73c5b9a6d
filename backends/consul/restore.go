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
	"github.com/coord/coord/internal/kit/workers"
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

const (
	// maxSeatLooks is how many entries are worth a look each, in place of that listing. It is high,
	// because the listing walks past every entry that any session has deleted in the last 15 minutes.
	// It must stay below what a seats.Chart remembers.
	maxSeatLooks = 512 * maxOps
	// sweepRequests is how many requests a sweep has under way at once.
	sweepRequests = 4
)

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
	if !l.mark.restored && len(left) <= maxSeatLooks {
		return l.keysInSeats(ctx, left)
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

// keysInSeats returns the keys that are now in the seats of some entries that have left.
func (l *lease) keysInSeats(ctx context.Context, left []string) ([]string, error) {
	seats := make([]string, len(left))
	for i, key := range left {
		dir, name := kvtree.SplitKey(key)
		seats[i] = dir + seatOf(driver.Entry{Name: name})
	}
	slices.Sort(seats)
	chunks := slices.Collect(slices.Chunk(slices.Compact(seats), maxOps))
	keys := make([][]string, len(chunks))
	err := workers.Each(chunks, sweepRequests, func(i int, chunk []string) (err error) {
		keys[i], err = l.keysUnder(ctx, chunk)
		return err
	})
	return slices.Concat(keys...), err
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
