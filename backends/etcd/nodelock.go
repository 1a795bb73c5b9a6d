package etcd

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/coord/coord/driver"
)

// LockNode leaves the parent's counter alone, on which all consumers would contend. The
// epoch key turns a late request away in its place.
func (l *lease) LockNode(ctx context.Context, req driver.NodeLockRequest) (created uint64, node driver.Node, err error) {
	if err := l.prepareTry(ctx, req.Try); err != nil {
		return 0, driver.Node{}, err
	}
	key, lock := l.key(req.Path), l.key(req.LockPath)
	err = l.epoch.Send(func(epoch uint64, round int) error {
		txn := l.txnInEpoch(epoch)
		txn.Compare = append(txn.Compare, createdAt(lock, 0), exists(key))
		txn.Success = []*pb.RequestOp{put(lock, nil, l.id), span{key: key}.get()}
		txn.Failure = append(txn.Failure, span{key: lock}.get())
		resp, err := l.txn(ctx, txn)
		switch {
		case errors.Is(err, errFull):
			return l.settleFull(ctx, err, createdAt(lock, 0))
		case err != nil:
			return err
		case resp.Succeeded:
			created, node = uint64(resp.Header.GetRevision()), keys{l}.recordOf(req.Path, only(resp.Responses[1])).Node //nolint:gosec // A revision is positive.
			return nil
		case only(resp.Responses[1]) != nil:
			return driver.ErrExists
		}
		return againOr(ctx, resp, epoch, round, driver.ErrNoNode)
	})
	return created, node, err
}
