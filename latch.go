package coord

import (
	"context"
	"errors"
	"fmt"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
)

// A LeaderLatch stands in an election until it is closed, as Curator's does.
// Once elected it stays the leader, and after a loss it rejoins by itself,
// whatever the retry policy. It is safe for concurrent use.
//
// It rides out denials and refusals, and reports them as [EventTurnedAway]. There is one
// exception, for a program that lacks a right. If the server has kept the latch out of the
// election from the start, and for the whole connect timeout, then the latch stops with that
// error, provided that the program is waiting in Await or has called Done.
//
// It leads in terms, each of which is a [Hold]. Releasing a term resigns, and
// the latch rejoins at the back. A term that follows a mere suspension has the
// token of the one before, since nobody else has led in between.
//
// A move to another backend ends the term, and then waits until the program has released it
// or its Deadline has passed. So release each term when its work has stopped.
//
// To ask who leads, use [Session.Election] with the same path. For a health page,
// which must not block, use [LeaderLatch.Term] and [LeaderLatch.LastLeader].
type LeaderLatch struct {
	c   *candidacy
	cfg LatchConfig

	// Guarded by c.mu.
	head      *core.Hold
	elected   chan struct{} // closed and replaced when a term begins
	mode      CloseMode
	listening bool
	lookout   *core.Lookout // nil until LastLeader is called
}

// LatchConfig configures a [LeaderLatch]. The zero value is valid.
type LatchConfig struct {
	// ID is how others see this candidate, in up to 1,024 bytes.
	ID string
	// RideOutSuspension keeps a term while the session is Suspended, as long as
	// a plain Hold would last. By default the latch steps down at once, keeps its
	// place, and leads again if the lease survives.
	RideOutSuspension bool

	// OnElected and OnDeposed hear of the start and the end of each term. They
	// run in turn on the latch's goroutine, which waits for them. Returning from
	// OnElected does not resign.
	OnElected func(term Hold)
	OnDeposed func(cause error)
	// CloseMode is the mode of Close.
	CloseMode CloseMode
}

// A CloseMode says whether closing a latch that leads calls its OnDeposed.
type CloseMode int

// The close modes. In both, the term's context ends before the latch resigns.
const (
	CloseSilently CloseMode = iota
	CloseNotifying
)

// NewLeaderLatch starts a latch, and returns without waiting for a server.
func NewLeaderLatch(s Session, path string, cfg LatchConfig) (*LeaderLatch, error) {
	c, err := newCandidacy(s, path, driver.Latch, cfg.ID, cfg.RideOutSuspension)
	if err != nil {
		return nil, err
	}
	l := &LeaderLatch{c: c, cfg: cfg, elected: make(chan struct{}), mode: CloseNotifying}
	c.start(l.round)
	return l, nil
}

// round waits to be at the head, and leads there for as many terms as it can.
func (l *LeaderLatch) round() error {
	c := l.c
	head, err := c.s.Acquire(c.ctx, c.claim)
	if err != nil {
		return err
	}
	c.mu.Lock()
	l.head, c.told = head, false
	c.mu.Unlock()
	var last *core.Hold
	defer func() {
		vacate(head)
		l.handOver(head, last)
	}()
	for {
		term, err := c.beginTerm(head, l.announce)
		if err != nil {
			return err
		}
		l.lead(term)
		if !core.SteppedDown(term) {
			last = term
			return nil
		}
	}
}

// vacate gives up the head of the line. A lost entry is left to go with its lease:
// the program has until the deadline to stop, and has not said that it has.
func vacate(head *core.Hold) {
	if err := head.Err(); err == nil || errors.Is(err, ErrReleased) {
		_ = head.Release() // It waits for a release that is under way.
	}
}

// handOver lets a move go on as soon as the program has stopped. It says so by releasing the
// term, which is nil if the last one ended in a suspension or there has been none.
func (l *LeaderLatch) handOver(head, term *core.Hold) {
	if !core.HandsOver(head) {
		return
	}
	l.c.mu.Lock()
	told := l.c.told
	l.c.mu.Unlock()
	if term != nil && !told {
		_ = term.Release()
	}
	if term != nil || !told {
		_ = head.Release()
	}
}

// announce wakes the callers of Await. The caller holds c.mu.
func (l *LeaderLatch) announce() {
	close(l.elected)
	l.elected = make(chan struct{})
}

func (l *LeaderLatch) lead(term *core.Hold) {
	announced := l.listen(func() {
		if l.cfg.OnElected != nil {
			l.c.mu.Lock()
			l.c.told = true
			l.c.mu.Unlock()
			l.cfg.OnElected(term)
		}
	})
	<-term.Context().Done()
	if !core.HandsOver(term) { // A move waits for the program to say that it has stopped.
		_ = term.Release()
	}
	if announced && l.cfg.OnDeposed != nil {
		l.listen(func() { l.cfg.OnDeposed(context.Cause(term.Context())) })
	}
}

// listen runs a listener, unless the latch was closed silently.
func (l *LeaderLatch) listen(listener func()) bool {
	l.c.mu.Lock()
	defer l.c.mu.Unlock()
	if l.mode == CloseSilently {
		return false
	}
	l.listening = true
	l.c.mu.Unlock()
	defer func() {
		l.c.mu.Lock()
		l.listening = false
	}()
	listener()
	return true
}

// Await blocks until the latch leads, and returns the term. If the latch has
// stopped, it returns [LeaderLatch.Err].
func (l *LeaderLatch) Await(ctx context.Context) (Hold, error) {
	l.c.heeded.Add(1)
	defer l.c.heeded.Add(-1)
	for {
		l.c.mu.Lock()
		elected := l.elected
		l.c.mu.Unlock()
		if term, leads := l.c.tell(); leads {
			return term, nil
		}
		select {
		case <-elected:
		case <-l.c.ctx.Done():
			return nil, l.Err()
		case <-ctx.Done():
			if _, rebuff := l.c.claim.Rider.Trouble(); rebuff != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return nil, fmt.Errorf("%w: %w", ctx.Err(), rebuff)
			}
			return nil, ctx.Err()
		}
	}
}

// HasLeadership reports whether the latch leads at this moment. For work that
// takes time, use the term's context instead.
func (l *LeaderLatch) HasLeadership() bool { return l.c.leads() }

// Done is closed once the latch has stopped and its listeners have returned.
func (l *LeaderLatch) Done() <-chan struct{} { return l.c.whenDone() }

// Err returns nil until the latch stops. It then matches ErrClosed, or says why
// the server will not have it, as ErrMoved does.
func (l *LeaderLatch) Err() error { return context.Cause(l.c.ctx) }

// Close is [LeaderLatch.CloseWith] in the configured mode.
func (l *LeaderLatch) Close() error { return l.CloseWith(l.cfg.CloseMode) }

// CloseWith ends any term and leaves the election. It does not wait for a
// listener that is already running, so a listener may call it. It is safe to
// repeat, and returns an error only if one had stopped the latch before.
func (l *LeaderLatch) CloseWith(mode CloseMode) error {
	c := l.c
	c.mu.Lock()
	if c.ctx.Err() == nil {
		l.mode = mode
		c.stop(ErrClosed)
	}
	term, head, listening := c.term, l.head, l.listening
	c.mu.Unlock()

	if term != nil {
		core.Interrupt(term, ErrClosed)
	}
	if !listening {
		<-c.done
	} else if term != nil {
		_ = term.Release()
		vacate(head)
	}
	return c.failure()
}
