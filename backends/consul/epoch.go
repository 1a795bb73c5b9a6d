package consul

import (
	"cmp"
	"context"
	"crypto/rand"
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

// newEpoch turns away the requests that are on their way, and then makes some reads.
func (l *lease) newEpoch(ctx context.Context, reads ...op) (api.KVPairs, error) {
	// Consul ignores a write that changes nothing.
	renew := op{Verb: api.KVLock, Key: l.epochKey, Value: []byte(rand.Text()), Session: l.id}
	pairs, err := l.txn(ctx, append([]op{renew}, reads...)...)
	if err == nil {
		l.epoch.Begin(pairs[0].ModifyIndex)
	}
	return pairs, err
}

func modifiedOf(pair *api.KVPair) uint64 {
	if pair == nil {
		return 0
	}
	return pair.ModifyIndex
}
