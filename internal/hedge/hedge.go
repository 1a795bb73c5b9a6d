// Package hedge finds a host that answers, without waiting out those that are silent.
package hedge

import (
	"context"
	"errors"
	"time"
)

// Stagger is how long a try runs before the next starts beside it. Two silent hosts
// then cost less than a third of a second.
const Stagger = 150 * time.Millisecond

// First calls try with 0, 1 and so on below n, each after Stagger or as soon as
// another has failed. It returns the first success, or else all the errors.
//
// It returns only when every try has, and gives any later success to discard. A
// try's context ends by then, so what it makes must not depend on that.
func First[T any](ctx context.Context, n int, try func(ctx context.Context, i int) (T, error), discard func(T)) (T, error) {
	return Staggered(ctx, n, Stagger, try, discard)
}

// Staggered is [First] with another time between the tries.
func Staggered[T any](ctx context.Context, n int, headStart time.Duration, try func(ctx context.Context, i int) (T, error), discard func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result)
	var winner *T
	var errs []error
	for started, running := 0, 0; ; {
		var stagger <-chan time.Time
		if started < n && (started == 0 || ctx.Err() == nil) {
			go func(i int) {
				value, err := try(ctx, i)
				results <- result{value, err}
			}(started)
			started, running, stagger = started+1, running+1, time.After(headStart)
		}
		if running == 0 {
			break
		}
		select {
		case <-stagger:
		case r := <-results:
			switch running--; {
			case r.err != nil:
				errs = append(errs, r.err)
			case winner == nil:
				winner = &r.value
				cancel()
			default:
				discard(r.value)
			}
		}
	}
	if winner == nil {
		return *new(T), errors.Join(errs...)
	}
	return *winner, nil
}
