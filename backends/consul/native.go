package consul

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// lockDelayPoll is how often to try a key whose last holder's lock delay runs.
const lockDelayPoll = 100 * time.Millisecond

// A nativeLease also takes api.Lock's key. One session can lock a key twice, so
// the key's value names the entry that has it.
type nativeLease struct {
	*lease

	lockedMu sync.Mutex
	locked   map[string]uint64 // by entry name, the key's ModifyIndex; zero if in doubt
}

func (n *nativeLease) holds(pair *api.KVPair, e driver.Entry) bool {
	return pair != nil && pair.Session == n.id && string(pair.Value) == e.Name
}

func (n *nativeLease) remember(e driver.Entry, modified uint64) {
	n.lockedMu.Lock()
	defer n.lockedMu.Unlock()
	n.locked[e.Name] = modified
}

func (n *nativeLease) recall(e driver.Entry) (modified uint64, tried bool) {
	n.lockedMu.Lock()
	defer n.lockedMu.Unlock()
	modified, tried = n.locked[e.Name]
	return modified, tried
}

func (n *nativeLease) forget(e driver.Entry) {
	n.lockedMu.Lock()
	defer n.lockedMu.Unlock()
	delete(n.locked, e.Name)
}

func (n *nativeLease) LockNative(ctx context.Context, path string, e driver.Entry, block bool) (bool, error) {
	key := n.key(path)
	n.remember(e, 0)
	var pair *api.KVPair // The first try expects no key.
	for rounds := 0; ; rounds++ {
		expected := modifiedOf(pair)
		pairs, err := n.timedTxn(ctx, n.inLine(path, e), unchanged(key, expected),
			op{Verb: api.KVLock, Key: key, Value: []byte(e.Name), Flags: api.LockFlagValue, Session: n.id})
		switch {
		case err == nil:
			n.remember(e, pairs[len(pairs)-1].ModifyIndex)
			return true, nil
		case failedAt(err, 0, 1):
			return false, driver.ErrNoEntry
		case !failedAt(err, 1, 3):
			return false, err
		case !failedAt(err, 1, 2) && !block:
			return false, nil
		case !failedAt(err, 1, 2):
			_ = wait.Sleep(ctx, lockDelayPoll)
		}

		pair, err = n.awaitKey(ctx, path, func(pair *api.KVPair) bool {
			return !block || pair == nil || pair.Session == "" || pair.Flags != api.LockFlagValue || n.holds(pair, e)
		})
		switch {
		case err != nil:
			return false, err
		case n.holds(pair, e):
			n.remember(e, pair.ModifyIndex)
			return true, nil
		case pair != nil && pair.Flags != api.LockFlagValue:
			return false, fmt.Errorf("%w: with native_locks the key %q must be a lock, but it holds a value", driver.ErrRefused, key)
		case pair != nil && pair.Session != "":
			return false, nil
		case modifiedOf(pair) != expected:
			rounds = 0
		case !backOff(ctx, rounds):
			return false, ctx.Err()
		}
	}
}

// timedTxn bounds a request that is part of an unbounded wait.
func (n *nativeLease) timedTxn(ctx context.Context, ops ...op) (api.KVPairs, error) {
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	return n.txn(ctx, ops...)
}

// awaitKey returns the native key once done is true of it.
func (l *lease) awaitKey(ctx context.Context, path string, done func(*api.KVPair) bool) (*api.KVPair, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var changed driver.Signal
	for rounds, seen := 0, uint64(0); ; rounds++ {
		reading, stop := context.WithTimeout(ctx, l.timeout)
		pair, err := l.get(reading, l.key(path))
		stop()
		if err != nil || done(pair) {
			return pair, err
		}
		if modifiedOf(pair) != seen {
			rounds, seen = 0, modifiedOf(pair)
		}
		if !backOff(ctx, rounds) {
			return nil, ctx.Err()
		}
		if changed != nil {
			if err := wait.For(ctx, changed); err != nil {
				return nil, err
			}
		}
		var fire func()
		changed, fire = wait.NewSignal()
		if err := (keys{l}).Watch(ctx, path, false, fire); err != nil {
			return nil, err
		}
	}
}

func (n *nativeLease) AwaitNativeLoss(ctx context.Context, path string, e driver.Entry) error {
	_, err := n.awaitKey(ctx, path, func(pair *api.KVPair) bool { return !n.holds(pair, e) })
	return err
}

func (n *nativeLease) Leave(ctx context.Context, path string, e driver.Entry) error {
	modified, tried := n.recall(e)
	if !tried {
		return n.lease.Leave(ctx, path, e)
	}
	err := n.unlock(ctx, path, e, modified)
	n.seats.AfterLeave(e, err)
	if err == nil || errors.Is(err, driver.ErrNoEntry) {
		n.forget(e)
	}
	return err
}

// unlockSteps are leaveSteps for an entry whose native key has a ModifyIndex. The first two are checks.
func (n *nativeLease) unlockSteps(path string, e driver.Entry, modified uint64) []op {
	key := n.key(path)
	return []op{n.inLine(path, e), unchanged(key, modified), n.remove(path, e), {Verb: api.KVDelete, Key: key}}
}

func (n *nativeLease) unlock(ctx context.Context, path string, e driver.Entry, modified uint64) error {
	key := n.key(path)
	if modified != 0 {
		pairs, err := n.txn(ctx, n.unlockSteps(path, e, modified)...)
		if err == nil {
			n.left(ctx, path, e, pairs[0])
			return nil
		}
		if !failedAt(err, 0, 2) {
			n.hurryOwn(n.dir(path))
			return err
		}
	}
	// The entry goes first, so that no late request can take the key afterwards.
	left := n.lease.Leave(ctx, path, e)
	if left != nil && !errors.Is(left, driver.ErrNoEntry) {
		return left
	}
	for rounds := 0; ; rounds++ {
		pair, err := n.get(ctx, key)
		if err == nil && n.holds(pair, e) {
			_, err = n.txn(ctx, unchanged(key, pair.ModifyIndex), op{Verb: api.KVDelete, Key: key})
		}
		if err == nil {
			return left
		}
		if !failedAt(err, 0, 1) || !backOff(ctx, rounds) {
			return errors.New(err.Error()) // The entry has gone, so no sentinel is true.
		}
	}
}
