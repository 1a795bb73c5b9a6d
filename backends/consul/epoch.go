package consul

import (
	"cmp"
	"context"
	"fmt"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/epochs"
)

// txnInEpoch is txn for a request that newEpoch must be able to turn away. That takes a
// first step, so the caller's are numbered from one.
func (l *lease) txnInEpoch(ctx context.Context, ops ...op) (pairs api.KVPairs, err error) {
	err = l.epoch.Send(func(epoch uint64, round int) (err error) {
		pairs, err = l.txn(ctx, append([]op{unchanged(l.epochKey, epoch)}, ops...)...)
		switch {
		case !failedAt(err, 0, 1):
			return err
		case !backOff(ctx, round):
			return fmt.Errorf("%w: requests keep being turned away: %s", driver.ErrUnavailable, err.Error())
		}
		current, err := l.get(ctx, l.epochKey)
		return cmp.Or[error](err, epochs.Again(modifiedOf(current)))
	})
	return pairs, err
}

// newEpoch turns away the requests that the lease has given up on, and then makes some reads.
func (l *lease) newEpoch(ctx context.Context, reads ...op) (api.KVPairs, error) {
	// Consul ignores a write that changes nothing, so the epoch stays if an earlier call has written this label.
	renew := op{Verb: api.KVLock, Key: l.epochKey, Value: l.epoch.Label(), Session: l.id}
	// The result of an ignored write can have an index that the key never got.
	readBack := op{Verb: api.KVGet, Key: l.epochKey}
	pairs, err := l.txn(ctx, append([]op{renew, readBack}, reads...)...)
	if err == nil && len(pairs) > 1 {
		l.epoch.Begin(pairs[1].ModifyIndex)
	}
	return pairs, err
}

func modifiedOf(pair *api.KVPair) uint64 {
	if pair == nil {
		return 0
	}
	return pair.ModifyIndex
}
