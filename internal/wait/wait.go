// Package wait has the small ways in which goroutines wait for time and for
// each other. A context can end each wait.
package wait

import (
	"context"
	"sync"
	"time"

	"github.com/coord/coord/driver"
)

// Sleep waits for d or for the end of ctx, and returns ctx.Err().
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 { // In a synctest bubble, two timers that are due at once can crash Go's race detector.
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// Closed reports whether a channel that carries no values has been closed.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// For waits until a channel is closed. It returns ctx.Err() only if the channel is still open.
func For(ctx context.Context, c <-chan struct{}) error {
	select {
	case <-c:
	case <-ctx.Done():
		if !Closed(c) {
			return ctx.Err()
		}
	}
	return nil
}

// NewSignal returns a signal, and a function that closes it and is safe to repeat.
func NewSignal() (driver.Signal, func()) {
	signal := make(chan struct{})
	return signal, sync.OnceFunc(func() { close(signal) })
}

// Slots lets in as many callers at a time as the channel's capacity.
type Slots chan struct{}

// Take waits for a free slot. Unless it fails, the caller must call [Slots.Free].
func (s Slots) Take(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Free gives a slot back.
func (s Slots) Free() { <-s }

// A Bell tells one goroutine that there is work. Make it with a capacity of one.
type Bell chan struct{}

// Ring never blocks. Several rings before the next receive count as one.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Changes wakes all who wait for some state to change. The mutex of that state guards it too,
// so no change can slip in between a read of the state and a call of Next.
type Changes struct{ next chan struct{} }

// Next returns a channel that the next Announce closes.
func (c *Changes) Next() <-chan struct{} {
	if c.next == nil {
		c.next = make(chan struct{})
	}
	return c.next
}

// Announce wakes those who wait.
func (c *Changes) Announce() {
	if c.next != nil {
		close(c.next)
		c.next = nil
	}
}
