package core

import (
	"context"
	"slices"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
)

// Ration is for a caller with many long holds. Consul cannot watch many entries of one
// session but by sending it every line for each change. So in place of its watch, a new hold
// has its entry looked for whenever it receives a tick, and holds that share ticks take turns.
// Only the news of an eviction comes later for that.
func Ration(held Held, ticks <-chan time.Time) {
	for _, h := range onEntries(held) {
		if t := h.ticket; t.lease.settler.remove(t) {
			t.lease.s.spawn(func() { t.lookOnTicks(ticks) })
		}
	}
}

func (t *ticket) lookOnTicks(ticks <-chan time.Time) {
	own := func(e driver.Entry) bool { return e.Name == t.entry.Name }
	list := Query[[]driver.Entry](func(ctx context.Context, l port.Lease) ([]driver.Entry, error) {
		return l.List(ctx, t.claim.Path, 0)
	})
	for {
		select {
		case <-ticks:
		case <-t.ctx.Done():
			return
		}
		line, err := list.once(t.ctx, t.lease) // After a failure, its next turn will tell.
		if err == nil && t.ctx.Err() == nil && !slices.ContainsFunc(line, own) {
			t.entryGone()
		}
	}
}
