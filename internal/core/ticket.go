package core

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// maxLeaveWait bounds how long a caller waits for its entry to be deleted.
const maxLeaveWait = 3 * time.Second

// A ticket is one entry's life: joining, waiting, being held and leaving.
type ticket struct {
	line   *line
	claim  Claim
	id     string
	writer *ticket // the write ticket that this one downgrades
	asked  time.Time

	ctx    context.Context // ends when the ticket is lost or given up
	cancel context.CancelCauseFunc
	turn   chan struct{} // closed on the grant
	left   chan struct{} // closed when clean-up has finished

	// Guarded by s.mu.
	slot     *slot // nil until Join has reported
	tries    int   // joins whose outcome is unknown
	doubt    tick  // when a foreign entry was seen gone without this one being seen present
	mustList bool  // only a listing can show that the turn has come
	granted  time.Time
	held     time.Time
	holds    []*Hold  // those that have not ended
	owners   int      // holds not yet released, ended or not
	writes   int      // fenced writes that may yet be applied
	events   []func() // not yet emitted in full
	leaving  bool
	vanished bool // the entry was gone before Leave
}

func (t *ticket) session() *Session { return t.line.lease.s }

func (t *ticket) active() bool  { return t != nil && t.ctx.Err() == nil }
func (t *ticket) waiting() bool { return t.active() && t.granted.IsZero() }
func (t *ticket) holding() bool { return t.active() && !t.granted.IsZero() }

// enlist makes a ticket that has not joined yet.
func (l *lease) enlist(c Claim, writer *ticket, asked time.Time) *ticket {
	t := &ticket{claim: c, id: newUUID(), writer: writer, asked: asked, turn: make(chan struct{}), left: make(chan struct{})}
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	l.s.mu.Lock()
	defer l.s.unlock()
	t.line = l.line(c.Path)
	t.line.tickets[t] = struct{}{}
	if !l.live() {
		t.end(context.Cause(l.ctx))
	}
	return t
}

func newUUID() string {
	var b [16]byte
	rand.Read(b[:])
	b[6] = b[6]&0x0f | 0x40
	b[8] = b[8]&0x3f | 0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// acquire joins, waits and returns the first hold. After ErrUnavailable, a
// ticket that has not ended can try again and keeps its place.
func (t *ticket) acquire(ctx context.Context) (*Hold, error) {
	if err := t.join(ctx); err != nil {
		return nil, err
	}
	select {
	case <-t.turn:
	case <-t.ctx.Done():
		return nil, context.Cause(t.ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := t.lockNative(ctx); err != nil {
		return nil, err
	}

	s := t.session()
	s.mu.Lock()
	defer s.unlock()
	if t.line.lease.live(); !t.active() {
		return nil, context.Cause(t.ctx)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	t.held = time.Now()
	t.report(ctx, EventAcquired, t.asked, nil)
	return t.newHold(ctx, t.claim.Role == Leader), nil
}

func (t *ticket) join(ctx context.Context) error {
	s, ln := t.session(), t.line
	s.mu.Lock()
	req := driver.JoinRequest{ID: t.id, Kind: t.claim.Kind, Data: []byte(t.claim.ID), Try: t.tries}
	if t.writer != nil {
		req.Beside = new(t.writer.slot.entry)
	}
	start := ln.mark()
	s.unlock()

	var entries []driver.Entry
	err := ln.lease.call(ctx, t.ctx, func(ctx context.Context) (err error) {
		entries, err = ln.lease.drv.Join(ctx, ln.path, req)
		return err
	})

	s.mu.Lock()
	defer s.unlock()
	own := slices.IndexFunc(entries, func(e driver.Entry) bool { return e.ID == t.id })
	if err != nil || own < 0 {
		if err == nil || driverr.InDoubt(err) {
			t.tries++
		}
		if err == nil || errors.Is(err, driver.ErrNoEntry) {
			t.end(errDeleted)
			return errDeleted
		}
		return transient(err)
	}
	if turn := ln.admit(t, entries, own, start); !turn && t.claim.NoWait && t.active() {
		return ErrLocked
	}
	return nil
}

// grant gives the ticket its turn. The caller holds s.mu.
func (t *ticket) grant() {
	t.granted = time.Now()
	close(t.turn)
}

// token is the fencing token. A downgraded hold keeps its writer's, because
// its own entry is younger than those of the writers that wait behind it.
func (t *ticket) token() uint64 {
	if t.writer != nil {
		return t.writer.token()
	}
	return t.slot.entry.Token
}

// end tells the ticket's waiter or holders. It leaves the entry alone. The
// caller holds s.mu.
func (t *ticket) end(cause error) {
	if !t.active() {
		return
	}
	t.cancel(cause)
	if len(t.holds) == 0 {
		return
	}
	kind := EventLost
	if errors.Is(cause, ErrClosed) {
		kind = EventReleased
	}
	t.report(t.holds[0].ctx, kind, t.held, cause)
	for _, h := range slices.Clone(t.holds) {
		h.end(cause)
	}
}

// lose ends a ticket whose entry has gone. The caller holds s.mu.
func (t *ticket) lose() {
	if t.active() {
		t.end(errDeleted)
		t.leave()
	}
}

// abandon gives up a ticket that was never held. A nil ticket is fine.
func (t *ticket) abandon() {
	if t == nil {
		return
	}
	s := t.session()
	s.mu.Lock()
	defer s.unlock()
	t.leave()
}

// leave starts removing the entry, and goes on until that is done or the lease
// has gone. The caller holds s.mu.
func (t *ticket) leave() {
	if t.leaving {
		return
	}
	t.leaving = true
	t.end(ErrReleased)
	var entry driver.Entry
	if t.slot != nil {
		entry = t.slot.entry
		t.line.release(t)
	}
	entry.ID = t.id
	mayExist := t.slot != nil || t.tries > 0
	if !mayExist || !t.session().spawn(func() { t.remove(entry) }) {
		t.finish()
	}
}

func (t *ticket) remove(entry driver.Entry) {
	s, ln, l := t.session(), t.line, t.line.lease
	unsure := false
	for failures := 0; ; failures++ {
		err := l.call(l.onServer, l.onServer, func(ctx context.Context) error { return l.drv.Leave(ctx, ln.path, entry) })
		gone := driverr.Is(err, driver.ErrNoEntry, driver.ErrLeaseGone)

		s.mu.Lock()
		if err != nil && entry.Name != "" {
			ln.distrust()
		}
		done := err == nil || gone || l.onServer.Err() != nil
		if done {
			t.vanished = gone && !unsure
			t.finish()
		}
		s.unlock()
		if done {
			return
		}
		unsure = unsure || driverr.InDoubt(err)
		s.cfg.Log.Debug("coord: entry not removed yet", "path", ln.path, "error", err)
		_ = l.pause(l.onServer, failures)
	}
}

// finish forgets the ticket. The caller holds s.mu.
func (t *ticket) finish() {
	t.line.forget(t)
	close(t.left)
}

// awaitLeft waits a bounded time for the entry to be removed.
func (t *ticket) awaitLeft(ctx context.Context) { t.line.lease.awaitCleanUp(ctx, t.left) }

func (l *lease) awaitCleanUp(ctx context.Context, done <-chan struct{}) {
	limit := time.NewTimer(min(l.patience(max(l.timeout/3, time.Second)), maxLeaveWait))
	defer limit.Stop()
	select {
	case <-done:
	case <-limit.C:
	case <-l.ctx.Done():
	case <-ctx.Done():
	}
}
