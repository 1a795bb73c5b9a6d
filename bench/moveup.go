package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
)

// handOffCosts has the time and the bytes of each of some hand-offs.
type handOffCosts struct {
	times []time.Duration
	bytes []int64
}

func (c handOffCosts) medianBytes() int64 {
	return slices.Sorted(slices.Values(c.bytes))[len(c.bytes)/2]
}

func (c handOffCosts) String() string {
	var total int64
	for _, n := range c.bytes {
		total += n
	}
	return fmt.Sprintf("%s and %.1f KiB at the median, %.1f MiB for the first %d",
		ms(quantile(c.times, 0.5)), float64(c.medianBytes())/1024, float64(total)/(1<<20), len(c.bytes))
}

// longLineMoves compares the first hand-offs in a line of 10,000 with those in one of
// 1,000. It judges the median, since the total includes the one listing by which each
// session learns the places of all its waiters, and that serves the whole line.
func longLineMoves(ctx context.Context, r *rig) (string, error) {
	few, err := firstHandOffs(ctx, r, 1000)
	if err != nil {
		return "", err
	}
	many, err := firstHandOffs(ctx, r, 10_000)
	if err != nil {
		return "", err
	}
	if many.medianBytes() > 2*few.medianBytes() {
		err = errors.New("a hand-off moves more than twice the bytes")
	}
	return fmt.Sprintf("a hand-off takes %v. With 1,000: %v", many, few), err
}

func firstHandOffs(ctx context.Context, r *rig, waiters int) (costs handOffCosts, err error) {
	const sessionCount, counted = 20, 500
	path := fmt.Sprint("/line", waiters)
	proxy, err := r.proxy()
	if err != nil {
		return costs, err
	}
	sessions := make([]coord.Session, sessionCount)
	for i := range sessions {
		if sessions[i], err = r.open(ctx, proxy.Addr()); err != nil {
			return costs, err
		}
		defer sessions[i].Close()
	}
	count, err := r.lineCounter(ctx, path)
	if err != nil {
		return costs, err
	}
	first, err := sessions[0].Mutex(path).Lock(ctx)
	if err != nil {
		return costs, err
	}

	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var mu sync.Mutex
	var last time.Time
	var before int64
	note := func(context.Context, coord.Hold) error {
		mu.Lock()
		defer mu.Unlock()
		if len(costs.times) == counted {
			giveUp()
			return nil
		}
		now, bytes := time.Now(), moved(proxy)
		costs.times, costs.bytes = append(costs.times, now.Sub(last)), append(costs.bytes, bytes-before)
		last, before = now, bytes
		return nil
	}
	var calls sync.WaitGroup
	for i := range waiters {
		calls.Go(func() { _ = sessions[i%sessionCount].Mutex(path).Do(waiting, note) })
		if i < counted { // Neighbours near the head are then on different sessions.
			_ = wait.Sleep(ctx, 2*time.Millisecond)
		}
	}
	if _, err := awaitLength(ctx, proxy, count, 1+waiters, time.Now()); err != nil {
		return costs, err
	}
	last, before = time.Now(), moved(proxy)
	err = first.Release()
	if calls.Wait(); len(costs.times) < counted {
		err = errors.New("the line has not moved up")
	}
	return costs, err
}
