package memory

import (
	"context"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
)

func (l *lease) LockNode(_ context.Context, req driver.NodeLockRequest) (created uint64, _ driver.Node, err error) {
	var node kvtree.Record
	k := keys{l}
	err = l.serve(func() error {
		lock := k.read(req.LockPath)
		if lock.Exists() {
			return driver.ErrExists
		}
		if node = k.read(req.Path); !node.Exists() {
			return driver.ErrNoNode
		}
		l.store.revision++
		k.put(kvtree.Put{Old: lock, Ephemeral: true})
		created = l.store.revision
		return nil
	})
	return created, node.Node, err
}
