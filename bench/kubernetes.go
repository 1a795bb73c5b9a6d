package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/rig/testserver"
)

const (
	handOverLoad   = "hand-over"
	handOverTarget = 50 * time.Millisecond
	// retryPeriod is how often client-go's candidates usually look at their Lease.
	retryPeriod = 2 * time.Second
)

// kubernetes times how long a lock is free after a clean release, with one rival waiting.
func kubernetes(ctx context.Context) error {
	if !wants(testserver.Kubernetes) || !strings.Contains(handOverLoad, *match) {
		return nil
	}
	r, err := newRig(testserver.Kubernetes, testserver.Options{})
	if err != nil {
		return err
	}
	defer r.close()
	fmt.Print("\n| Server | Load | Lock | Runs | Hand-over p50 | Longest | Target | |\n|---|---|---|--:|--:|--:|--:|---|\n")
	for i, side := range []struct {
		name    string
		native  bool
		runs    int
		measure func(ctx context.Context, r *rig, sessions []coord.Session, path string) (time.Duration, error)
	}{
		{"coord", false, 20 * *rounds, handOverToOurs},
		{"coord, native_locks", true, 20 * *rounds, handOverToOurs},
		{"client-go", true, 2 * *rounds, handOverToClientGo},
	} {
		sessions, err := each(r, 2, func(addr string) (coord.Session, error) {
			session, err := coord.Open(ctx, r.URLAt([]string{addr}, "", fmt.Sprint("native_locks=", side.native)))
			if err == nil {
				r.atClose(func() { _ = session.Close() })
			}
			return session, err
		})
		times := make([]time.Duration, side.runs)
		for run := 0; run < side.runs && err == nil; run++ {
			times[run], err = side.measure(ctx, r, sessions, fmt.Sprintf("/lock-%d-%d", i, run))
		}
		if err != nil {
			return fmt.Errorf("%s: %s: %w", r.Kind(), side.name, err)
		}
		median, verdict := quantile(times, 0.5), " | "
		if strings.HasPrefix(side.name, "coord") {
			verdict = ms(handOverTarget) + " | met"
			if median >= handOverTarget {
				verdict = ms(handOverTarget) + " | short"
			}
		}
		fmt.Printf("| %s | %s | %s | %d | %s | %s | %s |\n", r.Kind(), handOverLoad, side.name, side.runs, ms(median), ms(slices.Max(times)), verdict)
	}
	return nil
}

func handOverToOurs(ctx context.Context, _ *rig, sessions []coord.Session, path string) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	holder := sessions[0].Mutex(path)
	hold, err := holder.Lock(ctx)
	if err != nil {
		return 0, err
	}
	var acquired time.Time
	done := make(chan error, 1)
	go func() {
		done <- sessions[1].Mutex(path).Do(ctx, func(context.Context, coord.Hold) error {
			acquired = time.Now()
			return nil
		})
	}()
	err = pollUntil(ctx, func() (bool, error) {
		line, err := holder.Participants(ctx)
		return len(line) == 2, err
	})
	err = errors.Join(err, wait.Sleep(ctx, 100*time.Millisecond)) // Both settle into their watches.
	released := time.Now()
	err = errors.Join(err, hold.Release(), <-done)
	return acquired.Sub(released), err
}

// handOverToClientGo has a kube-scheduler wait, with client-go's usual periods.
func handOverToClientGo(ctx context.Context, r *rig, sessions []coord.Session, path string) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	hold, err := sessions[0].Mutex(path).Lock(ctx)
	if err != nil {
		return 0, err
	}
	defer hold.Release()
	rival, err := r.StartScheduler(path[1:])
	if err != nil {
		return 0, err
	}
	defer rival.Kill() //nolint:errcheck // It also ends with this process.
	err = pollUntil(ctx, func() (bool, error) { return rival.Refusals() > 0, nil })
	err = errors.Join(err, wait.Sleep(ctx, rand.N(2*retryPeriod))) // A release comes at any point between its looks.
	released := time.Now()
	if err := errors.Join(err, hold.Release(), pollUntil(ctx, func() (bool, error) { return rival.HasLed(), nil })); err != nil {
		return 0, err
	}
	lease, err := r.Lease(ctx, path[1:])
	return lease.AcquireTime.Sub(released), err
}

func pollUntil(ctx context.Context, condition func() (bool, error)) error {
	for {
		if met, err := condition(); met || err != nil {
			return err
		}
		if err := wait.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}
