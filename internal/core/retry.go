package core

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// Policy mirrors coord.RetryPolicy.
type Policy interface {
	Next(retries int, elapsed time.Duration, err error) (sleep time.Duration, ok bool)
}

// A retrier applies a policy to one operation of a caller.
type retrier struct {
	s       *Session
	policy  Policy
	path    string
	start   time.Time
	retries int
	// met is the latest failure that was retried, unless the operation has got past it.
	met error
	// rider is nil unless the operation rides out rebuffs.
	rider *Rider
}

func (s *Session) retrier(path string) *retrier {
	return &retrier{s: s, policy: s.cfg.Retry, path: path, start: time.Now()}
}

// follower returns the retrier for one round of a watch, which outlasts any outage.
func (s *Session) follower(rider *Rider) *retrier {
	return &retrier{s: s, policy: persistent{s}, path: rider.path, start: time.Now(), rider: rider}
}

// again waits for the next attempt after err, or returns the operation's error.
func (r *retrier) again(ctx context.Context, err error) error {
	if r.rider != nil && ctx.Err() == nil && r.rider.RideOut(ctx, err) {
		r.met = err
		return nil
	}
	if !errors.Is(err, driver.ErrUnavailable) {
		return err
	}
	if r.s.ctx.Err() != nil {
		return ErrClosed
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	pause, ok := r.policy.Next(r.retries, time.Since(r.start), err)
	if !ok {
		return err
	}
	r.retries, r.met = r.retries+1, err
	r.s.emit(ctx, Event{Kind: EventRetry, Path: r.path, Duration: pause, Err: err})
	waiting, cancel := Both(ctx, r.s.ctx)
	defer cancel()
	_ = wait.Sleep(waiting, pause) // The next attempt reports the context's end or Close.
	return nil
}

// persistent is the policy of work that never gives up.
type persistent struct{ s *Session }

func (p persistent) Next(retries int, _ time.Duration, _ error) (time.Duration, bool) {
	return p.s.backoff(retries), true
}

const maxBackoff = 500 * time.Millisecond

// backoff paces work that never gives up. It stays a small part of the session
// timeout, so that a lease is back soon after its server is.
func (s *Session) backoff(failures int) time.Duration {
	return doubling(failures, min(s.cfg.SessionTimeout/20, maxBackoff))
}

// cleanUpBackoff paces clean-up on a server that answers renewals. There may be
// thousands of entries to remove, and no caller waits for them.
func (s *Session) cleanUpBackoff(failures int) time.Duration {
	return doubling(failures, s.cfg.SessionTimeout)
}

func doubling(failures int, ceiling time.Duration) time.Duration {
	d := min(10*time.Millisecond<<min(failures, 20), max(ceiling, time.Millisecond))
	return d/2 + rand.N(d/2)
}

// Pace waits before another try at a step that rivals keep undoing. The first three
// tries need no wait.
func (s *Session) Pace(ctx context.Context, tries int) {
	if tries >= 3 {
		_ = wait.Sleep(ctx, s.backoff(tries-3))
	}
}

// A streak is the failures in a row of a call that blocks while all is well. So it
// counts as over when no more have come for a while.
type streak struct {
	length int
	latest error
	at     time.Time
}

func (s *streak) add(err error) {
	if time.Since(s.at) > 2*maxBackoff {
		s.length = 0
	}
	s.length, s.latest, s.at = s.length+1, err, time.Now()
}

// ongoing returns the latest failure, if the call keeps failing.
func (s *streak) ongoing() error {
	if s.length < 2 || time.Since(s.at) > 2*maxBackoff {
		return nil
	}
	return transient(s.latest)
}

// Both returns a context with the values of ctx that also ends with other.
func Both(ctx, other context.Context) (context.Context, context.CancelFunc) {
	expire := func() {}
	deadline, timed := other.Deadline()
	if timed {
		ctx, expire = context.WithDeadline(ctx, deadline)
	}
	both, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() {
		if !timed || time.Now().Before(deadline) { // Else the deadline gives the right error.
			cancel(context.Cause(other))
		}
	})
	return both, func() {
		stop()
		cancel(nil)
		expire()
	}
}

// interrupted adds the caller's context error, if it has one, to err.
func interrupted(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	return fmt.Errorf("%w: %w", ctx.Err(), err)
}
