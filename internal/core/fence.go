package core

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/port"
)

// The limits on a transaction. Consul takes 64 operations at once: a step may need five
// of them, and a hold one.
const (
	MaxTxnSteps = 12
	MaxTxnHolds = 4
)

// WriteNodes is Write for a change to nodes.
func (s *Session) WriteNodes(ctx context.Context, fence []Held, w port.Write) (results []driver.StepResult, err error) {
	parts := partsOnce(fence)
	if len(parts) > MaxTxnHolds && (w.Transaction || slices.ContainsFunc(parts, onNode)) { // A node's hold is checked in a transaction.
		return nil, Invalid(fmt.Errorf("the write is fenced by %d holds, the limit is %d", len(parts), MaxTxnHolds))
	}
	err = s.write(ctx, w.Steps[0].Path, parts, func(ctx context.Context, l port.Lease, guards port.Fence) (err error) {
		w.Fence = guards
		results, err = l.Write(ctx, w)
		return err
	})
	return results, err
}

// Write runs op under the retry policy, but never again once it may have been
// applied. It gives op the guards of the holds in fence. The path is for events.
func (s *Session) Write(ctx context.Context, path string, fence []Held, op writeOp) error {
	return s.write(ctx, path, partsOnce(fence), op)
}

type writeOp = func(context.Context, port.Lease, port.Fence) error

func (s *Session) write(ctx context.Context, path string, parts []part, op writeOp) error {
	// Waiting for a connection is pointless once the fence is gone.
	fenced := ctx
	for _, p := range parts {
		if p.base().lease.s != s {
			return Invalid(errors.New("the hold belongs to another session"))
		}
		var cancel context.CancelFunc
		fenced, cancel = Both(fenced, p.base().ctx)
		defer cancel()
	}
	err := s.retrier(path).run(fenced, func(l *lease) error {
		guards, err := l.beginWrite(parts)
		if err != nil {
			return err
		}
		err = l.write(ctx, func(ctx context.Context) error { return op(ctx, l.port, guards) })
		if errors.Is(err, driver.ErrNoEntry) && len(parts) == 1 { // Of several, the server does not say which has gone.
			parts[0].gone()
		}
		for _, p := range parts {
			p.endWrite(err)
		}
		switch {
		case driverr.InDoubt(err):
			return interrupted(ctx, flat{ErrUnknownOutcome, fmt.Sprintf("%v: %v", ErrUnknownOutcome, err)})
		case errors.Is(err, driver.ErrNoEntry):
			return errDeleted
		}
		return transient(err)
	})
	if errors.Is(err, context.Canceled) && !errors.Is(err, ErrUnknownOutcome) {
		if lost := firstEnded(parts); lost != nil {
			return lost
		}
	}
	return err
}

// partsOnce leaves out repeats, as when each step of a transaction names the same hold.
func partsOnce(fence []Held) []part {
	seen := map[part]bool{}
	return slices.DeleteFunc(partsOf(fence), func(p part) bool {
		repeat := seen[p]
		seen[p] = true
		return repeat
	})
}

// beginWrite returns the guards for a write in this lease. It fails if a hold has ended,
// as those of all earlier leases have.
func (l *lease) beginWrite(parts []part) (guards port.Fence, _ error) {
	if len(parts) == 0 {
		return guards, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endIfLapsedLocked()
	if lost := firstEnded(parts); lost != nil {
		return guards, lost
	}
	if l.ctx.Err() != nil { // The holds are of a later lease.
		return guards, errNotSent
	}
	for _, p := range parts {
		p.beginWrite(&guards)
	}
	return guards, nil
}

func firstEnded(parts []part) error {
	for _, p := range parts {
		if lost := p.base().fenceErr(); lost != nil {
			return lost
		}
	}
	return nil
}

// beginWrite keeps the ticket from yielding, since the write can land for as long as the entry is there.
func (h *Hold) beginWrite(f *port.Fence) {
	h.ticket.writes.Add(1)
	f.Entries = append(f.Entries, driver.Guard{Path: h.ticket.claim.Path, Entry: h.ticket.entry})
}

func (h *Hold) endWrite(err error) {
	if !driverr.InDoubt(err) {
		h.ticket.writes.Add(-1)
	}
}

func (h *Hold) gone() { h.ticket.entryGone() }

// beginWrite puts off the node's removal. A write that was sent after it could take a successor's
// node for its own, on a server that cannot compare Created.
func (h *NodeHold) beginWrite(f *port.Fence) {
	h.writes.Add(1)
	f.Nodes = append(f.Nodes, port.NodeGuard{Path: h.path, Created: h.token})
}

func (h *NodeHold) endWrite(error) { h.writes.Done() }

func (h *NodeHold) gone() { _ = h.end(errDeleted) }
