package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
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

// List shows a foreign holder to a caller that wants details. Contenders want none, and wait only for entries.
func (l *lease) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	var holder []driver.Entry
	var unread error
	var reading sync.WaitGroup
	if detail > 0 {
		reading.Go(func() { holder, unread = l.foreignHolder(ctx, path) })
	}
	dir := l.dir(path)
	pairs, err := l.list(ctx, dir)
	if err == nil {
		l.long.Listed(dir, len(pairs))
	}
	if err == nil && len(pairs) == 0 {
		_, err = l.get(ctx, dir) // A listing that is denied looks empty; a get says so.
	}
	reading.Wait()
	line := lineOf(dir, pairs)
	if err == nil && detail == 0 {
		err = l.lookAfterListing(ctx, path, line)
	}
	return append(holder, line...), cmp.Or(err, unread)
}

func (l *lease) Leave(ctx context.Context, path string, e driver.Entry) (err error) {
	defer func() { l.seats.AfterLeave(e, err) }()
	if e.Name == "" {
		pairs, err := l.findJoined(ctx, path, e.ID, false)
		if err != nil {
			return err
		}
		line := lineOf(l.dir(path), pairs)
		own := placeOf(line, e.ID)
		if own < 0 {
			return driver.ErrNoEntry
		}
		e = line[own]
	}
	pairs, err := l.txn(ctx, l.leaveSteps(path, e)...)
	switch {
	case err == nil:
		l.left(ctx, path, e, pairs[0])
	case failedAt(err, 0, 1):
		if l.owns(e.Name) {
			l.dropOriginal(ctx, e)
		}
		return driver.ErrNoEntry
	default:
		l.hurryOwn(l.dir(path)) // The entry may have gone.
	}
	return err
}

// leaveSteps start with a step whose result is the entry.
func (l *lease) leaveSteps(path string, e driver.Entry) []op {
	return []op{l.inLine(path, e), l.remove(path, e)}
}

// left follows the removal of an entry, and takes its key as it was at the end.
func (l *lease) left(ctx context.Context, path string, e driver.Entry, last *api.KVPair) {
	if rewritten(last) {
		l.dropOriginal(ctx, e)
	}
	l.hurryOwn(l.dir(path))
}

func (l *lease) WatchLine(ctx context.Context, path string) (driver.Signal, error) {
	dir := l.dir(path)
	signal, fire := wait.NewSignal()
	if err := l.watch(ctx, view{dir: dir}, fire, topic{listNames, dir}, topic{listNames, l.allLines()}); err != nil {
		return nil, err
	}
	return signal, l.watchForeignHolder(ctx, path, signal, fire)
}

func (l *lease) SetEntryData(ctx context.Context, path string, e driver.Entry, data []byte) error {
	if e.Name == nativeName(e.Token) {
		return fmt.Errorf("%w: a holder of api.Lock cannot be asked to let go", errors.ErrUnsupported)
	}
	key := l.dir(path) + e.Name
	pair, err := l.get(ctx, key)
	if err != nil || pair == nil {
		return cmp.Or(err, driver.ErrNoEntry)
	}
	if err := l.keepOriginal(ctx, pair); err != nil {
		return err
	}
	return l.txnOnEntry(ctx, op{Verb: api.KVGet, Key: key}, op{Verb: api.KVSet, Key: key, Value: data, Flags: pair.Flags})
}

func (l *lease) WatchEntryData(ctx context.Context, path string, e driver.Entry) ([]byte, driver.Signal, error) {
	key := l.dir(path) + e.Name
	signal, fire := wait.NewSignal()
	if err := l.watch(ctx, view{key: key}, fire, topic{getKey, key}, topic{listPairs, l.allLines()}); err != nil {
		return nil, nil, err
	}
	pair, err := l.get(ctx, key)
	if err != nil || pair == nil {
		return nil, nil, cmp.Or(err, driver.ErrNoEntry)
	}
	return pair.Value, signal, nil
}
