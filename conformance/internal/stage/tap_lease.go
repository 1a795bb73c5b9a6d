package stage

import (
	"context"
	"slices"
	"time"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
)

// Tapped returns the newest lease with the tap around it. Each of its calls is one call of the driver.
func (t *Tap) Tapped() port.Facade { return port.FacadeOf(t.around(t.NewestLease())) }

// Has reports whether the newest lease has the abilities.
func (t *Tap) Has(wanted port.Abilities) bool { return t.Tapped().Facts().Has(wanted) }

func (t *Tap) around(l driver.Lease) port.Lease { return tappedLease{t, port.Of(l)} }

// A tappedLease sends each call of the port through the tap. It embeds nothing, so it cannot miss one.
type tappedLease struct {
	t     *Tap
	inner port.Lease
}

func (l tappedLease) Facts() port.Facts { return l.inner.Facts() }
func (l tappedLease) Mover() port.Mover { return tappedMover{l.t, l.inner.Mover()} }

func (l tappedLease) Timeout() time.Duration {
	timeout, _ := guard(context.Background(), l.t, "Timeout", func(context.Context) (time.Duration, error) { return l.inner.Timeout(), nil })
	return timeout
}

func (l tappedLease) Renew(ctx context.Context) (time.Time, error) {
	since, err := send(ctx, l.t, "Renew", l.inner.Renew)
	if err == nil {
		l.t.renewed(since, l.Timeout())
	}
	return since, err
}

func (l tappedLease) Close(ctx context.Context) error {
	return sendOnly(ctx, l.t, "Close", l.inner.Close)
}
func (l tappedLease) Sweep(ctx context.Context) error {
	return sendOnly(ctx, l.t, "Sweep", l.inner.Sweep)
}

func (l tappedLease) OutwaitForgotten(ctx context.Context) error {
	return sendOnly(ctx, l.t, "OutwaitForgotten", l.inner.OutwaitForgotten)
}

func (l tappedLease) AwaitOverdue(ctx context.Context, path string) (bool, error) {
	return sendAt(ctx, l.t, "AwaitOverdue", path, l.inner.AwaitOverdue)
}

// Join stands for a driver's Add too, so that a case strikes whichever the session chooses.
func (l tappedLease) Join(ctx context.Context, path string, req driver.JoinRequest, list bool) (driver.Entry, []driver.Entry, error) {
	return sendForTwo(ctx, l.t, "Join", func(ctx context.Context) (driver.Entry, []driver.Entry, error) {
		return l.inner.Join(ctx, path, req, list)
	})
}

func (l tappedLease) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	return send(ctx, l.t, "List", func(ctx context.Context) ([]driver.Entry, error) { return l.inner.List(ctx, path, detail) })
}

func (l tappedLease) Leave(ctx context.Context, path string, e driver.Entry) error {
	return sendOnly(ctx, l.t, "Leave", func(ctx context.Context) error { return l.inner.Leave(ctx, path, e) })
}

func (l tappedLease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	return send(ctx, l.t, "AwaitLeave", func(ctx context.Context) ([]driver.Entry, error) {
		defer l.t.e.addSleeper(&sleeper{lease: l, path: path, entries: slices.Clone(entries)})()
		return l.inner.AwaitLeave(ctx, path, entries)
	})
}

func (l tappedLease) WatchLine(ctx context.Context, path string) (driver.Signal, error) {
	return sendAt(ctx, l.t, "WatchLine", path, l.inner.WatchLine)
}

func (l tappedLease) SetEntryData(ctx context.Context, path string, e driver.Entry, data []byte) error {
	return sendOnly(ctx, l.t, "SetEntryData", func(ctx context.Context) error { return l.inner.SetEntryData(ctx, path, e, data) })
}

func (l tappedLease) WatchEntryData(ctx context.Context, path string, e driver.Entry) ([]byte, driver.Signal, error) {
	return sendForTwo(ctx, l.t, "WatchEntryData", func(ctx context.Context) ([]byte, driver.Signal, error) { return l.inner.WatchEntryData(ctx, path, e) })
}

