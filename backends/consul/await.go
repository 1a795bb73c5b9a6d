package consul

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/longlines"
)

const (
	// maxOps is the most steps that a transaction can have.
	maxOps = 64
	// keysPerOp is how many keys in a listing cost as much as one step of a transaction.
	keysPerOp = 4
	// lookAgain is how long a waiter in a long line follows only one key.
	lookAgain = 250 * time.Millisecond
)

func (l *lease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	if first := entries[0]; first.Name == nativeName(first.Token) {
		_, err := l.awaitKey(ctx, path, func(pair *api.KVPair) bool { return modifiedOf(pair) != first.Token })
		return entries[:1], err
	}
	if len(entries) == 1 { // The answer vouches for no other entry, so it brings nobody's turn.
		return l.awaitEntries(ctx, path, entries)
	}
	kind := l.waiterKind(entries)
	ctx, cancel := context.WithCancel(ctx)
	var looking sync.WaitGroup
	defer looking.Wait()
	defer cancel()
	// A waiter that comes from far back has no recent look, and its turn is near.
	var looked <-chan struct{} // closed once that look has ended, or is too old to count
	if l.looks.stale(l.foreignKeys(path, kind)) {
		fresh, done := context.WithTimeout(ctx, lookLasts)
		looked = fresh.Done()
		looking.Go(func() {
			defer done()
			_ = l.lookBeforeTurn(ctx, path, kind) // After an error, it is repeated below.
		})
	}
	left, err := l.awaitEntries(ctx, path, entries)
	if err != nil {
		return nil, err
	}
	if looked != nil {
		<-looked
	}
	if err := l.lookBeforeTurn(ctx, path, kind); err != nil { // It also shows a restore.
		return nil, err
	}
	return left, nil
}

// waiterKind is the kind of those that wait for some entries. A refusal ends them all, so
// they count as readers only if that is sure.
func (l *lease) waiterKind(entries []driver.Entry) driver.Kind {
	kind := entries[len(entries)-1].Kind
	ownWriter := func(e driver.Entry) bool { return e.Kind != driver.Read && l.owns(e.Name) }
	if kind == driver.Read && slices.ContainsFunc(entries, ownWriter) {
		return driver.Write
	}
	return kind
}

// awaitEntries answers from one snapshot, or from reads that each show our own entries.
//
// Each join wakes a query on a line, and each answer has all of its keys. So in a
// long line it blocks on the first entry's key alone, and looks at the others when
// that has gone, or after a while.
func (l *lease) awaitEntries(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	dir := l.dir(path)
	if len(entries) == 1 && l.owns(entries[0].Name) {
		return l.awaitOwn(ctx, dir, entries)
	}
	if len(entries) == 1 || l.long.Length(dir) == 0 {
		if left, err := l.followLine(ctx, dir, entries); !errors.Is(err, errLongLine) {
			return left, err
		}
	}
	for {
		snap, err := l.lookUp(ctx, dir, entries)
		if err != nil {
			return nil, driver.NotApplied(err)
		}
		if left := missingFrom(snap, dir, entries); len(left) > 0 {
			return left, nil
		}
		// A larger answer is asked for less often.
		if err := l.followKey(ctx, dir, entries[0], lookAgain*time.Duration(1+len(snap.keys)/1000)); err != nil {
			return nil, err
		}
	}
}

var errLongLine = errors.New("the line is too long to follow")

// followLine is AwaitLeave by blocking queries that cover all the entries.
func (l *lease) followLine(ctx context.Context, dir string, entries []driver.Entry) ([]driver.Entry, error) {
	var sub *subscription
	if len(entries) == 1 {
		sub = l.subscribeToEntry(dir, entries[0], topic{listNames, dir})
	} else {
		t, seed := l.narrow(topic{listNames, dir + sharedPrefix(l.id, entries)}, len(dir))
		sub = l.subscribe(seed, t, topic{listNames, l.allLines()})
	}
	if len(entries) == 1 || sub.poller.wide {
		return l.awaitMissing(ctx, sub, dir, entries, math.MaxInt)
	}
	return l.awaitMissing(ctx, sub, dir, entries, longlines.Threshold)
}

// subscribeToEntry follows an entry's key, or else a wider topic, or else all lines.
func (l *lease) subscribeToEntry(dir string, e driver.Entry, wider topic) *subscription {
	key := l.entryTopic(dir, e)
	// The entry was there when it was made, which spares a first look.
	return l.subscribe(&snapshot{index: e.Token, keys: []string{key.key}}, key, wider, topic{listNames, l.allLines()})
}

