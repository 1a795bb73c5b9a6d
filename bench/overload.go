package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/recipes/multilock"
	"github.com/coord/coord/recipes/semaphore"
	"github.com/coord/coord/rig/testserver"
)

// An overload is more callers than can be served in time. Each gives up after a while, and tries again at once.
type overload struct {
	name     string
	sessions int
	patience time.Duration
	cancels  bool // the callers have no deadline, and are cancelled instead
	acquire  func(context.Context, coord.Session) (coord.Hold, error)
}

const overloadHold = 2 * time.Millisecond

var overloads = []overload{
	{"overload, new paths", 1, 30 * time.Millisecond, false, oneOf(1 << 60)},
	{"overload, 200 orders", 4, 250 * time.Millisecond, false, oneOf(200)},
	{"overload, 200 orders, cancelled", 20, 250 * time.Millisecond, true, oneOf(200)},
	{"overload, two orders at once", 4, 250 * time.Millisecond, false, twoOrders},
	{"overload, a single lock", 20, 500 * time.Millisecond, false, oneOf(1)},
	{"overload, 10 permits", 4, 250 * time.Millisecond, false, oneOfTenPermits},
}

func anyOrder(of int) string { return fmt.Sprint("/orders/", rand.N(of)) }

func oneOf(orders int) func(context.Context, coord.Session) (coord.Hold, error) {
	return func(ctx context.Context, s coord.Session) (coord.Hold, error) {
		return s.Mutex(anyOrder(orders)).Lock(ctx)
	}
}

func twoOrders(ctx context.Context, s coord.Session) (coord.Hold, error) {
	both, err := multilock.New(s, []string{anyOrder(1000) + "a", anyOrder(1000) + "b"})
	if err != nil {
		return nil, err
	}
	return both.Lock(ctx)
}

func oneOfTenPermits(ctx context.Context, s coord.Session) (coord.Hold, error) {
	sem, err := semaphore.New(s, "/permits", 10)
	if err != nil {
		return nil, err
	}
	return sem.Acquire(ctx, 1)
}

const overloadHead = `
| Server | Load | Sessions | Patience | Per second, if 100 callers wait | If 1,000 wait | If 1,000 give up | Ratio of those two | A bystander's longest wait |
|---|---|--:|--:|--:|--:|--:|--:|--:|
`

func pastCapacity(ctx context.Context, kinds []testserver.Kind) error {
	head := overloadHead
	for _, kind := range kinds {
		for _, l := range overloads {
			if !strings.Contains(l.name, *match) {
				continue
			}
			fmt.Print(head)
			head = ""
			if err := l.measure(ctx, kind); err != nil {
				return fmt.Errorf("%s, %s: %w", kind, l.name, err)
			}
		}
	}
	return nil
}

func (l overload) measure(ctx context.Context, kind testserver.Kind) error {
	r, err := newRig(kind, testserver.Options{RaiseLimits: true})
	if err != nil {
		return err
	}
	defer r.close()
	sessions, err := each(r, l.sessions, func(addr string) (coord.Session, error) { return r.open(ctx, addr) })
	if err != nil {
		return err
	}
	patient := l
	patient.patience = time.Minute
	few, _, errFew := patient.run(ctx, sessions, 100)
	many, _, errMany := patient.run(ctx, sessions, 1000)
	rate, longest, err := l.run(ctx, sessions, 1000)
	if err = errors.Join(errFew, errMany, err); err == nil {
		fmt.Printf("| %s | %s | %d | %v | %.0f | %.0f | %.0f | %.2f | %d ms |\n", kind, l.name, l.sessions, l.patience, few, many, rate, rate/many, longest.Milliseconds())
	}
	return err
}

// run returns the holds in a second, and the longest wait of one more caller, who has a lock to itself.
func (l overload) run(ctx context.Context, sessions []coord.Session, callers int) (rate float64, longest time.Duration, _ error) {
	window := time.Duration(*rounds) * *window
	from := time.Now().Add(2 * time.Second)
	until := from.Add(window)
	var served atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for i := range callers {
		group.Go(func() error {
			time.Sleep(rand.N(min(l.patience, time.Second))) // Callers in step would leave the server pauses.
			for time.Now().Before(until) && ctx.Err() == nil {
				got, err := l.try(ctx, sessions[i%len(sessions)])
				if err != nil {
					return err
				}
				if now := time.Now(); got && now.After(from) && now.Before(until) {
					served.Add(1)
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		for _ = wait.Sleep(ctx, time.Until(from)); time.Now().Before(until); _ = wait.Sleep(ctx, 50*time.Millisecond) {
			asked := time.Now()
			hold, err := sessions[0].Mutex("/bystander").Lock(context.WithoutCancel(ctx))
			if longest = max(longest, time.Since(asked)); err != nil {
				return err
			}
			if err := hold.Release(); err != nil || ctx.Err() != nil {
				return err
			}
		}
		return nil
	})
	err := group.Wait()
	return float64(served.Load()) / window.Seconds(), longest, err
}

func (l overload) try(ctx context.Context, session coord.Session) (got bool, _ error) {
	var giveUp context.CancelFunc
	if l.cancels {
		ctx, giveUp = context.WithCancel(ctx)
		defer time.AfterFunc(l.patience, giveUp).Stop()
	} else {
		ctx, giveUp = context.WithTimeout(ctx, l.patience)
	}
	defer giveUp()
	hold, err := l.acquire(ctx, session)
	switch {
	case err == nil:
		time.Sleep(overloadHold)
		return true, hold.Release()
	case ctx.Err() != nil:
		return false, nil
	}
	return false, err
}
