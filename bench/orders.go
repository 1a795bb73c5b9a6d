package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/rig/testserver"
)

// An orderLoad is callers that each take a lock for one order after another, so every path is new.
type orderLoad struct {
	name              string
	callers, sessions int
	hold              time.Duration
	targets           map[string]float64 // ours over another lock, by its name
}

var orderLoads = []orderLoad{
	{"new paths, 1 caller", 1, 1, 0, nil},
	{"new paths, 16 callers", 16, 1, 0, nil},
	{"new paths, 256 callers", 256, 1, 0, map[string]float64{"zk.Lock": 4, "concurrency.Mutex": 1.5, "api.Lock": 6, advisoryLock: 1}},
	{"new paths, 20 sessions", 60, 20, 0, map[string]float64{leaseRow: 0.6}},
	{"new paths, 4096 callers", 4096, 1, 0, nil},
	{"new paths, held 100 ms", 1024, 1, 100 * time.Millisecond, nil},
}

// crowded reports whether the load has more callers than the other locks have connections for. Only coord is measured then.
func (l orderLoad) crowded() bool { return l.callers > 1000 }

const ordersHead = `
| Server | Load | Lock | Per second | Spread | p50 | p99 | Allocations | coord over it | Target | |
|---|---|---|--:|--:|--:|--:|--:|--:|--:|---|
`

// An orderSide opens one of a lock's sessions, which so many callers will share.
type orderSide struct {
	name string
	open func(addr string, callers int) (locker, error)
}

// An orderTurn is one side's result under an orderLoad.
type orderTurn struct {
	rate        float64         // locks taken and released in a second
	waits       []time.Duration // for the lock
	allocations float64         // for each lock, in this whole process
}

func orders(ctx context.Context, kinds []testserver.Kind) error {
	chosen := slices.DeleteFunc(slices.Clone(orderLoads), func(l orderLoad) bool { return !strings.Contains(l.name, *match) })
	if len(chosen) == 0 || len(kinds) == 0 {
		return nil
	}
	fmt.Print(ordersHead)
	for _, kind := range kinds {
		for _, l := range chosen {
			if err := l.measure(ctx, kind); err != nil {
				return fmt.Errorf("%s, %s: %w", kind, l.name, err)
			}
		}
	}
	return nil
}

func orderSides(ctx context.Context, r *rig) []orderSide {
	ours := orderSide{"coord", func(addr string, _ int) (locker, error) {
		session, err := r.open(ctx, addr)
		return ourLocker(session), err
	}}
	if r.Kind() == testserver.Postgres {
		pooled := func(name, lock, unlock string) orderSide {
			return orderSide{name, func(addr string, callers int) (locker, error) {
				return openPool(ctx, r, addr, min(callers, poolSize), lock, unlock)
			}}
		}
		return []orderSide{ours, pooled(advisoryLock, takeAdvisory, freeAdvisory), pooled(leaseRow, takeRow, freeRow)}
	}
	theirs := stock[r.Kind()]
	return []orderSide{ours, {theirs.name, func(addr string, _ int) (locker, error) {
		client, err := theirs.open(ctx, r, addr)
		return client.lock, err
	}}}
}

// measure has a server of its own, since some stock locks leave a node for each path.
func (l orderLoad) measure(ctx context.Context, kind testserver.Kind) error {
	r, err := newRig(kind, testserver.Options{RaiseLimits: true})
	if err != nil {
		return err
	}
	defer r.close()
	sides := orderSides(ctx, r)
	if l.crowded() {
		sides = sides[:1]
	}
	sessions := make([][]locker, len(sides))
	for i, s := range sides {
		sessions[i], err = each(r, l.sessions, func(addr string) (locker, error) { return s.open(addr, l.callers/l.sessions) })
		if err != nil {
			return err
		}
	}
	turns := make([][]orderTurn, len(sides))
	for round := range *rounds + 1 {
		for n := range sides {
			i := (n + round) % len(sides)
			t, err := l.run(ctx, fmt.Sprintf("/orders%d-%d/", i, round), sessions[i])
			if err != nil {
				return fmt.Errorf("%s: %w", sides[i].name, err)
			}
			if round > 0 { // A JVM compiles as it runs.
				turns[i] = append(turns[i], t)
			}
		}
	}
	l.print(kind, sides, turns)
	return nil
}

func (l orderLoad) run(ctx context.Context, dir string, sessions []locker) (orderTurn, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var numbers atomic.Int64
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	from := time.Now().Add(warmUp)
	if l.crowded() { // Its calls take so long that the first are all under way together.
		from = from.Add(time.Second)
	}
	until := from.Add(*window)
	waits := make([][]time.Duration, l.callers)
	var callers sync.WaitGroup
	for i := range l.callers {
		callers.Go(func() {
			for asked := time.Now(); asked.Before(until) && ctx.Err() == nil; {
				unlock, err := sessions[i%len(sessions)](ctx, dir+strconv.FormatInt(numbers.Add(1), 10))
				waited := time.Since(asked)
				if err == nil {
					time.Sleep(l.hold)
					err = unlock()
				}
				if err != nil {
					fail(err)
				}
				if asked = time.Now(); asked.After(from) && asked.Before(until) {
					waits[i] = append(waits[i], waited)
				}
			}
		})
	}
	callers.Wait()
	runtime.ReadMemStats(&after)
	all := slices.Concat(waits...)
	return orderTurn{
		rate: float64(len(all)) / window.Seconds(), waits: all,
		allocations: float64(after.Mallocs-before.Mallocs) / float64(numbers.Load()),
	}, context.Cause(ctx)
}

func (l orderLoad) print(kind testserver.Kind, sides []orderSide, turns [][]orderTurn) {
	var ours float64
	for i, s := range sides {
		var rates, allocations []float64
		var waits []time.Duration
		for _, t := range turns[i] {
			rates, allocations, waits = append(rates, t.rate), append(allocations, t.allocations), append(waits, t.waits...)
		}
		rate, compared := quantile(rates, 0.5), " | | "
		if i == 0 {
			ours = rate
		} else {
			compared = fmt.Sprintf("%.2f | %s", ours/rate, verdict(ours/rate, l.targets[s.name]))
		}
		fmt.Printf("| %s | %s | %s | %.0f | %.0f–%.0f | %s | %s | %.0f | %s |\n", kind, l.name, s.name, rate, slices.Min(rates), slices.Max(rates),
			ms(quantile(waits, 0.5)), ms(quantile(waits, 0.99)), quantile(allocations, 0.5), compared)
	}
}
