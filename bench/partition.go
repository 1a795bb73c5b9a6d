package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/recipes/partition"
	"github.com/coord/coord/rig/testserver"
)

// joiningWorkers has a 33rd worker join 32, over 1,024 partitions and over a tenth of them.
func joiningWorkers(ctx context.Context, r *rig) (string, error) {
	// The workers stand for many hosts, and Consul limits the connections from one.
	r, err := newRig(r.Kind(), testserver.Options{RaiseLimits: true})
	if err != nil {
		return "", err
	}
	defer r.close()
	var costs []cost
	seen, err := atSizes([]int{102, 1024}, "partitions", func(count int) (string, error) {
		c, err := joinFleet(ctx, r, count)
		costs = append(costs, c)
		return fmt.Sprintf("%d move in %v", count/33, c), err
	})
	switch few, many := costs[0], costs[1]; {
	case err != nil:
	case many.time >= 2*time.Second:
		err = errors.New("it takes 2 s or more to settle")
	case many.requests > 15*few.requests || many.bytes > 15*few.bytes:
		err = errors.New("ten times the partitions cost more than 15 times as much")
	}
	return seen, err
}

// joinFleet returns the median cost of three joins. The time runs until the newcomer has its
// share. Requests and bytes are counted for a little longer, while the watches are set again.
func joinFleet(ctx context.Context, r *rig, count int) (_ cost, err error) {
	const workers, tries, aftermath = 32, 3, 500 * time.Millisecond
	route, sessions, err := meteredHosts(ctx, r, workers+1)
	if err != nil {
		return cost{}, err
	}
	defer closeAll(sessions)
	ctx, stop := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	defer func() {
		stop()
		err = errors.Join(err, group.Wait())
	}()
	owners := &partitionOwners{of: map[int]int{}}
	start := func(ctx context.Context, worker int) {
		group.Go(func() error {
			return partition.Run(ctx, sessions[worker], fmt.Sprint("/partitions", count), partition.Config{
				ID: fmt.Sprint("worker-", worker), Count: count, Own: owners.own(worker),
			})
		})
	}
	for worker := range workers {
		start(ctx, worker)
	}

	var times []time.Duration
	var requests, bytes []float64
	for range tries {
		if err := errors.Join(owners.await(ctx, count, workers), wait.Sleep(ctx, time.Second)); err != nil {
			return cost{}, err
		}
		joined, leave := context.WithCancel(ctx)
		before, began := owners.starts(), time.Now()
		c, err := route.measure(func() error {
			start(joined, workers)
			err := owners.await(ctx, count, workers+1)
			times = append(times, time.Since(began))
			return errors.Join(err, wait.Sleep(ctx, aftermath))
		})
		moves := owners.starts() - before
		leave()
		if err != nil {
			return cost{}, err
		}
		if want := count / (workers + 1); moves != want {
			return cost{}, fmt.Errorf("%d partitions moved, want %d", moves, want)
		}
		requests, bytes = append(requests, c.requests), append(bytes, c.bytes)
	}
	slices.Sort(requests)
	slices.Sort(bytes)
	return cost{quantile(times, 0.5), requests[tries/2], bytes[tries/2]}, nil
}

// meteredHosts returns n sessions behind one meter, each with a proxy of its own.
func meteredHosts(ctx context.Context, r *rig, n int) (*meteredRoute, []coord.Session, error) {
	route, err := r.metered()
	if err != nil {
		return nil, nil, err
	}
	sessions := make([]coord.Session, n)
	for i := range sessions {
		proxy, err := faultproxy.New(route.meter.Addr())
		if err != nil {
			return nil, nil, err
		}
		proxy.Delay(*delay)
		r.atClose(proxy.Close)
		if sessions[i], err = r.open(ctx, proxy.Addr()); err != nil {
			return nil, nil, err
		}
	}
	return route, sessions, nil
}

// partitionOwners knows which worker's Own is running for each partition.
type partitionOwners struct {
	mu      sync.Mutex
	of      map[int]int
	started int
	overlap bool
}

func (o *partitionOwners) own(worker int) func(context.Context, int, coord.Hold) {
	return func(ctx context.Context, n int, _ coord.Hold) {
		o.mu.Lock()
		_, taken := o.of[n]
		o.of[n], o.started, o.overlap = worker, o.started+1, o.overlap || taken
		o.mu.Unlock()
		<-ctx.Done()
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.of, n)
	}
}

func (o *partitionOwners) starts() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.started
}

// await waits until the first so many workers share all partitions evenly.
func (o *partitionOwners) await(ctx context.Context, count, workers int) error {
	for {
		loads := make([]int, workers+1)
		o.mu.Lock()
		for _, worker := range o.of {
			loads[worker]++
		}
		all, overlap := len(o.of) == count && loads[workers] == 0, o.overlap
		o.mu.Unlock()
		if overlap {
			return errTwoHolders
		}
		if all && slices.Max(loads[:workers])-slices.Min(loads[:workers]) <= 1 {
			return nil
		}
		if err := wait.Sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}
