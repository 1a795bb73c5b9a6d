// Package quarantine counts the time for which a session must take no lock, once it has seen
// that its server was wiped or restored. A holder that the server forgot may be cut off, and
// then goes on until its deadline.
//
// A driver notices the loss with a [Mark], or in a way of its own. It then calls [Period.Extend]. It calls
// [Period.Await] before it joins a line and for [driver.Forgetful].
package quarantine

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// A Period is over until it is extended. It is safe for concurrent use.
type Period struct{ end atomic.Pointer[time.Time] }

// Extend makes the period last for at least d from now.
func (p *Period) Extend(d time.Duration) {
	end := time.Now().Add(d)
	for {
		if old := p.end.Load(); old != nil && old.After(end) || p.end.CompareAndSwap(old, &end) {
			return
		}
	}
}

func (p *Period) left() time.Duration {
	if end := p.end.Load(); end != nil {
		return time.Until(*end)
	}
	return 0
}

// Err returns a [driver.ErrUnavailable] while the period lasts. It never blocks.
func (p *Period) Err() error {
	left := p.left()
	if left <= 0 {
		return nil
	}
	return fmt.Errorf("%w: the server has lost writes, as after a restore, and a holder that it forgot may work for %v more",
		driver.ErrUnavailable, left.Round(time.Millisecond))
}

// Await blocks until the period is over or ctx ends, and returns [Period.Err].
func (p *Period) Await(ctx context.Context) error {
	for left := p.left(); left > 0; left = p.left() {
		if wait.Sleep(ctx, left) != nil {
			return p.Err()
		}
	}
	return nil
}
