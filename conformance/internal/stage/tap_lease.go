package stage

import (
	"context"
	"slices"
	"time"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/driver"
)

// TapLease wraps a lease, in one layer for each optional interface that it has.
func TapLease(t *Tap, lease driver.Lease) driver.Lease {
	var tapped driver.Lease = tappedLease{t, lease}
	if nodes, ok := driver.As[driver.Nodes](lease); ok {
		tapped = tappedNodes{layer{tapped, t}, nodes}
	}
	if data, ok := driver.As[driver.EntryData](lease); ok {
		tapped = tappedData{layer{tapped, t}, data}
	}
	if native, ok := driver.As[driver.NativeLocker](lease); ok {
		tapped = tappedNative{layer{tapped, t}, native}
	}
	if adder, ok := driver.As[driver.Adder](lease); ok {
		tapped = tappedAdder{layer{tapped, t}, adder}
	}
	if sweeper, ok := driver.As[driver.Sweeper](lease); ok {
		tapped = tappedSweeper{layer{tapped, t}, sweeper}
	}
	if transactor, ok := driver.As[driver.Transactor](lease); ok {
		tapped = tappedTransactor{layer{tapped, t}, transactor}
	}
	if checker, ok := driver.As[driver.CreationChecker](lease); ok {
		tapped = tappedCreationChecker{layer{tapped, t}, checker}
	}
	if feeder, ok := driver.As[driver.Feeder](lease); ok {
		tapped = tappedFeeder{layer{tapped, t}, feeder}
	}
	if feeder, ok := driver.As[driver.ChildFeeder](lease); ok {
		tapped = tappedChildFeeder{layer{tapped, t}, feeder}
	}
	if locker, ok := driver.As[driver.NodeLocker](lease); ok {
		tapped = tappedNodeLocker{layer{tapped, t}, locker}
	}
	if surveyor, ok := driver.As[driver.Surveyor](lease); ok {
		tapped = tappedSurveyor{layer{tapped, t}, surveyor}
	}
	if evictor, ok := driver.As[driver.Evictor](lease); ok {
		tapped = tappedEvictor{layer{tapped, t}, evictor}
	}
	if mover, ok := driver.As[driver.Mover](lease); ok {
		tapped = tappedMover{layer{tapped, t}, mover}
	}
	if finder, ok := driver.As[driver.SignpostFinder](lease); ok {
		tapped = tappedFinder{layer{tapped, t}, finder}
	}
	if copier, ok := driver.As[driver.Copier](lease); ok {
		tapped = tappedCopier{layer{tapped, t}, copier}
	}
	return tapped
}

type layer struct {
	driver.Lease
	t *Tap
}

func (l layer) Unwrap() driver.Lease { return l.Lease }

type tappedAdder struct {
	layer
	adder driver.Adder
}

// Add counts as a Join, so that a case strikes whichever the session chooses.
func (a tappedAdder) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	return send(ctx, a.t, "Join", func(ctx context.Context) (driver.Entry, error) { return a.adder.Add(ctx, path, req) })
}

type tappedSweeper struct {
	layer
	sweeper driver.Sweeper
}

func (s tappedSweeper) Sweep(ctx context.Context) error {
	return sendOnly(ctx, s.t, "Sweep", s.sweeper.Sweep)
}

type tappedTransactor struct {
	layer
	transactor driver.Transactor
}

func (x tappedTransactor) Transact(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
	return send(ctx, x.t, "Transact", func(ctx context.Context) ([]driver.StepResult, error) {
		return x.transactor.Transact(ctx, steps, guards)
	})
}

type tappedCreationChecker struct {
	layer
	driver.CreationChecker
}

type tappedFeeder struct {
	layer
	feeder driver.Feeder
}

// Feed has one request and many replies, so it cannot simply be sent.
func (f tappedFeeder) Feed(ctx context.Context, subtree driver.Subtree, report func([]driver.Change)) error {
	if err := sendOnly(ctx, f.t, "Feed", func(context.Context) error { return nil }); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	deliver := report
	if route := f.t.network.pretend; route != nil {
		connection := route.faults().connection
		deliver = func(changes []driver.Change) {
			if err := route.travel(ctx, faultproxy.Replies, connection); err != nil {
				fail(err)
				return
			}
			report(changes)
		}
	}
	_, err := guard(ctx, f.t, "Feed", func(ctx context.Context) (struct{}, error) { return struct{}{}, f.feeder.Feed(ctx, subtree, deliver) })
	f.t.note(ctx, "Feed", err)
	return err
}

type tappedSurveyor struct {
	layer
	surveyor driver.Surveyor
}

// Survey keeps the lines for its reply, since a request that is delivered late must
// report nothing.
func (s tappedSurveyor) Survey(ctx context.Context, path string, deep bool, report func(...driver.LineInfo)) error {
	lines, err := send(ctx, s.t, "Survey", func(sent context.Context) (lines []driver.LineInfo, err error) {
		err = s.surveyor.Survey(sent, path, deep, func(found ...driver.LineInfo) {
			if lines = append(lines, found...); ctx.Err() == nil {
				report()
			}
		})
		return lines, err
	})
	report(lines...)
	return err
}

type tappedEvictor struct {
	layer
	evictor driver.Evictor
}

