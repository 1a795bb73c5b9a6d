package consul

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/kit/workers"
	"github.com/coord/coord/internal/names"
)

// Consul's own clients do not stand in our lines. api.Lock locks the key that spells the
// path, and `consul lock` and api.Semaphore use the key .lock below it. A contender that
// would not wait for such a foreign holder is refused.

var errForeign = fmt.Errorf("%w: another client has the lock", driver.ErrRefused)

const dotLock = "/" + api.DefaultSemaphoreKey

func isReserved(path string) bool { return names.Level("/"+names.Reserved, path) >= 0 }

// foreignKeys returns the keys where a foreign holder of an entry's lock would be.
func (c *conn) foreignKeys(path string, kind driver.Kind) []string {
	if kind == driver.Permit { // A semaphore's line lies below its path.
		path, _ = names.Split(path)
	}
	if path == "/" || isReserved(path) {
		return nil
	}
	key := c.key(path)
	if c.opts.NativeLocks && kind != driver.Read && kind != driver.Permit {
		return []string{key + dotLock} // LockNative waits for the other.
	}
	return []string{key, key + dotLock}
}

// refuseForeign reads some keys, and returns errForeign if one has a foreign holder. It
// passes over a key that the token may not read.
func (l *lease) refuseForeign(ctx context.Context, keys []string) error {
	began := time.Now()
	err := workers.Each(keys, len(keys), func(_ int, key string) error {
		pair, err := l.get(ctx, key)
		if err == nil {
			l.guesses.learn(key, pair)
			err = l.refuseHolder(ctx, pair)
		}
		if errors.Is(err, driver.ErrDenied) {
			return nil
		}
		return err
	})
	if err == nil {
		l.looks.took(keys, began)
	}
	return err
}

func (l *lease) refuseHolder(ctx context.Context, pair *api.KVPair) error {
	switch {
	case isForeignLock(pair) && strings.HasSuffix(pair.Key, dotLock):
		return fmt.Errorf("%w: `consul lock` or api.Lock holds the key %q; to wait for it, take a mutex on the path %q, with native_locks=true in the URL",
			errForeign, pair.Key, l.pathOf(pair.Key))
	case isForeignLock(pair):
		return fmt.Errorf("%w: api.Lock holds the key %q; to wait for it, take a mutex, an election or a write lock with native_locks=true in the URL",
			errForeign, pair.Key)
	case pair == nil || pair.Flags != api.SemaphoreFlagValue:
		return nil
	}
	// A semaphore lists its dead holders too. A live one has locked a key of its own.
	for batch := range slices.Chunk(semaphoreHolders(pair), maxOps) {
		live, err := l.readLocked(ctx, batch)
		if err != nil {
			return err
		}
		if len(live) > 0 {
			return fmt.Errorf("%w: api.Semaphore or `consul lock -n` has holders in the key %q, and cannot share them; use another path",
				errForeign, pair.Key)
		}
	}
	return nil
}

// isForeignLock is false for the native lock of one of our entries, which is in line.
func isForeignLock(pair *api.KVPair) bool {
	if !isNativeLock(pair) {
		return false
	}
	session, _, _ := parseSeat(string(pair.Value))
	return session != pair.Session
}

// semaphoreHolders returns the keys of the holders that api.Semaphore's record lists.
func semaphoreHolders(record *api.KVPair) (keys []string) {
	var state struct{ Holders map[string]bool }
	if json.Unmarshal(record.Value, &state) != nil {
		return nil
	}
	dir, _ := kvtree.SplitKey(record.Key)
	for session := range maps.Keys(state.Holders) {
		if sessionID.MatchString(session) {
			keys = append(keys, dir+session)
		}
	}
	return keys
}

// txnUnlessForeign is txnInEpoch, or else refuseForeign's error. Unless a guess is wrong,
// that takes one request.
func (l *lease) txnUnlessForeign(ctx context.Context, keys []string, ops ...op) (api.KVPairs, error) {
	first := 1 + len(ops)
	for range 2 {
		began, checks := time.Now(), l.guesses.checks(keys)
		pairs, err := l.txnInEpoch(ctx, slices.Concat(ops, checks)...)
		if err == nil {
			l.looks.took(keys, began)
		}
		if len(keys) > 0 && errors.Is(err, driver.ErrDenied) { // A check can need more rights than a read.
			break
		}
		if !failedAt(err, first, first+len(checks)) {
			return pairs, err
		}
		if !l.guesses.correct(checks, first, err) {
			break
		}
	}
	if err := l.refuseForeign(ctx, keys); err != nil {
		return nil, err
	}
	return l.txnInEpoch(ctx, ops...)
}
