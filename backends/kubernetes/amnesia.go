package kubernetes

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord/internal/kit/quarantine"
)

// amnesia keeps a session out of the lines in which the server may have forgotten a
// holder, until that holder must have stopped.
type amnesia struct {
	everyLine quarantine.Period
	version   quarantine.Mark

	mu     sync.Mutex
	byLine map[string]*quarantine.Period
}

func (a *amnesia) suspect(line string, timeout time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byLine == nil {
		a.byLine = map[string]*quarantine.Period{}
	}
	maps.DeleteFunc(a.byLine, func(_ string, p *quarantine.Period) bool { return p.Err() == nil })
	if a.byLine[line] == nil {
		a.byLine[line] = new(quarantine.Period)
	}
	a.byLine[line].Extend(timeout)
}

func (a *amnesia) of(line string) *quarantine.Period {
	a.mu.Lock()
	defer a.mu.Unlock()
	return cmp.Or(a.byLine[line], &a.everyLine)
}

func (a *amnesia) outwait(ctx context.Context, line string) error {
	return cmp.Or(a.of(line).Await(ctx), a.everyLine.Await(ctx))
}

func (a *amnesia) err(line string) error { return cmp.Or(a.of(line).Err(), a.everyLine.Err()) }

// change makes a write that surely changes its object. That gets a higher version than
// all before it, unless the cluster's etcd has been wiped or restored.
func (c *conn) change(ctx context.Context, r request) (*object, error) {
	before := c.amnesia.version.Highest()
	o, err := c.api.object(ctx, r)
	if err == nil {
		c.amnesia.version.Check(o.Version, before+1, func() { c.amnesia.everyLine.Extend(c.timeout) })
	}
	return o, err
}

// noteLoss looks at a change of a line. Entries leave one by one, so if all have gone at once,
// and with them one that this lease still wants, the object was deleted or rolled back.
// The caller holds m.mu.
func (m *mirror) noteLoss(before, after line) {
	if len(after) > 0 && before.has(after[0].name()) { // Those that stay come first.
		return
	}
	if slices.ContainsFunc(before, func(e entry) bool { return m.wanted[e.ID] && !after.has(e.name()) }) {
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
