package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/recipes/semaphore"
	"github.com/coord/coord/rig/testserver"
)

const semaphoreLoad = "semaphore"

// semaphores measures how much of a semaphore is in use when its holds are short.
func semaphores(ctx context.Context, kinds []testserver.Kind) error {
	if len(kinds) == 0 || !strings.Contains(semaphoreLoad, *match) {
		return nil
	}
	fmt.Print("\n| Server | Semaphore | In use | Target | |\n|---|---|--:|--:|---|\n")
	for _, kind := range kinds {
		run := &semaphoreRun{permits: 100, hold: 100 * time.Millisecond, warmUp: 3 * time.Second, window: time.Duration(*rounds) * *window, aim: 0.6}
		use, err := run.onServer(ctx, kind)
		if err != nil {
			return fmt.Errorf("%s, %s: %w", kind, semaphoreLoad, err)
		}
		fmt.Printf("| %s | %d permits held for %v | %.0f%% | %.0f%% | %s |\n", kind, run.permits, run.hold, 100*use, 100*run.aim, metOrShort(use >= run.aim))
	}
	return nil
}

func busySemaphores(ctx context.Context, r *rig) (string, error) {
	var seen []string
	var errs []error
	for _, run := range []*semaphoreRun{
		{permits: 100, hold: 2 * time.Second, window: 6 * time.Second, aim: 0.9},
		{permits: 1000, hold: 20 * time.Second, window: 10 * time.Second},
	} {
		use, each, err := run.metered(ctx, r)
		if err == nil && use < run.aim {
			err = fmt.Errorf("less than %.0f%% of the permits are in use", 100*run.aim)
		}
		seen = append(seen, fmt.Sprintf("%d permits held for %v: %.0f%% in use, and one is acquired in %v", run.permits, run.hold, 100*use, each))
		errs = append(errs, err)
	}
	return strings.Join(seen, ". "), errors.Join(errs...)
}

// A semaphoreRun has two workers for each permit, on 20 sessions.
type semaphoreRun struct {
	permits      int
	hold, window time.Duration
	warmUp       time.Duration // or one hold, if that is longer
	aim          float64

	mu       sync.Mutex
	inUse    int
	acquired int
}

func (s *semaphoreRun) count(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inUse, s.acquired = s.inUse+change, s.acquired+max(change, 0)
}

func (s *semaphoreRun) sample() (inUse, acquired int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inUse, s.acquired
}

const semaphoreSessions = 20

// onServer runs on a server of its own, where each session stands for a host.
func (s *semaphoreRun) onServer(ctx context.Context, kind testserver.Kind) (use float64, _ error) {
	r, err := newRig(kind, testserver.Options{RaiseLimits: true})
	if err != nil {
		return 0, err
	}
	defer r.close()
	sessions, err := each(r, semaphoreSessions, func(addr string) (coord.Session, error) { return r.open(ctx, addr) })
	if err != nil {
		return 0, err
	}
	use, _, err = s.on(ctx, sessions, func(sample func() error) (cost, error) { return cost{}, sample() })
	return use, err
}

// metered also returns the cost of a permit.
func (s *semaphoreRun) metered(ctx context.Context, r *rig) (use float64, each cost, _ error) {
	route, sessions, err := r.meteredSessions(ctx, semaphoreSessions)
	if err != nil {
		return 0, each, err
	}
	defer closeAll(sessions)
	return s.on(ctx, sessions, route.measure)
}

// on returns the mean share of the permits that is in use, from when the first are released.
func (s *semaphoreRun) on(ctx context.Context, sessions []coord.Session, measure func(func() error) (cost, error)) (use float64, each cost, _ error) {
	working, stop := context.WithCancel(ctx)
	defer stop()
	workers, working := errgroup.WithContext(working)
	for i := range 2 * s.permits {
		sem, err := semaphore.New(sessions[i%len(sessions)], fmt.Sprint("/busy", s.hold), s.permits)
		if err != nil {
			return 0, each, err
		}
		workers.Go(func() error { return s.work(working, sem) })
	}
	_ = wait.Sleep(working, max(s.hold, s.warmUp))

	_, before := s.sample()
	var sum, samples int
	total, _ := measure(func() error {
		for end := time.Now().Add(s.window); time.Now().Before(end) && wait.Sleep(working, 5*time.Millisecond) == nil; samples++ {
			inUse, _ := s.sample()
			sum += inUse
		}
		return nil
	})
	_, after := s.sample()
	stop()
	if err := workers.Wait(); !errors.Is(err, context.Canceled) {
		return 0, each, err
	}
	return float64(sum) / float64(samples*s.permits), total.per(max(after-before, 1)), ctx.Err()
}

func (s *semaphoreRun) work(ctx context.Context, sem *semaphore.Semaphore) error {
	for {
		hold, err := sem.Acquire(ctx, 1)
		if err != nil {
			return err
		}
		s.count(+1)
		_ = wait.Sleep(ctx, s.hold)
		inUse, _ := s.sample()
		s.count(-1)
		if err := hold.Release(); err != nil {
			return err
		}
		if inUse > s.permits {
			return errTwoHolders
		}
	}
}

func manyPermits(ctx context.Context, r *rig) (string, error) {
	var few cost
	return atSizes([]int{100, 1000}, "permits", func(n int) (string, error) {
		route, sessions, err := r.meteredSessions(ctx, 1)
		if err != nil {
			return "", err
		}
		defer closeAll(sessions)
		sem, err := semaphore.New(sessions[0], fmt.Sprint("/many", n), n)
		if err != nil {
			return "", err
		}
		took, err := route.measure(func() error {
			_, err := sem.Acquire(ctx, n)
			return err
		})
		if few == (cost{}) {
			few = took
		}
		if err == nil && (took.bytes > 15*few.bytes || took.requests > 15*few.requests) {
			err = errors.New("ten times the permits cost more than 15 times as much")
		}
		return took.String(), err
	})
}
