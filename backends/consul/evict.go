package consul

import (
	"context"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
)

// Evict looks for the native lock whatever this session's options, since the entry's may differ.
func (l *lease) Evict(ctx context.Context, path string, e driver.Entry) error {
	native, key := l.key(path), l.dir(path)+e.Name
	if e.Name == nativeName(e.Token) {
		return l.txnOnEntry(ctx, unchanged(native, e.Token), op{Verb: api.KVDelete, Key: native})
	}
	for rounds := 0; backOff(ctx, rounds); rounds++ {
		pair, err := l.get(ctx, native)
		if err != nil {
			return err
		}
		// An entry's whole name is never used again, though its seat is.
		ops := []op{{Verb: api.KVGet, Key: key}, {Verb: api.KVDelete, Key: key}}
		if pair == nil || pair.Flags == api.LockFlagValue { // The entry may be about to take it.
			ops = append(ops, unchanged(native, modifiedOf(pair)))
		}
		if isNativeLock(pair) && string(pair.Value) == e.Name {
			ops = append(ops, op{Verb: api.KVDelete, Key: native})
		}
		if err = l.txnOnEntry(ctx, ops...); err == nil {
			l.dropOriginal(ctx, e)
		}
		if !failedAt(err, 2, 3) {
			return err
		}
	}
	return driver.NotApplied(ctx.Err())
}

// txnOnEntry runs a transaction whose first step finds the entry.
func (l *lease) txnOnEntry(ctx context.Context, ops ...op) error {
	_, err := l.txn(ctx, ops...)
	if failedAt(err, 0, 1) {
		return driver.ErrNoEntry
	}
	return err
}
