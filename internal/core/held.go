package core

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/coord/coord/internal/port"
)

// Programs get the holds of this package as they are. So a hold has no exported method but those
// of coord.Hold, and what the recipes do with one is a function.

// Held is embedded in coord.Hold. It keeps other implementations out, and shows
// which entries and nodes a hold stands for.
type Held interface{ parts() []part }

// A part is a hold on one entry, which is a Hold, or on one node, which is a NodeHold.
type part interface {
	base() *holding
	Token() uint64
	Release() error
	releaseWithin(ctx context.Context) error

	// beginWrite adds the hold's guard to a fence. The hold has not ended, and the caller has lease.mu.
	beginWrite(*port.Fence)
	// endWrite follows each beginWrite, with the write's error.
	endWrite(error)
	// gone says that the server no longer has the entry or the node.
	gone()
}

func partsOf(held []Held) (parts []part) {
	for _, h := range held {
		parts = append(parts, h.parts()...)
	}
	return parts
}

// CheckHeld refuses a nil hold. That includes the nil item which a queue returns with an error.
func CheckHeld(held Held) error {
	if v := reflect.ValueOf(held); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return Invalid(errors.New("the hold is nil"))
	}
	return nil
}

func onEntry(p part) bool { _, is := p.(*Hold); return is }
func onNode(p part) bool  { return !onEntry(p) }

// onEntries returns the parts of a hold that are not on nodes.
func onEntries(held Held) (holds []*Hold) {
	for _, p := range held.parts() {
		if h, ok := p.(*Hold); ok {
			holds = append(holds, h)
		}
	}
	return holds
}

// A holding is what every part has: a context that ends in time, and a deadline.
type holding struct {
	lease  *lease
	ctx    context.Context
	cancel context.CancelCauseFunc

	// Guarded by lease.mu.
	deadline time.Time // fixed once the hold has ended
	groups   []context.CancelCauseFunc
}

// begin starts a hold whose context has the values of another.
func (h *holding) begin(values context.Context, l *lease) {
	h.lease = l
	h.ctx, h.cancel = context.WithCancelCause(values)
}

func (h *holding) base() *holding { return h }

// Context ends when the hold does.
func (h *holding) Context() context.Context { return h.ctx }

// Err returns nil while the hold is safe to act on.
func (h *holding) Err() error {
	h.lease.endIfLapsed()
	return context.Cause(h.ctx)
}

// Deadline returns the earliest that the server could hand on what is held.
func (h *holding) Deadline() time.Time {
	h.lease.mu.Lock()
	defer h.lease.mu.Unlock()
	if h.ctx.Err() != nil {
		return h.deadline
	}
	return h.lease.deadline
}

// stop ends the hold's context, and reports false if that had ended before. The caller has lease.mu.
func (h *holding) stop(cause error) bool {
	if h.ctx.Err() != nil {
		return false
	}
	h.deadline = h.lease.deadline
	if errors.Is(cause, errExpired) || errors.Is(cause, errDeleted) || errors.Is(cause, ErrClosed) {
		h.deadline = time.Now()
	}
	h.cancel(cause)
	for _, cancel := range h.groups {
		cancel(cause)
	}
	return true
}

// onEnd has the hold end a group as it ends itself.
func (h *holding) onEnd(cancel context.CancelCauseFunc) {
	h.lease.mu.Lock()
	defer h.lease.mu.Unlock()
	if cause := context.Cause(h.ctx); cause != nil {
		cancel(cause)
	}
	h.groups = append(h.groups, cancel)
}

// fenceErr is the error of a write that the hold was to fence. It is nil until the hold has ended.
func (h *holding) fenceErr() error {
	cause := context.Cause(h.ctx)
	if cause == nil || errors.Is(cause, ErrLost) {
		return cause
	}
	return fmt.Errorf("%w: %w", ErrLost, cause)
}
