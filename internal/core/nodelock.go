package core

import (
	"context"

	"github.com/coord/coord/driver"
)

// LockNode is HoldNode for an empty node at lockPath, which stands for the node at path.
// It also returns that node, as it was under the hold, or else ErrNoNode.
func (s *Session) LockNode(ctx context.Context, path, lockPath string) (h *NodeHold, node driver.Node, err error) {
	r := s.retrier(lockPath)
	err = r.run(ctx, func(l *lease) error {
		h, node, err = l.lockNode(ctx, driver.NodeLockRequest{Path: path, LockPath: lockPath})
		return err
	})
	if err == nil {
		h.reportStart(r.start)
	}
	return h, node, err
}

func (l *lease) lockNode(ctx context.Context, req driver.NodeLockRequest) (*NodeHold, driver.Node, error) {
	var read *driver.Node
	h, err := l.holdNode(ctx, req.LockPath, func(ctx context.Context, try int) (uint64, error) {
		req.Try = try
		created, node, err := l.port.LockNode(ctx, req)
		if err == nil && created != 0 {
			read = &node
		}
		return created, err
	})
	if err != nil {
		return nil, driver.Node{}, err
	}
	if read != nil {
		return h, *read, nil
	}
	var node driver.Node
	err = l.call(ctx, h.ctx, func(ctx context.Context) (err error) {
		node, err = l.port.Get(ctx, req.Path)
		return err
	})
	if err != nil {
		_ = h.end(ErrReleased)
		// Until the lock has gone, the next try would take it for a rival's.
		l.awaitCleanUp(ctx, h.removed)
		return nil, driver.Node{}, transient(err)
	}
	return h, node, nil
}
