package core

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/wait"
)

// run makes attempts on a healthy lease, as the retry policy allows.
func (r *retrier) run(ctx context.Context, attempt func(*lease) error) error {
	for {
		l, err := r.s.ready(ctx)
		if err == nil {
			if err = attempt(l); err == nil {
				return nil
			}
		}
		if err = r.again(ctx, err); err != nil {
			return r.explain(err)
		}
	}
}

// explain tells an operation that ran out of time in an outage, or over failure after
// failure, from one that merely had long to wait. It also adds to a denial, since
// some servers look at a password only when it is used.
func (r *retrier) explain(err error) error {
	if hint := r.s.cfg.DenialHint; hint != "" && errors.Is(err, driver.ErrDenied) {
		return fmt.Errorf("%w (%s)", err, hint)
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	cause := r.met
	if now := r.s.status(); now.state == Suspended || now.state == Lost {
		cause = r.s.noConnection(now.trouble)
	}
	switch {
	case cause == nil:
		return err
	case errors.Is(err, ErrUnknownOutcome): // ErrUnavailable would say that nothing was applied.
		return fmt.Errorf("%w; before that: %s", err, cause.Error())
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// A Query is a driver call that is safe to repeat.
type Query[T any] func(context.Context, port.Lease) (T, error)

func (q Query[T]) once(ctx context.Context, l *lease) (result T, err error) {
	err = l.call(ctx, l.ctx, func(ctx context.Context) error {
		result, err = q(ctx, l.port)
		return err
	})
	return result, transient(err)
}

// Read runs a query under the retry policy. The path is for events.
func Read[T any](ctx context.Context, s *Session, path string, q Query[T]) (result T, err error) {
	err = s.retrier(path).run(ctx, func(l *lease) error {
		result, err = q.once(ctx, l)
		return err
	})
	return result, err
}

// ReadAtLength is Read for a query of many requests, which has as long as its lease lasts.
func ReadAtLength[T any](ctx context.Context, s *Session, path string, q Query[T]) (result T, err error) {
	err = s.retrier(path).run(ctx, func(l *lease) error {
		lasting, cancel := Both(ctx, l.ctx)
		defer cancel()
		result, err = q(lasting, l.port)
		l.note(err)
		return transient(err)
	})
	return result, err
}

// Follow yields the result of read now, and again whenever watch has signalled
// and the result is not equal to the last. It rides out outages, lost leases and rebuffs. It
// ends silently with ctx, or after yielding an error that retrying cannot cure. The path is for events.
func Follow[T any](ctx context.Context, s *Session, path string, watch Query[driver.Signal], read Query[T], equal func(a, b T) bool) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		rider := s.Rider(ctx, path)
		defer rider.Stop()
		var last T
		for seen := false; ; seen = true {
			var now T
			var w watching
			err := s.follower(rider).run(ctx, func(l *lease) (err error) {
				if w, err = l.watch(ctx, watch); err != nil {
					return err
				}
				if now, err = read.once(ctx, l); err != nil {
					w.stop()
				}
				return err
			})
			if err != nil {
				// Its deadline must not hide a missing right.
				if ctx.Err() == nil || !seen && IsRebuff(err) && errors.Is(ctx.Err(), context.DeadlineExceeded) {
					yield(*new(T), err)
				}
				return
			}
			rider.Progress()
			same := seen && equal(last, now)
			armed := time.Now()
			if !w.after(func() bool { return same || yield(now, nil) }) {
				return
			}
			if same { // Signals that bring no news must not make this spin.
				_ = wait.Sleep(ctx, s.backoff(0)-time.Since(armed))
			}
			last = now
		}
	}
}

// watching is an armed signal.
type watching struct {
	signal driver.Signal
	ctx    context.Context
	stop   context.CancelFunc
}

// watch arms a signal that lasts until it is stopped or the lease ends.
func (l *lease) watch(ctx context.Context, arm Query[driver.Signal]) (watching, error) {
	var w watching
	w.ctx, w.stop = Both(ctx, l.ctx)
	tooSlow := time.AfterFunc(l.callTimeout(), w.stop)
	err := l.call(ctx, l.ctx, func(context.Context) (err error) {
		w.signal, err = arm(w.ctx, l.port)
		return err
	})
	tooSlow.Stop()
	if err != nil {
		w.stop()
	}
	return w, transient(err)
}

// after runs f and, if that returns true, waits for the signal.
func (w watching) after(f func() bool) bool {
	defer w.stop()
	if !f() {
		return false
	}
	select {
	case <-w.signal:
	case <-w.ctx.Done():
	}
	return true
}
