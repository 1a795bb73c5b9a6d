package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/rig/testserver"
)

// A scaleRun describes what it saw, and fails if that misses the aim.
type scaleRun struct {
	name string
	run  func(ctx context.Context, r *rig) (string, error)
}

var scaleRuns = []scaleRun{
	{"10,000 holds on one session", manyHolds},
	{"1,000 waiters on 50 sessions", longLine},
	{"10,000 waiters on 20 sessions move up", longLineMoves},
	{"1,000 waits on one session", manyWaits},
	{"A crowd of 10,000 on one session", crowds(1)},
	{"A crowd of 10,000 on 20 sessions", crowds(20)},
	{"A large cache", largeCaches},
	{"Eight consumers drain a queue", queueDrains},
	{"A delivery behind items that are not due", delayedDeliveries},
	{"A busy semaphore", busySemaphores},
	{"Many permits at once", manyPermits},
	{"A contended counter", contendedCounters},
	{"A reader passes many", passingReaders},
	{"A 33rd worker takes its partitions", joiningWorkers},
	{"coord locks over 10,000 locks", manyLocksListed},
	{"A move of many nodes", largeMoves},
	{"coord export of 10,000 nodes", manyNodesExported},
}

func scale(ctx context.Context, kinds []testserver.Kind) error {
	var errs []error
	fmt.Print("| Server | Run | Result |\n|---|---|---|\n")
	for _, kind := range kinds {
		for _, s := range scaleRuns {
			if !strings.Contains(s.name, *match) {
				continue
			}
			seen, err := s.on(ctx, kind)
			fmt.Printf("| %s | %s | %s |\n", kind, s.name, seen)
			if err != nil {
				errs = append(errs, fmt.Errorf("%s, %s: %w", kind, s.name, err))
			}
		}
	}
	return errors.Join(errs...)
}

func (s scaleRun) on(ctx context.Context, kind testserver.Kind) (string, error) {
	r, err := newRig(kind, testserver.Options{})
	if err != nil {
		return "", err
	}
	defer r.close()
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	first, err := r.open(ctx, r.Addr()) // On PostgreSQL it makes the schema.
	if err == nil {
		err = first.Close()
	}
	if err != nil {
		return "", err
	}
	return s.run(ctx, r)
}

// openAll opens sessions on one route, as one process would.
func openAll(ctx context.Context, r *rig, n int) ([]coord.Session, error) {
	addr, err := r.route()
	if err != nil {
		return nil, err
	}
	return r.openMany(ctx, addr, n)
}

func pathOf(i int) string { return "/locks/" + strconv.Itoa(i) }

// lockAll asks for n locks at once.
func lockAll(ctx context.Context, s coord.Session, n int) ([]coord.Hold, error) {
	holds := make([]coord.Hold, n)
	var group errgroup.Group
	for i := range holds {
		group.Go(func() (err error) {
			holds[i], err = s.Mutex(pathOf(i)).Lock(ctx)
			return err
		})
	}
	return holds, group.Wait()
}

func releaseAll(holds []coord.Hold) error {
	var group errgroup.Group
	for _, hold := range holds {
		group.Go(hold.Release)
	}
	return group.Wait()
}

