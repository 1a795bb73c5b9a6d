// Package reap says when a client may end another's lease, on a server that ends none itself.
//
// The holder counts its timeout from before it sent a renewal. A [Vigil] counts from after that renewal
// was seen, by this process's monotonic clock. So the holder stops first, whatever any wall clock says.
// The request that ends the lease must fail if the lease no longer has the vigil's pulse.
package reap

import "time"

// A Vigil is the wait for a lease's next renewal. A Pulse is what the server shows of the last one, and
// must differ after each. The zero value has seen nothing.
type Vigil[Pulse comparable] struct {
	Pulse   Pulse
	Timeout time.Duration
	Since   time.Time // when the pulse was first seen
}

// Saw takes in a read of the lease, whose answer had arrived by now. A new pulse starts the wait again.
func (v *Vigil[Pulse]) Saw(pulse Pulse, timeout time.Duration, now time.Time) {
	if v.Since.IsZero() || pulse != v.Pulse {
		*v = Vigil[Pulse]{pulse, timeout, now}
	}
}

// Left returns how long the holder may still rely on the pulse. The lease may be reaped once that is not above zero.
func (v Vigil[Pulse]) Left(now time.Time) time.Duration { return v.Timeout - now.Sub(v.Since) }
