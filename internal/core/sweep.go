package core

import (
	"log/slog"
	"time"

	"github.com/coord/coord/internal/port"
)

// keepSwept has the driver remove the entries that a restore from a backup has
// brought back, until the lease ends. A restore need not break the connection, so it
// asks once in each timeout as well as after each outage.
func (l *lease) keepSwept() {
	if !l.abilities.Has(port.HasSweeper) {
		return
	}
	next := time.NewTimer(l.timeout)
	defer next.Stop()
	for failures, changed := 0, l.s.status().over; ; {
		select {
		case <-l.ctx.Done():
			return
		case <-next.C:
		case <-changed:
		}
		if changed = l.s.status().over; !l.healthy() {
			continue
		}
		if err := l.call(l.ctx, l.ctx, l.port.Sweep); err != nil {
			l.s.debug("coord: cannot look for restored entries", slog.Any("error", err))
			next.Reset(l.s.cleanUpBackoff(failures))
			failures++
			continue
		}
		next.Reset(l.timeout)
		failures = 0
	}
}