func memoryInUse() float64 {
	for range 3 { // Each collection can halve a goroutine's stack.
		runtime.GC()
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

func manyHolds(ctx context.Context, r *rig) (string, error) {
	const n = 10_000
	sessions, err := openAll(ctx, r, 1)
	if err != nil {
		return "", err
	}
	s := sessions[0]
	canary, err := s.Mutex("/canary").Lock(ctx)
	if err != nil {
		return "", err
	}
	sampling, stop := context.WithCancel(ctx)
	defer stop()
	least := make(chan time.Duration, 1)
	go func() {
		left := s.Timeout()
		for ; wait.Sleep(sampling, 10*time.Millisecond) == nil; left = min(left, time.Until(canary.Deadline())) {
		}
		least <- left
	}()

	before, start := memoryInUse(), time.Now()
	holds, err := lockAll(ctx, s, n)
	if err != nil {
		return "", err
	}
	took := time.Since(start)
	if err := wait.Sleep(ctx, s.Timeout()); err != nil {
		return "", err
	}
	each := (memoryInUse() - before) / n / 1024
	err = releaseAll(holds)
	stop()
	left := <-least

	seen := fmt.Sprintf("taken in %.1f s; %.1f KiB each; never less than %.1f s of the %v lease left", took.Seconds(), each, left.Seconds(), s.Timeout())
	switch {
	case err != nil:
	case s.State() != coord.Connected || left < s.Timeout()/2:
		err = fmt.Errorf("a renewal came late; the session is %v", s.State())
	case each >= 16:
		err = errors.New("a hold takes 16 KiB or more")
	}
	return seen, err
}

// awaitLine waits until a line has n participants.
func awaitLine(ctx context.Context, m coord.Mutex, n int) error {
	for {
		line, err := m.Participants(ctx)
		if err != nil || len(line) == n {
			return err
		}
		if err := wait.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

func longLine(ctx context.Context, r *rig) (string, error) {
	sessions, err := openAll(ctx, r, 50)
	if err != nil {
		return "", err
	}
	handOffs := map[int][]time.Duration{}
	for _, n := range []int{100, 1000, 100, 1000, 100, 1000} {
		handOff, err := drain(ctx, sessions, n)
		if err != nil {
			return "", err
		}
		handOffs[n] = append(handOffs[n], handOff)
	}
	short, long := quantile(handOffs[100], 0.5), quantile(handOffs[1000], 0.5)
	if long > 2*short {
		err = errors.New("a hand-off takes more than twice as long")
	}
	return fmt.Sprintf("in order; a hand-off takes %s, and %s with 100 waiters", ms(long), ms(short)), err
}

// drain queues n waiters behind a holder, and returns the mean hand-off.
func drain(ctx context.Context, sessions []coord.Session, n int) (time.Duration, error) {
	const path = "/line"
	first, err := sessions[0].Mutex(path).Lock(ctx)
	if err != nil {
		return 0, err
	}
	var mu sync.Mutex
	var tokens []uint64
	group, ctx := errgroup.WithContext(ctx)
	for i := range n {
		group.Go(func() error {
			return sessions[i%len(sessions)].Mutex(path).Do(ctx, func(_ context.Context, hold coord.Hold) error {
				mu.Lock()
				defer mu.Unlock()
				tokens = append(tokens, hold.Token())
				return nil
			})
		})
		// Neighbours in line are then on different sessions, which is the hard case.
		_ = wait.Sleep(ctx, 2*time.Millisecond)
	}
	err = cmp.Or(awaitLine(ctx, sessions[0].Mutex(path), n+1), wait.Sleep(ctx, 500*time.Millisecond))
	start := time.Now()
	if err := cmp.Or(first.Release(), group.Wait(), err); err != nil {
		return 0, err
	}
	if !slices.IsSorted(tokens) {
		return 0, errors.New("waiters were served out of order")
	}
	return time.Since(start) / time.Duration(n), nil
}

func manyWaits(ctx context.Context, r *rig) (string, error) {
	const n = 1000
	sessions, err := openAll(ctx, r, 2)
	if err != nil {
		return "", err
	}
	holds, err := lockAll(ctx, sessions[0], n)
	if err != nil {
		return "", err
	}
	acquired, freed := make([]time.Time, n), make([]time.Time, n)
	group, ctx := errgroup.WithContext(ctx)
	for i := range n {
		group.Go(func() error {
			_, err := sessions[1].Mutex(pathOf(i)).Lock(ctx)
			acquired[i] = time.Now()
			return err
		})
	}
	for i := 0; i < n && err == nil; i++ {
		err = awaitLine(ctx, sessions[0].Mutex(pathOf(i)), 2)
	}
	for i := 0; i < n && err == nil; i++ {
		freed[i] = time.Now()
		err = holds[i].Release()
	}
	if err := cmp.Or(err, group.Wait()); err != nil {
		return "", err
	}
	delays := make([]time.Duration, n)
	for i := range delays {
		if delays[i] = acquired[i].Sub(freed[i]); delays[i] < 0 {
			return "", errTwoHolders
		}
	}
	return fmt.Sprintf("every wait ended, %s after its release at the median and %s at most", ms(quantile(delays, 0.5)), ms(slices.Max(delays))), nil
}