func (l *lease) entryTopic(dir string, e driver.Entry) topic {
	if l.owns(e.Name) {
		return topic{getOwn, dir + e.Name}
	}
	return topic{getKey, dir + e.Name}
}

// awaitMissing returns the entries that a snapshot lacks, or errLongLine if that shows more
// than so many in line. It ends the subscription.
func (l *lease) awaitMissing(ctx context.Context, sub *subscription, dir string, entries []driver.Entry, most int) ([]driver.Entry, error) {
	defer sub.end()
	var newest uint64
	for _, e := range entries {
		newest = max(newest, e.Token)
	}
	for {
		snap, err := sub.next(ctx)
		if err != nil {
			return nil, err
		}
		// A snapshot can predate an entry. An index can also fall, when a tree is deleted.
		if snap.index < newest && !sub.askedFor(snap) {
			continue
		}
		length := len(view{dir: dir}.below(snap))
		if length > most {
			l.long.Listed(dir, length)
		}
		if left := missingFrom(snap, dir, entries); len(left) > 0 {
			return left, nil
		}
		if length > most {
			return nil, errLongLine
		}
	}
}

func missingFrom(snap *snapshot, dir string, entries []driver.Entry) (left []driver.Entry) {
	for _, e := range entries {
		if _, there := snap.find(dir + e.Name); !there {
			left = append(left, e)
		}
	}
	return left
}

// lookUp returns the keys of those of the entries which are in line. It returns the
// rest of the line too, if that is cheaper.
func (l *lease) lookUp(ctx context.Context, dir string, entries []driver.Entry) (*snapshot, error) {
	var own, others []string
	for _, e := range entries {
		if l.owns(e.Name) {
			own = append(own, dir+e.Name)
		} else {
			others = append(others, dir+e.Name)
		}
	}
	if len(own) == 0 || len(own) > maxOps*3/4 || len(entries) > max(maxOps, l.long.Length(dir)/keysPerOp) {
		keys, err := l.allKeys(ctx, dir)
		if err == nil {
			l.long.Listed(dir, len(keys))
		}
		return &snapshot{keys: keys}, err
	}
	// Ours are in each transaction, and count as there only if all showed them. They have
	// then outlasted those that are not, and no answer was empty for want of a right.
	snap, present := &snapshot{}, slices.Clone(own)
	for size := maxOps - len(own); ; others = others[size:] {
		keys, err := l.keysUnder(ctx, slices.Concat(own, others[:min(size, len(others))]))
		if err != nil {
			return nil, err
		}
		present = slices.DeleteFunc(present, func(key string) bool { return !slices.Contains(keys, key) })
		snap.keys = append(snap.keys, slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(own, key) })...)
		if len(others) <= size {
			break
		}
	}
	snap.keys = append(snap.keys, present...)
	slices.Sort(snap.keys)
	return snap, nil
}

// allKeys returns the keys with a prefix, sorted. With errFiltered, it returns the readable ones.
func (l *lease) allKeys(ctx context.Context, prefix string) (keys []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	keys, err = l.listKeys(ctx, prefix, "")
	slices.Sort(keys)
	return keys, err
}

// keysUnder returns the keys with any of some prefixes. It takes a transaction for
// each maxOps of them.
func (c *conn) keysUnder(ctx context.Context, prefixes []string) (keys []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.SessionTimeout)
	defer cancel()
	for batch := range slices.Chunk(prefixes, maxOps) {
		ok, resp, err := c.readTxn(ctx, each(api.KVGetTree, batch)) // A plain get fails on a missing key.
		if err != nil || !ok {
			return nil, cmp.Or(err, errors.New("a transaction of reads has failed"))
		}
		for _, pair := range resp.Results {
			keys = append(keys, pair.Key)
		}
	}
	return keys, nil
}

// followKey returns once an entry has left, or at the latest after d. If the session
// can afford no query for that, it only waits.
func (l *lease) followKey(caller context.Context, dir string, e driver.Entry, d time.Duration) error {
	ctx, cancel := context.WithTimeout(caller, d)
	defer cancel()
	key := l.entryTopic(dir, e)
	sub := l.subscribe(&snapshot{index: e.Token, keys: []string{key.key}}, key, topic{listNames, l.allLines()})
	if sub.poller.topic != key {
		sub.end()
		<-ctx.Done()
		return caller.Err()
	}
	defer sub.end()
	for ctx.Err() == nil {
		snap, err := sub.next(ctx)
		if err != nil {
			if ctx.Err() != nil {
				break
			}
			return err
		}
		if _, there := snap.find(key.key); !there {
			return nil
		}
	}
	return caller.Err()
}
