package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord/driver"
)

// amnesia keeps a session out of the lines in which the server may have forgotten a
// holder, until that holder must have stopped.
type amnesia struct {
	mu      sync.Mutex
	version uint64               // the highest since the cluster last went back
	until   map[string]time.Time // by the line's name, or everyLine
}

const everyLine = ""

func (a *amnesia) suspect(line string, timeout time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.until == nil {
		a.until = map[string]time.Time{}
	}
	maps.DeleteFunc(a.until, func(_ string, until time.Time) bool { return time.Until(until) <= 0 })
	if time.Until(a.until[line]) < timeout {
		a.until[line] = time.Now().Add(timeout)
	}
}

// left is how long a forgotten holder of a line may still be at work.
func (a *amnesia) left(line string) time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	return max(time.Until(a.until[line]), time.Until(a.until[everyLine]), 0)
}

func (a *amnesia) outwait(ctx context.Context, line string) error {
	for a.left(line) > 0 {
		if sleep(ctx, a.left(line)) != nil {
			break
		}
	}
	return a.err(line)
}

func (a *amnesia) err(line string) error {
	left := a.left(line)
	if left == 0 {
		return nil
	}
	return fmt.Errorf("%w: Lease objects were deleted or lost, and a holder that they named may work for %v more",
		driver.ErrUnavailable, left.Round(time.Millisecond))
}

// change makes a write that surely changes its object. That gets a higher version than
// all before it, unless the cluster's etcd has been wiped or restored.
func (c *conn) change(ctx context.Context, r request) (*object, error) {
	a := &c.amnesia
	a.mu.Lock()
	floor := a.version
	a.mu.Unlock()
	o, err := c.api.object(ctx, r)
	if err != nil {
		return nil, err
	}
	wentBack := o.Version <= floor
	if wentBack {
		a.suspect(everyLine, c.timeout)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if wentBack || o.Version > a.version {
		a.version = o.Version
	}
	return o, nil
}

// noteLoss looks at a change of a line. Entries leave one by one, so if all have gone at once,
// and with them one that this lease still wants, the object was deleted or rolled back.
// The caller holds m.mu.
func (m *mirror) noteLoss(before, after line) {
	if len(after) > 0 && before.has(after[0].name()) { // Those that stay come first.
		return
	}
	if slices.ContainsFunc(before, func(e entry) bool { return m.wanted[e.ID] }) {
		m.onLoss(m.name, before)
	}
}

// outwaitLost is a mirror's onLoss.
func (l *lease) outwaitLost(name string, lost line) {
	if l.alive.Err() != nil || !l.withinTimeout() { // Others have reaped the lease, and gone on.
		return
	}
	for session, timeout := range lost.sessions() {
		if session != l.session {
			l.amnesia.suspect(name, cmp.Or(timeout, l.timeout))
		}
	}
}
