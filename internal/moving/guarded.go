package moving

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/signpost"
)

// This file puts each call of the port behind the check of guard.go that it needs: change for
// what a switch must not miss, read for an answer that a switch makes stale, and mayWatch for
// news that would be told elsewhere. A lease embeds nothing, so it cannot lack a call.

// Facts hides the abilities of a mover. A session that is opened on a pair then adds no second guard.
func (l *lease) Facts() port.Facts {
	facts := l.v.Facts()
	facts.Abilities &^= port.HasMover | port.HasSignpostFinder | port.HasCopier
	return facts
}

func (l *lease) Mover() port.Mover { return port.NoMover }

// These calls need no check. They concern the lease itself or entries that are there already,
// and a switch waits for both.

func (l *lease) Timeout() time.Duration                       { return l.v.Timeout() }
func (l *lease) Renew(ctx context.Context) (time.Time, error) { return l.v.Renew(ctx) }
func (l *lease) Sweep(ctx context.Context) error              { return l.v.Sweep(ctx) }
func (l *lease) OutwaitForgotten(ctx context.Context) error   { return l.v.OutwaitForgotten(ctx) }

func (l *lease) BatchLimit(call driver.LineCall) int { return l.v.BatchLimit(call) }

func (l *lease) AwaitOverdue(ctx context.Context, path string) (bool, error) {
	return l.v.AwaitOverdue(ctx, path)
}

func (l *lease) Leave(ctx context.Context, path string, e driver.Entry) error {
	return l.v.Leave(ctx, path, e)
}

func (l *lease) Evict(ctx context.Context, path string, e driver.Entry) error {
	return l.v.Evict(ctx, path, e)
}

func (l *lease) LockNative(ctx context.Context, path string, e driver.Entry, wait bool) (bool, error) {
	return l.v.LockNative(ctx, path, e, wait)
}

func (l *lease) AwaitNativeLoss(ctx context.Context, path string, e driver.Entry) error {
	return l.v.AwaitNativeLoss(ctx, path, e)
}

func (l *lease) SetEntryData(ctx context.Context, path string, e driver.Entry, data []byte) error {
	return l.v.SetEntryData(ctx, path, e, data)
}

func (l *lease) WatchEntryData(ctx context.Context, path string, e driver.Entry) ([]byte, driver.Signal, error) {
	l.use(port.HasEntryData)
	return l.v.WatchEntryData(ctx, path, e)
}

// Each call from here on has a check.

func (l *lease) Join(ctx context.Context, path string, req driver.JoinRequest, list bool) (made driver.Entry, line []driver.Entry, err error) {
	err = l.change(ctx, func(*driver.Guard) (err error) {
		made, line, err = l.v.Join(ctx, path, req, list)
		return err
	}, path)
	return made, line, err
}

// Batch checks only its joins. If a check fails, the leaves are sent alone, and so get through.
func (l *lease) Batch(ctx context.Context, calls []driver.LineCall) (results []driver.LineResult, err error) {
	joined := make([]string, 0, len(calls))
	for _, call := range calls {
		if call.Join != nil {
			joined = append(joined, call.Path)
		}
	}
	if len(joined) == 0 {
		return l.v.Batch(ctx, calls)
	}
	err = l.change(ctx, func(*driver.Guard) (err error) {
		results, err = l.v.Batch(ctx, calls)
		return err
	}, joined...)
	if err != nil {
		return nil, err
	}
	return results, nil
}

func (l *lease) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	if err := l.mayRead(only(path)); err != nil {
		return nil, err
	}
	return l.v.List(ctx, path, detail)
}

// AwaitLeave counts as a watch, so that a hold ends if its lease learns of a move only after the commit.
func (l *lease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	watched := only(path)
	l.watches.Store(&watched, nil)
	defer l.watches.Delete(&watched)
	if err := l.mayRead(watched); err != nil {
		l.v.notify(core.ErrHandOver)
		return nil, err
	}
	return l.v.AwaitLeave(ctx, path, entries)
}

func (l *lease) WatchLine(ctx context.Context, path string) (driver.Signal, error) {
	if err := l.mayWatch(ctx, only(path)); err != nil {
		return nil, err
	}
	return l.v.WatchLine(ctx, path)
}

func (l *lease) Survey(ctx context.Context, path string, deep bool, report func(...driver.LineInfo)) error {
	if err := l.mayRead(only(path)); err != nil {
		return err
	}
	return l.v.Survey(ctx, path, deep, func(lines ...driver.LineInfo) {
		report(slices.DeleteFunc(lines, signpost.IsOwnLine)...)
	})
}

// Write has the lease's pass guard a write that nothing else ties to the lease. On some servers a
// write does not depend on its lease, so a process that was frozen across the switch could wake and
// write to FROM. A fence and a new ephemeral node go with the lease, as the pass does.
func (l *lease) Write(ctx context.Context, w port.Write) (results []driver.StepResult, err error) {
	l.use(w.Needs())
	first := w.Steps[0]
	if w.Owned && first.Action == driver.DeleteNode { // Like an entry, the lease's own node can always leave. It is never copied.
		return l.v.Write(ctx, w)
	}
	tied := !w.Fence.Empty() || !w.Transaction && first.Ephemeral
	paths := each(w.Steps, func(s driver.Step) string { return s.Path })
	err = l.change(ctx, func(pass *driver.Guard) (err error) {
		byPass := pass != nil && !tied
		if byPass {
			w.Fence.Entries = []driver.Guard{*pass}
		}
		if results, err = l.v.Write(ctx, w); byPass && errors.Is(err, driver.ErrNoEntry) {
			return errPassLost
		}
		return err
	}, paths...)
	return results, err
}

func (l *lease) LockNode(ctx context.Context, req driver.NodeLockRequest) (created uint64, node driver.Node, err error) {
	l.use(port.HasNodes)
	err = l.change(ctx, func(*driver.Guard) (err error) {
		created, node, err = l.v.LockNode(ctx, req)
		return err
	}, req.Path, req.LockPath)
	return created, node, err
}

func (l *lease) Get(ctx context.Context, path string) (driver.Node, error) {
	return read(ctx, l, only(path), l.v.Get)
}

func (l *lease) Children(ctx context.Context, path string) ([]string, error) {
	return read(ctx, l, withChildren(path), l.v.Children)
}

func (l *lease) WatchNode(ctx context.Context, path string) (driver.Signal, error) {
	return watchNodes(ctx, l, only(path), l.v.WatchNode)
}

func (l *lease) WatchChildren(ctx context.Context, path string) (driver.Signal, error) {
	return watchNodes(ctx, l, withChildren(path), l.v.WatchChildren)
}

func (l *lease) FeedChildren(ctx context.Context, path string) (driver.ChildFeed, error) {
	return watchNodes(ctx, l, withChildren(path), l.v.FeedChildren)
}

// Feed hands the lease over before it reports the ephemeral nodes of those who have stopped
// for a switch sooner. Otherwise a switch would look like the end of healthy instances.
func (l *lease) Feed(ctx context.Context, subtree driver.Subtree, report func([]driver.Change)) error {
	l.use(port.HasNodes)
	if err := l.mayWatch(ctx, subtree); err != nil {
		return err
	}
	return l.v.Feed(ctx, subtree, func(changes []driver.Change) {
		if l.followsSignpost() && slices.ContainsFunc(changes, func(c driver.Change) bool { return c.Node == nil }) {
			asking, cancel := context.WithTimeout(ctx, l.Timeout()/3)
			defer cancel()
			if post, err := signpost.Read(asking, l.v.mover); err == nil {
				l.obey(post)
			}
		}
		report(changes)
	})
}
