package contract

import (
	"context"
	"sync/atomic"

	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
)

var nodeLockCases = []stage.Case{
	{Name: "LockNode", Rule: "LockNode makes an ephemeral lock for a node that exists, and returns that node", Needs: stage.HasNodeLocker, Run: lockNodeLocks},
	{Name: "LockNode/Race", Rule: "guarantee 1, exclusion: only one call of LockNode makes the lock", Needs: stage.HasNodeLocker, Run: lockNodeRaces},
	{Name: "LockNode/Late", Rule: "once a retry of LockNode has been answered, the earlier request never takes effect", Needs: stage.HasNodeLocker, Run: lockNodeLate},
}

const lockedPath, lockPath = "/item", "/locks/item"

func (l bare) lockNode(ctx context.Context, try int) (uint64, driver.Node, error) {
	return l.LockNode(ctx, driver.NodeLockRequest{Path: lockedPath, LockPath: lockPath, Try: try})
}

func (l bare) tryLockNode(ctx context.Context, try int) error {
	_, _, err := l.lockNode(ctx, try)
	return err
}

func lockNodeLocks(e *stage.Env) {
	a, b := openBare(e, "a"), openBare(e, "b")
	witnessCreates(e, "/locks")
	e.WantErr(a.tryLockNode(e.Bounded(), 0), driver.ErrNoNode, "LockNode of an absent node")
	requireUnwritten(e, lockPath, absent)

	witnessCreates(e, lockedPath)
	e.Must(stage.ErrOf(e.Witness().Nodes().Set(e.Bounded(), lockedPath, []byte("data"))), "setting the node")
	created, node, err := a.lockNode(e.Bounded(), 0)
	e.Must(err, "LockNode")
	e.Require(string(node.Data) == "data" && node.Version == 1, "LockNode has returned the node %+v", node)
	lock, err := a.Get(e.Bounded(), lockPath)
	e.Require(err == nil && lock.Owned && lock.Created == created, "LockNode has returned %d, and its lock is %+v, with the error %v", created, lock, err)
	e.WantErr(a.tryLockNode(e.Bounded(), 0), driver.ErrExists, "LockNode by the lock's owner")
	e.WantErr(b.tryLockNode(e.Bounded(), 0), driver.ErrExists, "LockNode by a rival")
	e.WantErr(createOwn(e.Bounded(), b, lockPath), driver.ErrExists, "creating the lock")

	a.closeLease(e.Bounded())
	e.Eventually("the lock to go with its lease", func() bool { return stateOf(e, lockPath) == absent })
	later, _, err := b.lockNode(e.Bounded(), 0)
	e.Require(err == nil && later > created, "the next lock was created at %d, after %d, with the error %v", later, created, err)
}

func lockNodeRaces(e *stage.Env) {
	rivals := []bare{openBare(e, "a"), openBare(e, "b"), openBare(e, "c")}
	witnessCreates(e, "/locks")
	witnessCreates(e, lockedPath)
	for range 5 {
		var winners atomic.Int32
		e.Together(len(rivals), func(i int) {
			err := rivals[i].tryLockNode(e.Bounded(), 0)
			if e.Must(except(err, driver.ErrExists), "LockNode"); err == nil {
				winners.Add(1)
			}
		})
		e.Require(winners.Load() == 1, "%d calls have made the lock", winners.Load())
		e.Must(e.Witness().Nodes().Delete(e.Bounded(), lockPath), "deleting the lock")
	}
}

// The retry finds a rival's lock, so it writes nothing of its own that could be in the way.
func lockNodeLate(e *stage.Env) {
	l, rival := openBare(e, "late"), openBare(e, "rival")
	witnessCreates(e, "/locks")
	witnessCreates(e, lockedPath)
	e.Must(rival.tryLockNode(e.Bounded(), 0), "LockNode")
	deliver := l.strandAfter(0, func(ctx context.Context) { _ = l.tryLockNode(ctx, 0) })
	e.Require(deliver != nil, "LockNode has returned with no request")
	overtaken := e.Spawn(func() {
		l.retry("the repeated LockNode", func(ctx context.Context) error { return except(l.tryLockNode(ctx, 1), driver.ErrExists) })
	})
	select {
	case <-overtaken:
	case <-e.Within(e.Timeout).Done(): // A driver may answer only once the first has been settled.
		deliver()
		stage.Receive(e, overtaken, "the repeated LockNode")
	}
	e.Must(deleteOwn(e.Bounded(), rival, lockPath), "deleting the lock")
	deliver()
	e.Settle()
	requireUnwritten(e, lockPath, absent)
}
