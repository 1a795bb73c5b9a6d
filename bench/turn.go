package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// warmUp is the start of a turn that is not counted, while the line forms.
const warmUp = 200 * time.Millisecond

// A turn is one side's result under one load.
type turn struct {
	rate        float64         // acquisitions a second
	handOffs    []time.Duration // from the start of a release to the next acquisition
	longestWait time.Duration
}

var errTwoHolders = errors.New("two holders at once")

// contend has each locker take and release one lock, with no work in between.
func contend(ctx context.Context, path string, lockers []locker) (turn, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var (
		mu       sync.Mutex
		result   turn
		held     bool
		released time.Time
	)
	from := time.Now().Add(warmUp)
	until := from.Add(*window)
	enter := func(asked time.Time) {
		mu.Lock()
		defer mu.Unlock()
		if held {
			fail(errTwoHolders)
		}
		held = true
		now := time.Now()
		if now.After(from) && now.Before(until) && !released.IsZero() {
			result.handOffs = append(result.handOffs, now.Sub(released))
		}
		if now.After(from) {
			result.longestWait = max(result.longestWait, now.Sub(asked))
		}
	}
	exit := func() {
		mu.Lock()
		defer mu.Unlock()
		held, released = false, time.Now()
	}

	// api.Lock's waiters sleep for 5 s when they lose a race, so some never get a turn.
	waiting, cancel := context.WithDeadline(ctx, until.Add(2*time.Second))
	defer cancel()
	var contenders sync.WaitGroup
	for _, lock := range lockers {
		contenders.Go(func() {
			for asked := time.Now(); asked.Before(until) && ctx.Err() == nil; asked = time.Now() {
				unlock, err := lock(waiting, path)
				if errors.Is(err, context.DeadlineExceeded) {
					mu.Lock()
					defer mu.Unlock()
					result.longestWait = max(result.longestWait, time.Since(asked))
					return
				}
				if err == nil {
					enter(asked)
					exit()
					err = unlock()
				}
				if err != nil {
					fail(err)
				}
			}
		})
	}
	contenders.Wait()
	result.rate = float64(len(result.handOffs)) / window.Seconds()
	return result, context.Cause(ctx)
}

// quantile returns the value that a share q of the values do not exceed.
func quantile[T float64 | time.Duration](values []T, q float64) T {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}
