package driver

import "context"

// As returns the first lease that has the optional interface T: l itself, or else
// one that it wraps. A wrapper shows what it wraps with a method Unwrap() Lease,
// and then need only implement the interfaces whose calls it wants to see.
func As[T any](l Lease) (T, bool) {
	for {
		ability, ok := l.(T)
		wrapper, wraps := l.(interface{ Unwrap() Lease })
		if ok || !wraps {
			return ability, ok
		}
		l = wrapper.Unwrap()
	}
}

// Adder is implemented by a [Lease] that can join a line without listing it. Joins
// that are under way together then share one List. Without it, each brings the
// whole line.
type Adder interface {
	// Add is [Lease.Join], but returns only the new entry. For one ID, a call of
	// either may follow a call of the other.
	Add(ctx context.Context, path string, req JoinRequest) (Entry, error)
}

// Sweeper is implemented by a [Lease] that can outlast its server's restore from a
// backup. A restore brings back entries that have left. They belong to a live lease,
// so nothing else would remove them.
type Sweeper interface {
	// Sweep removes the entries of this lease for which Leave has succeeded, and no
	// others. It is called once in each Timeout and after each outage, so it should
	// cost little. Calls to it do not overlap.
	Sweep(ctx context.Context) error
}

// Reaper is implemented by a [Lease] whose server leaves it to clients to end the leases
// that are not renewed. That is safe only after watching one for its whole timeout, so a
// caller that does not wait in line would never get past a holder that died long ago.
type Reaper interface {
	// AwaitOverdue finds the leases that have an entry in a line and look overdue by any
	// clock, and blocks until each has been renewed or its entries there have gone. It reports
	// whether there were any. The core calls it before it tells a caller that a lock is taken.
	AwaitOverdue(ctx context.Context, path string) (bool, error)
}

// Forgetful is implemented by a [Lease] whose server can lose writes that it has confirmed, as in
// a failover. A holder whose entry was lost may go on until its deadline, so its successor must wait.
// Lines work as usual meanwhile. The creation of an ephemeral node fails with [ErrUnavailable].
type Forgetful interface {
	// OutwaitForgotten blocks until every holder that the server may have forgotten must have
	// stopped. It covers the calls that returned before it, and should send no request unless one
	// of those gave it cause. The core calls it before each new hold.
	OutwaitForgotten(ctx context.Context) error
}
