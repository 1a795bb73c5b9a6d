package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/workers"
	"github.com/coord/coord/internal/wait"
)

// A leader of client-go's holds the Lease NAME, and is in no line. An entry at "/NAME" that
// will not take that Lease could hold beside it, so its join and its hand-off look at the Lease too.

// unsharedLease returns the name of that Lease, or nothing if there can be none or the entry will take it.
func (l *lease) unsharedLease(path string, kind driver.Kind) string {
	if l.native && kind != driver.Read {
		return ""
	}
	return l.leaseAt(path)
}

// waiterKind is the kind of a lease's waiters, given those of its entries that a wait covers.
// A refusal ends them all, so they count as readers only if that is sure.
func waiterKind(own []driver.Entry) driver.Kind {
	if len(own) == 0 || slices.ContainsFunc(own, func(e driver.Entry) bool { return e.Kind != driver.Read }) {
		return driver.Write
	}
	return driver.Read
}

// lookForLeader starts checkNoLeader, so that it costs no round trip. The caller calls result, which waits for it.
func (l *lease) lookForLeader(ctx context.Context, name string) (result func() error) {
	if name == "" {
		return func() error { return nil }
	}
	return workers.Beside(func() error { return l.checkNoLeader(ctx, name) })
}

// watchForLeader is lookForLeader for the end of a wait. Its result makes no request while a
// watch shows no leader. The caller calls done once.
func (l *lease) watchForLeader(ctx context.Context, name string) (result func() error, done func()) {
	if name == "" {
		return func() error { return nil }, func() {}
	}
	m, w, done := l.follow(name)
	return func() error {
		if s, _ := m.current(); !wait.Closed(w.ended) && !s.object.hasLeader() {
			return nil
		}
		return l.checkNoLeader(ctx, name)
	}, done
}

func (o *object) hasLeader() bool {
	return o.holder() != "" && !strings.HasPrefix(o.holder(), holderPrefix)
}

func (l *lease) checkNoLeader(ctx context.Context, name string) error {
	o, err := l.api.find(ctx, getting(name))
	if err != nil || !o.hasLeader() || l.api.lifeLeft(o) < 0 {
		return err
	}
	way := "add native_locks=true to the URL to share the lock with it, or use another path"
	if l.native {
		way = "readers cannot share a lock with it, so take the write lock"
	}
	return fmt.Errorf("%w: %.100q holds the Lease %s, as a leader of client-go's does; %s", driver.ErrRefused, o.holder(), name, way)
}

// lifeLeft is how long the leader of a Lease counts as alive with no further write. A leader that has died stays
// in the Lease. The API server's clock tells, since the leader's and ours may be wrong.
func (c *client) lifeLeft(o *object) time.Duration {
	if o == nil {
		return 0
	}
	const slack = 2 * time.Second // Both times are in whole seconds.
	return o.lastWrite().Add(time.Duration(o.Spec.Seconds)*time.Second + slack).Sub(c.serverTime())
}

// lastWrite returns when the API server says that an object was last changed, or else when its holder does.
func (o *object) lastWrite() time.Time {
	var last time.Time
	for _, managed := range o.Managed {
		if managed.Time.After(last) {
			last = managed.Time
		}
	}
	return cmp.Or(last, o.Spec.Renewed.Time)
}

// A dateline is the Date of an answer, and when that arrived.
type dateline struct {
	text    string
	arrived time.Time
}

// serverTime counts on from the server's last answer. It is our own time if that had none.
func (c *client) serverTime() time.Time {
	if date := c.date.Load(); date != nil {
		if t, err := http.ParseTime(date.text); err == nil {
			return t.Add(time.Since(date.arrived))
		}
	}
	return time.Now()
}
