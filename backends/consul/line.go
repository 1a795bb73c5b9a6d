package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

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

func (l *lease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	return l.join(ctx, path, req, true)
}

func (l *lease) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	own, err := l.join(ctx, path, req, false)
	if err != nil {
		return driver.Entry{}, err
	}
	return own[placeOf(own, req.ID)], nil
}

// join returns the whole line, or else the new entry alone.
func (l *lease) join(ctx context.Context, path string, req driver.JoinRequest, whole bool) (_ []driver.Entry, err error) {
	defer func() { l.seats.AfterJoin(req, err) }()
	var spellings []spelling
	if req.Beside == nil { // Otherwise it holds already.
		spellings = l.otherSpellings(path)
	}
	var pairs api.KVPairs
	if req.Try > 0 {
		if pairs, err = l.findJoined(ctx, path, req.ID, whole, listings(spellings)...); err != nil {
			return nil, err
		}
	}
	dir := l.dir(path)
	line := lineOf(dir, pairs)
	var foreign error
	if placeOf(line, req.ID) < 0 {
		if pairs, err = l.enter(ctx, path, req, whole, listings(spellings)); err != nil {
			return nil, err
		}
		line = lineOf(dir, pairs)
	} else if req.Beside == nil { // Its turn may have come since the earlier try.
		if foreign = l.lookBeforeTurn(ctx, path, req.Kind); foreign != nil && !errors.Is(foreign, errForeign) {
			return nil, errors.New(foreign.Error()) // The entry is there, so no sentinel is true.
		}
	}
	if whole {
		l.long.Listed(dir, len(line))
	}
	own := placeOf(line, req.ID)
	if own < 0 {
		return nil, errors.New("the answer to a join lacks its entry")
	}
	l.memory.keys.Raise(line[own].Token)
	if refusal := cmp.Or(foreign, refuseRival(spellings, pairs, line[own])); refusal != nil {
		if err := l.Leave(ctx, path, line[own]); err != nil && !errors.Is(err, driver.ErrNoEntry) {
			return nil, errors.New(err.Error()) // The entry may be there, so no sentinel is true.
		}
		return nil, refusal
	}
	return line, nil
}

func placeOf(line []driver.Entry, id string) int {
	return slices.IndexFunc(line, func(e driver.Entry) bool { return e.ID == id })
}

// enter makes an entry, and returns the results of reading it or its line, and of some more reads.
func (l *lease) enter(ctx context.Context, path string, req driver.JoinRequest, whole bool, reads []op) (api.KVPairs, error) {
	var checks []op
	var foreign []string
	if req.Beside != nil {
		checks = append(checks, l.inLine(path, *req.Beside))
	} else if !isReserved(path) {
		if err := l.awaitGrants(ctx); err != nil {
			return nil, err
		}
		foreign = l.foreignKeys(path, req.Kind)
	}
	dir := l.dir(path)
	key := dir + entryName(l.id, l.seats.Take(req.ID), req)
	if err := l.seats.Sit(req.ID, key); err != nil {
		return nil, err
	}
	lock := op{Verb: api.KVLock, Key: key, Value: req.Data, Flags: joinedFlags(time.Now()), Session: l.id}
	show := op{Verb: api.KVGet, Key: key}
	if whole {
		show = op{Verb: api.KVGetTree, Key: dir}
	}
	pairs, err := l.txnUnlessForeign(ctx, foreign, slices.Concat(checks, []op{lock, show}, reads)...)
	switch {
	case failedAt(err, 1, 1+len(checks)):
		return nil, driver.ErrNoEntry
	case err != nil:
		return nil, err
	}
	// The reads follow the lock's own result.
	return pairs[slices.IndexFunc(pairs, func(p *api.KVPair) bool { return p.Key == key })+1:], nil
}

// findJoined turns away the joins that are on their way, and looks for the entry with an ID.
// It reads the whole line, or else what is in that entry's seat, and then makes some more reads.
func (l *lease) findJoined(ctx context.Context, path, id string, whole bool, reads ...op) (api.KVPairs, error) {
	dir := l.dir(path)
	var ops []op
	if whole {
		ops = append(ops, op{Verb: api.KVGetTree, Key: dir})
	} else {
		for stamp := range int64(1 << stampBits) {
			ops = append(ops, op{Verb: api.KVGetTree, Key: dir + seatName(stamp, l.id, l.seats.Take(id))})
		}
	}
	pairs, err := l.newEpoch(ctx, append(ops, reads...)...)
	return pairs, driver.NotApplied(err)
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
	pairs, err := l.txn(ctx, l.inLine(path, e), l.remove(path, e))
	gone := failedAt(err, 0, 1)
	if err == nil && rewritten(pairs[0]) || gone && l.owns(e.Name) {
		l.dropOriginal(ctx, e)
	}
	if gone {
		return driver.ErrNoEntry
	}
	l.hurryOwn(l.dir(path))
	return err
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
