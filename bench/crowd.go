package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// A crowdResult is the cost of waiters that arrive together and give up together.
type crowdResult struct {
	forming, clearing time.Duration
	slowestCancel     time.Duration
	bytes             int64
}

func (c crowdResult) total() time.Duration { return c.forming + c.clearing }

func (c crowdResult) mebibytes() float64 { return float64(c.bytes) / (1 << 20) }

func (c crowdResult) String() string {
	return fmt.Sprintf("in line after %.2f s, gone after %.2f s more, each call back within %d ms, %.1f MiB",
		c.forming.Seconds(), c.clearing.Seconds(), c.slowestCancel.Milliseconds(), c.mebibytes())
}

// crowds compares 10,000 waiters with the median of three runs of 1,000.
func crowds(sessions int) func(context.Context, *rig) (string, error) {
	return func(ctx context.Context, r *rig) (string, error) {
		var results []crowdResult
		// The first only warms the server up.
		for i, waiters := range []int{3000, 1000, 1000, 1000, 10_000} {
			result, err := crowd(ctx, r, fmt.Sprint("/crowd", i), sessions, waiters)
			if err != nil {
				return "", fmt.Errorf("%d waiters: %w", waiters, err)
			}
			results = append(results, result)
		}
		slices.SortFunc(results[1:4], func(a, b crowdResult) int { return int(a.total() - b.total()) })
		few, many := results[2], results[4]
		growth := many.total().Seconds() / few.total().Seconds()
		seen := fmt.Sprintf("%v. With 1,000: %v. Time grows %.1f times", many, few, growth)
		switch {
		case many.mebibytes() >= 300:
			return seen, errors.New("300 MiB or more were moved")
		case many.slowestCancel > 2*time.Second:
			return seen, errors.New("a cancelled call took more than 2 s")
		case growth > 15:
			return seen, errors.New("time grows more than 15 times")
		}
		return seen, nil
	}
}

// crowd lines waiters up behind another session's hold. Each of their sessions has
// a hold of its own, which must last.
func crowd(ctx context.Context, r *rig, path string, sessionCount, waiters int) (result crowdResult, err error) {
	proxy, err := r.proxy()
	if err != nil {
		return result, err
	}
	sessions := make([]coord.Session, 1+sessionCount)
	holds := make([]coord.Hold, len(sessions))
	for i := range sessions {
		if sessions[i], err = r.open(ctx, proxy.Addr()); err != nil {
			return result, err
		}
		defer sessions[i].Close()
		held := path
		if i > 0 {
			held = fmt.Sprint(path, "-other-", i)
		}
		if holds[i], err = sessions[i].Mutex(held).Lock(ctx); err != nil {
			return result, err
		}
	}
	count, err := r.lineCounter(ctx, path)
	if err != nil {
		return result, err
	}

	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	errs := make([]error, waiters)
	var calls sync.WaitGroup
	start := time.Now()
	for i := range waiters {
		calls.Go(func() {
			if _, err := sessions[1+i%sessionCount].Mutex(path).Lock(waiting); !errors.Is(err, context.Canceled) {
				errs[i] = fmt.Errorf("a cancelled Lock returned %v", err) //nolint:errorlint // It may be nil.
			}
		})
	}
	if result.forming, err = awaitLength(ctx, proxy, count, 1+waiters, start); err != nil {
		return result, err
	}
	start = time.Now()
	giveUp()
	calls.Wait()
	result.slowestCancel = time.Since(start)
	if result.clearing, err = awaitLength(ctx, proxy, count, 1, start); err != nil {
		return result, err
	}
	result.bytes = moved(proxy)
	for i, s := range sessions {
		if err := holds[i].Err(); err != nil || s.State() != coord.Connected {
			return result, errors.Join(fmt.Errorf("a session is %v", s.State()), err)
		}
	}
	return result, cmp.Or(errs...)
}

func moved(proxy *faultproxy.Proxy) int64 {
	stats := proxy.Stats()
	return stats.RequestBytes + stats.ReplyBytes
}

// awaitLength returns how long after start the line had a length. A listing would
// slow a long line down, so it lists only when the proxy's traffic has paused, or
// else once a second.
func awaitLength(ctx context.Context, proxy *faultproxy.Proxy, count func() (int, error), want int, start time.Time) (time.Duration, error) {
	for sent, listed := -1, time.Now(); ; {
		if err := wait.Sleep(ctx, 25*time.Millisecond); err != nil {
			return 0, err
		}
		before := sent
		if sent = int(proxy.Stats().RequestBytes); sent != before && time.Since(listed) < time.Second {
			continue
		}
		took := time.Since(start)
		if n, err := count(); err != nil || n == want {
			return took, err
		}
		listed = time.Now()
	}
}

// lineCounter returns a function that counts a line's entries, with no proxy. It uses
// the driver, since Participants would also read each entry's data.
func (r *rig) lineCounter(ctx context.Context, path string) (func() (int, error), error) {
	d, _ := driver.Lookup(r.Kind().Scheme())
	cfg := r.DriverConfig("")
	cfg.Hosts, cfg.SessionTimeout, cfg.Logger = r.Addrs(), time.Minute, slog.New(slog.DiscardHandler)
	conn, err := d.Connect(cfg)
	if err != nil {
		return nil, err
	}
	r.atClose(func() { _ = conn.Close() })
	lease, err := conn.OpenLease(ctx, func(error) {})
	if err != nil {
		return nil, err
	}
	r.atClose(func() { _ = lease.Close(ctx) })
	return func() (int, error) {
		line, err := lease.List(ctx, path, 0)
		return len(line), err
	}, nil
}
