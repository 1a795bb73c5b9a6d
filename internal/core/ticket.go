package core

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/rules"
	"github.com/coord/coord/internal/wait"
)

// A ticket is one attempt to acquire. Its state is the rules' business; here are
// its caller and its holds. join.go and leave.go have its calls.
type ticket struct {
	lease  *lease
	line   *line
	claim  Claim
	writer *ticket // the write ticket that this one downgrades
	asked  time.Time

	ctx    context.Context // ends when the ticket is lost or given up
	cancel context.CancelCauseFunc
	joined atomic.Bool  // an answer has named its entry
	writes atomic.Int32 // fenced writes that may yet be applied

	decided chan struct{} // closed on a grant or a refusal, which sets the next two
	granted bool
	entry   driver.Entry

	unlisted chan error // tells a NoWait ticket that the listing it needs has failed

	inDoubt bool // a join has failed, but may have made an entry
	queued  bool // its join under way has a place in lease.joins

	nativeFailures streak // of lockNative, for its caller alone

	left     chan struct{} // closed when clean-up has finished, which sets the next
	vanished bool          // the entry was gone before Leave

	// Guarded by line.mu.
	rules   rules.Ticket
	calling bool // a join is in flight, and leaving must wait for it

	settling settling

	// Guarded by lease.mu.
	holds   list.List // of *Hold: those that have not ended, oldest first
	since   time.Time // of the first hold
	owners  int       // holds not yet released, ended or not
	awaited bool      // a hand-over waits for its release
	outbox
}

// enlist makes a ticket that has not joined yet. A call of leave must follow.
func (l *lease) enlist(c Claim, writer *ticket, asked time.Time) *ticket {
	t := &ticket{
		lease: l, line: l.useLine(c.Path), claim: c, writer: writer, asked: asked,
		decided: make(chan struct{}), left: make(chan struct{}),
		rules: rules.Ticket{ID: NewUUID(), Kind: c.Kind, Limit: c.Limit, NoWait: c.NoWait, Party: c.Member != nil},
	}
	if c.NoWait {
		t.unlisted = make(chan error, 1)
	}
	if writer != nil {
		t.rules.Writer = &writer.rules
	}
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	t.line.update(func() {
		t.line.tickets[&t.rules] = t
		if l.ctx.Err() != nil { // endTickets may have been here already.
			t.end(context.Cause(l.ctx))
		}
		// If the writer has ended, t.line may be a new one that knows nothing of it.
		if writer != nil && writer.ctx.Err() != nil {
			t.end(context.Cause(writer.ctx))
		}
	})
	return t
}

// acquire joins, waits and returns the first hold. After ErrUnavailable, a
// ticket that has not ended can try again, and keeps any entry that it has made.
func (t *ticket) acquire(ctx context.Context) (_ *Hold, err error) {
	if !t.joined.Load() {
		var in admission
		defer func() { in.end(ctx, err) }()
		if err := in.join(ctx, t); err != nil {
			return nil, err
		}
		if !t.needsNative() || !wait.Closed(t.decided) { // Otherwise it has yet to show that it may lock.
			t.progress()
		}
	}
	select {
	case <-t.decided:
	case err := <-t.unlisted:
		return nil, transient(err)
	case <-t.ctx.Done():
		return nil, context.Cause(t.ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if !t.granted {
		return nil, ErrLocked
	}
	if err := t.outwaitForgotten(ctx); err != nil {
		return nil, err
	}
	if err := t.lockNative(ctx); err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	t.progress()
	return t.firstHold(ctx)
}

// progress tells the caller's rider that the ticket is waiting its turn, or has it.
func (t *ticket) progress() {
	if t.claim.Rider != nil {
		t.claim.Rider.Progress()
	}
}

// outlastDenials is persist for a waiter's call, which bears denials as its line does. A
// ticket that is denied as soon as it has come probably lacks a right, and hears so at once.
func (t *ticket) outlastDenials(ctx context.Context, op func() error) error {
	l := t.lease
	var rider *Rider // nil until the first denial
	for {
		began := time.Now()
		err := l.persist(ctx, op)
		if rider != nil && time.Since(began) > calm {
			rider.Progress()
		}
		waited := !t.claim.NoWait && time.Since(t.asked) > time.Second
		if waited {
			t.progress()
		}
		if !waited || ctx.Err() != nil || !errors.Is(err, driver.ErrDenied) {
			return err
		}
		if rider == nil {
			rider = l.s.Task(l.s.Trial()).Rider(t.claim.Path)
		}
		if !rider.RideOut(ctx, err) {
			return err
		}
	}
}

// trouble returns what keeps a ticket in line from hearing of its turn, or nil.
func (t *ticket) trouble() error {
	t.line.mu.Lock()
	defer t.line.mu.Unlock()
	return cmp.Or(t.nativeFailures.ongoing(), t.line.failures.ongoing())
}

func (t *ticket) firstHold(ctx context.Context) (*Hold, error) {
	l, h := t.lease, t.prepareHold(ctx, t.claim.Role == Leader)
	defer t.emitReported()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.endIfLapsedLocked(); l.ctx.Err() != nil {
		t.endLocked(context.Cause(l.ctx))
	}
	if t.ctx.Err() != nil {
		return nil, context.Cause(t.ctx)
	}
	t.since = h.since
	l.held[t] = struct{}{}
	t.report(ctx, EventAcquired, t.asked, nil)
	t.addHold(h)
	return h, nil
}

// actOnState tells the ticket what the rules have decided. The caller holds line.mu.
func (t *ticket) actOnState() {
	select {
	case _ = <-t.unlisted: // The failure is of no more concern.
	default:
	}
	switch t.rules.State() {
	case rules.Granted:
		t.granted = true
		t.lease.settler.add(t)
		close(t.decided)
	case rules.Refused:
		close(t.decided)
	case rules.Lost:
		t.end(errDeleted)
		t.leaveLocked()
	default:
	}
}

// entryGone ends a ticket whose entry a call of its own has found missing.
func (t *ticket) entryGone() {
	t.end(errDeleted) // A holder must not wait for the line to be told.
	t.line.update(func() { t.line.rules.Gone(&t.rules) })
}

// token is the fencing token. A downgraded hold keeps its writer's, because
// its own entry is younger than those of the writers that wait behind it.
func (t *ticket) token() uint64 {
	if t.writer != nil {
		return t.writer.token()
	}
	return t.entry.Token
}

// end tells the ticket's waiter or holders. It leaves the entry alone.
func (t *ticket) end(cause error) {
	if t.ctx.Err() != nil {
		return
	}
	l := t.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.endLocked(cause) {
		l.emitLater(t)
	}
}

// endLocked is end for a caller that holds lease.mu and sees to the events. It
// reports whether the ticket was held.
func (t *ticket) endLocked(cause error) bool {
	t.cancel(cause)
	if _, held := t.lease.held[t]; !held {
		return false
	}
	delete(t.lease.held, t)
	if t.holds.Len() > 0 { // Else the last Release reports.
		t.report(t.oldestHold().ctx, endOf(cause), t.since, cause)
	}
	for t.holds.Len() > 0 {
		t.oldestHold().end(cause)
	}
	return true
}

func (t *ticket) oldestHold() *Hold { return t.holds.Front().Value.(*Hold) }