func (l tappedLease) LockNative(ctx context.Context, path string, e driver.Entry, wait bool) (bool, error) {
	return send(ctx, l.t, "LockNative", func(ctx context.Context) (bool, error) { return l.inner.LockNative(ctx, path, e, wait) })
}

func (l tappedLease) AwaitNativeLoss(ctx context.Context, path string, e driver.Entry) error {
	return sendOnly(ctx, l.t, "AwaitNativeLoss", func(ctx context.Context) error { return l.inner.AwaitNativeLoss(ctx, path, e) })
}

// Survey keeps the lines for its reply, since a request that is delivered late must
// report nothing.
func (l tappedLease) Survey(ctx context.Context, path string, deep bool, report func(...driver.LineInfo)) error {
	lines, err := send(ctx, l.t, "Survey", func(sent context.Context) (lines []driver.LineInfo, err error) {
		err = l.inner.Survey(sent, path, deep, func(found ...driver.LineInfo) {
			if lines = append(lines, found...); ctx.Err() == nil {
				report()
			}
		})
		return lines, err
	})
	report(lines...)
	return err
}

func (l tappedLease) Evict(ctx context.Context, path string, e driver.Entry) error {
	return sendOnly(ctx, l.t, "Evict", func(ctx context.Context) error { return l.inner.Evict(ctx, path, e) })
}

// Write goes by the name of the driver's method that it comes to.
func (l tappedLease) Write(ctx context.Context, w port.Write) ([]driver.StepResult, error) {
	method := "Transact"
	if !w.Transaction {
		method = map[driver.Action]string{driver.CreateNode: "Create", driver.SetNode: "Set", driver.DeleteNode: "Delete"}[w.Steps[0].Action]
	}
	return send(ctx, l.t, method, func(ctx context.Context) ([]driver.StepResult, error) { return l.inner.Write(ctx, w) })
}

// LockNode counts as a Create, so that a case strikes whichever the session chooses.
func (l tappedLease) LockNode(ctx context.Context, req driver.NodeLockRequest) (uint64, driver.Node, error) {
	return sendForTwo(ctx, l.t, "Create", func(ctx context.Context) (uint64, driver.Node, error) { return l.inner.LockNode(ctx, req) })
}

func (l tappedLease) Get(ctx context.Context, path string) (driver.Node, error) {
	return sendAt(ctx, l.t, "Get", path, l.inner.Get)
}

func (l tappedLease) Children(ctx context.Context, path string) ([]string, error) {
	return sendAt(ctx, l.t, "Children", path, l.inner.Children)
}

func (l tappedLease) WatchNode(ctx context.Context, path string) (driver.Signal, error) {
	return sendAt(ctx, l.t, "WatchNode", path, l.inner.WatchNode)
}

func (l tappedLease) WatchChildren(ctx context.Context, path string) (driver.Signal, error) {
	return sendAt(ctx, l.t, "WatchChildren", path, l.inner.WatchChildren)
}

// Feed has one request and many replies, so it cannot simply be sent.
func (l tappedLease) Feed(ctx context.Context, subtree driver.Subtree, report func([]driver.Change)) error {
	if err := sendOnly(ctx, l.t, "Feed", func(context.Context) error { return nil }); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	deliver := report
	if route := l.t.network.pretend; route != nil {
		connection := route.faults().connection
		deliver = func(changes []driver.Change) {
			if err := route.travel(ctx, faultproxy.Replies, connection); err != nil {
				fail(err)
				return
			}
			report(changes)
		}
	}
	_, err := guard(ctx, l.t, "Feed", func(ctx context.Context) (struct{}, error) { return struct{}{}, l.inner.Feed(ctx, subtree, deliver) })
	l.t.note(ctx, "Feed", err)
	return err
}

func (l tappedLease) FeedChildren(ctx context.Context, path string) (driver.ChildFeed, error) {
	feed, err := sendAt(ctx, l.t, "FeedChildren", path, l.inner.FeedChildren)
	return tappedChildFeed{l.t, feed}, err
}

type tappedChildFeed struct {
	t     *Tap
	inner driver.ChildFeed
}

func (f tappedChildFeed) Changes(ctx context.Context) (map[string]bool, driver.Signal, error) {
	return sendForTwo(ctx, f.t, "Changes", f.inner.Changes)
}