func (v tappedEvictor) Evict(ctx context.Context, path string, e driver.Entry) error {
	return sendOnly(ctx, v.t, "Evict", func(ctx context.Context) error { return v.evictor.Evict(ctx, path, e) })
}

type tappedLease struct {
	t     *Tap
	lease driver.Lease
}

func (l tappedLease) Timeout() time.Duration {
	timeout, _ := guard(context.Background(), l.t, "Timeout", func(context.Context) (time.Duration, error) { return l.lease.Timeout(), nil })
	return timeout
}

func (l tappedLease) Renew(ctx context.Context) (time.Time, error) {
	since, err := send(ctx, l.t, "Renew", func(ctx context.Context) (time.Time, error) { return l.lease.Renew(ctx) })
	if err == nil {
		l.t.renewed(since, l.Timeout())
	}
	return since, err
}

func (l tappedLease) Close(ctx context.Context) error {
	return sendOnly(ctx, l.t, "Close", func(ctx context.Context) error { return l.lease.Close(ctx) })
}

func (l tappedLease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	return send(ctx, l.t, "Join", func(ctx context.Context) ([]driver.Entry, error) { return l.lease.Join(ctx, path, req) })
}

func (l tappedLease) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	return send(ctx, l.t, "List", func(ctx context.Context) ([]driver.Entry, error) { return l.lease.List(ctx, path, detail) })
}

func (l tappedLease) Leave(ctx context.Context, path string, e driver.Entry) error {
	return sendOnly(ctx, l.t, "Leave", func(ctx context.Context) error { return l.lease.Leave(ctx, path, e) })
}

func (l tappedLease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	return send(ctx, l.t, "AwaitLeave", func(ctx context.Context) ([]driver.Entry, error) {
		defer l.t.e.addSleeper(&sleeper{lease: l, path: path, entries: slices.Clone(entries)})()
		return l.lease.AwaitLeave(ctx, path, entries)
	})
}

func (l tappedLease) WatchLine(ctx context.Context, path string) (driver.Signal, error) {
	return send(ctx, l.t, "WatchLine", func(ctx context.Context) (driver.Signal, error) { return l.lease.WatchLine(ctx, path) })
}

type tappedNodes struct {
	layer
	nodes driver.Nodes
}

func (n tappedNodes) Get(ctx context.Context, path string) (driver.Node, error) {
	return send(ctx, n.t, "Get", func(ctx context.Context) (driver.Node, error) { return n.nodes.Get(ctx, path) })
}

func (n tappedNodes) Children(ctx context.Context, path string) ([]string, error) {
	return send(ctx, n.t, "Children", func(ctx context.Context) ([]string, error) { return n.nodes.Children(ctx, path) })
}

func (n tappedNodes) Create(ctx context.Context, path string, req driver.CreateRequest) (string, error) {
	return send(ctx, n.t, "Create", func(ctx context.Context) (string, error) { return n.nodes.Create(ctx, path, req) })
}

func (n tappedNodes) Set(ctx context.Context, path string, data []byte, cond driver.Condition) (int64, error) {
	return send(ctx, n.t, "Set", func(ctx context.Context) (int64, error) { return n.nodes.Set(ctx, path, data, cond) })
}

func (n tappedNodes) Delete(ctx context.Context, path string, cond driver.Condition) error {
	return sendOnly(ctx, n.t, "Delete", func(ctx context.Context) error { return n.nodes.Delete(ctx, path, cond) })
}

func (n tappedNodes) WatchNode(ctx context.Context, path string) (driver.Signal, error) {
	return send(ctx, n.t, "WatchNode", func(ctx context.Context) (driver.Signal, error) { return n.nodes.WatchNode(ctx, path) })
}

func (n tappedNodes) WatchChildren(ctx context.Context, path string) (driver.Signal, error) {
	return send(ctx, n.t, "WatchChildren", func(ctx context.Context) (driver.Signal, error) { return n.nodes.WatchChildren(ctx, path) })
}

type tappedData struct {
	layer
	data driver.EntryData
}

func (d tappedData) SetEntryData(ctx context.Context, path string, e driver.Entry, data []byte) error {
	return sendOnly(ctx, d.t, "SetEntryData", func(ctx context.Context) error { return d.data.SetEntryData(ctx, path, e, data) })
}

func (d tappedData) WatchEntryData(ctx context.Context, path string, e driver.Entry) ([]byte, driver.Signal, error) {
	type watched struct {
		data   []byte
		signal driver.Signal
	}
	w, err := send(ctx, d.t, "WatchEntryData", func(ctx context.Context) (w watched, err error) {
		w.data, w.signal, err = d.data.WatchEntryData(ctx, path, e)
		return w, err
	})
	return w.data, w.signal, err
}

type tappedNative struct {
	layer
	native driver.NativeLocker
}

func (n tappedNative) LockNative(ctx context.Context, path string, e driver.Entry, wait bool) (bool, error) {
	return send(ctx, n.t, "LockNative", func(ctx context.Context) (bool, error) { return n.native.LockNative(ctx, path, e, wait) })
}

func (n tappedNative) AwaitNativeLoss(ctx context.Context, path string, e driver.Entry) error {
	return sendOnly(ctx, n.t, "AwaitNativeLoss", func(ctx context.Context) error { return n.native.AwaitNativeLoss(ctx, path, e) })
}
