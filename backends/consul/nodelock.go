package consul

import (
	"context"
	"errors"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
)

// LockNode leaves the parent's counter alone, on which all consumers would contend. The
// epoch key turns a late request away in its place.
func (l *lease) LockNode(ctx context.Context, req driver.NodeLockRequest) (uint64, driver.Node, error) {
	if req.Try > 0 {
		if _, err := l.newEpoch(ctx); err != nil {
			return 0, driver.Node{}, driver.NotApplied(err)
		}
	}
	if err := l.awaitGrants(ctx); err != nil {
		return 0, driver.Node{}, err
	}
	key, lock := l.key(req.Path), l.key(req.LockPath)
	pairs, err := l.txnInEpoch(ctx,
		unchanged(lock, 0),
		op{Verb: api.KVGet, Key: key},
		op{Verb: api.KVLock, Key: lock, Flags: flagsOf(nil, 0), Session: l.id},
	)
	switch {
	case failedAt(err, 1, 2):
		return 0, driver.Node{}, driver.ErrExists
	case failedAt(err, 2, 3):
		return 0, driver.Node{}, driver.ErrNoNode
	case err != nil:
		return 0, driver.Node{}, err
	}
	read := slices.IndexFunc(pairs, func(p *api.KVPair) bool { return p.Key == key })
	if read < 0 {
		return 0, driver.Node{}, errors.New("the answer to a transaction lacks the node that it read")
	}
	return pairs[len(pairs)-1].CreateIndex, keys{l}.recordOf(req.Path, pairs[read]).Node, nil
}
