package moving

import (
	"context"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
)

// A renumbered lease shows programs the tokens and versions of a numbering. The driver goes on
// seeing its own. It embeds nothing, so it cannot lack a call. versions.go has its calls on nodes.
type renumbered struct {
	inner     port.Lease
	numbering port.Numbering

	mu     sync.Mutex
	noCopy map[string]bool // a path that has had another node never has a copy again
}

func renumber(l port.Lease, n port.Numbering) port.Lease {
	return &renumbered{inner: l, numbering: n, noCopy: map[string]bool{}}
}

func (r *renumbered) public(e driver.Entry) driver.Entry {
	e.Token = r.numbering.Raise(e.Token)
	return e
}

func (r *renumbered) own(e driver.Entry) driver.Entry {
	e.Token = r.numbering.Lower(e.Token)
	return e
}

// isEarlier reports whether an entry was seen on the other side of the move.
func (r *renumbered) isEarlier(e driver.Entry) bool { return e.Token != 0 && r.own(e).Token == 0 }

// each returns a changed copy, since the giver of a slice may keep it.
func each[From, To any](values []From, change func(From) To) []To {
	changed := make([]To, len(values))
	for i, value := range values {
		changed[i] = change(value)
	}
	return changed
}

func (r *renumbered) Facts() port.Facts {
	facts := r.inner.Facts()
	facts.Numbering = r.numbering
	return facts
}

// These calls carry no token and no version.

func (r *renumbered) Mover() port.Mover                            { return r.inner.Mover() }
func (r *renumbered) Timeout() time.Duration                       { return r.inner.Timeout() }
func (r *renumbered) Renew(ctx context.Context) (time.Time, error) { return r.inner.Renew(ctx) }
func (r *renumbered) Close(ctx context.Context) error              { return r.inner.Close(ctx) }
func (r *renumbered) Sweep(ctx context.Context) error              { return r.inner.Sweep(ctx) }
func (r *renumbered) OutwaitForgotten(ctx context.Context) error {
	return r.inner.OutwaitForgotten(ctx)
}

func (r *renumbered) AwaitOverdue(ctx context.Context, path string) (bool, error) {
	return r.inner.AwaitOverdue(ctx, path)
}

func (r *renumbered) WatchLine(ctx context.Context, path string) (driver.Signal, error) {
	return r.inner.WatchLine(ctx, path)
}

func (r *renumbered) Children(ctx context.Context, path string) ([]string, error) {
	return r.inner.Children(ctx, path)
}

func (r *renumbered) WatchNode(ctx context.Context, path string) (driver.Signal, error) {
	return r.inner.WatchNode(ctx, path)
}

func (r *renumbered) WatchChildren(ctx context.Context, path string) (driver.Signal, error) {
	return r.inner.WatchChildren(ctx, path)
}

func (r *renumbered) FeedChildren(ctx context.Context, path string) (driver.ChildFeed, error) {
	return r.inner.FeedChildren(ctx, path)
}

// These calls carry tokens.

func (r *renumbered) Join(ctx context.Context, path string, req driver.JoinRequest, list bool) (driver.Entry, []driver.Entry, error) {
	if req.Beside != nil {
		req.Beside = new(r.own(*req.Beside))
	}
	made, line, err := r.inner.Join(ctx, path, req, list)
	return r.public(made), each(line, r.public), err
}

func (r *renumbered) ownCall(call driver.LineCall) driver.LineCall {
	if call.Leave != nil {
		call.Leave = new(r.own(*call.Leave))
	}
	return call
}

func (r *renumbered) BatchLimit(call driver.LineCall) int { return r.inner.BatchLimit(r.ownCall(call)) }

func (r *renumbered) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	results, err := r.inner.Batch(ctx, each(calls, r.ownCall))
	return each(results, func(result driver.LineResult) driver.LineResult {
		return driver.LineResult{Line: each(result.Line, r.public), Err: result.Err}
	}), err
}

func (r *renumbered) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	line, err := r.inner.List(ctx, path, detail)
	return each(line, r.public), err
}

func (r *renumbered) Leave(ctx context.Context, path string, e driver.Entry) error {
	return r.inner.Leave(ctx, path, r.own(e))
}

func (r *renumbered) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	left, err := r.inner.AwaitLeave(ctx, path, each(entries, r.own))
	return each(left, r.public), err
}

func (r *renumbered) SetEntryData(ctx context.Context, path string, e driver.Entry, data []byte) error {
	if r.isEarlier(e) {
		return driver.ErrNoEntry
	}
	return r.inner.SetEntryData(ctx, path, r.own(e), data)
}

func (r *renumbered) WatchEntryData(ctx context.Context, path string, e driver.Entry) ([]byte, driver.Signal, error) {
	return r.inner.WatchEntryData(ctx, path, r.own(e))
}

func (r *renumbered) LockNative(ctx context.Context, path string, e driver.Entry, wait bool) (bool, error) {
	return r.inner.LockNative(ctx, path, r.own(e), wait)
}

func (r *renumbered) AwaitNativeLoss(ctx context.Context, path string, e driver.Entry) error {
	return r.inner.AwaitNativeLoss(ctx, path, r.own(e))
}

func (r *renumbered) Survey(ctx context.Context, path string, deep bool, report func(...driver.LineInfo)) error {
	return r.inner.Survey(ctx, path, deep, func(lines ...driver.LineInfo) {
		for _, line := range lines {
			for i := range line.Entries {
				line.Entries[i].Entry = r.public(line.Entries[i].Entry)
			}
		}
		report(lines...)
	})
}

func (r *renumbered) Evict(ctx context.Context, path string, e driver.Entry) error {
	if r.isEarlier(e) {
		return driver.ErrNoEntry
	}
	return r.inner.Evict(ctx, path, r.own(e))
}
