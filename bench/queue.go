package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/rig/testserver"
)

// itemData is one item of a few bytes, as a queue stores it.
const itemData = "\x00\x01\x00\x01\x01\x00\x00\x00\x04work\x02"

// fillQueue makes a queue whose items have one tag in their names.
func fillQueue(ctx context.Context, r *rig, path, tag string, items int) error {
	paths := []string{path}
	for i := range items {
		paths = append(paths, fmt.Sprintf("%s/queue-%s%010d", path, tag, i))
	}
	return r.Fill(ctx, itemData, paths...)
}

func queueDrains(ctx context.Context, r *rig) (string, error) {
	return atSizes([]int{1000, 10_000}, "items", func(items int) (string, error) {
		one, err := drainQueue(ctx, r, items, 1)
		if err != nil {
			return "", err
		}
		eight, err := drainQueue(ctx, r, items, 8)
		if err != nil {
			return "", err
		}
		gain := float64(one.time) / float64(eight.time)
		switch {
		case gain < 3:
			err = errors.New("eight are not three times as fast as one")
		case eight.requests > 2*one.requests:
			err = errors.New("eight need more than twice the requests")
		}
		return fmt.Sprintf("an item takes one consumer %v, and eight %v, which is %.1f times as fast", one, eight, gain), err
	})
}

// drainQueue returns the cost of each of the first thousand items. Each consumer has a session.
func drainQueue(ctx context.Context, r *rig, items, consumers int) (cost, error) {
	const counted = 1000
	path := fmt.Sprint("/queue", items, "-", consumers)
	if err := fillQueue(ctx, r, path, "", items); err != nil {
		return cost{}, err
	}
	route, sessions, err := r.meteredSessions(ctx, consumers)
	if err != nil {
		return cost{}, err
	}
	defer closeAll(sessions)
	var begun atomic.Int32
	total, err := route.measure(func() error {
		group, ctx := errgroup.WithContext(ctx)
		for _, s := range sessions {
			group.Go(func() error {
				q, err := queue.NewFIFO(s, path)
				for err == nil && begun.Add(1) <= counted {
					err = consume(ctx, q.Take)
				}
				return err
			})
		}
		return group.Wait()
	})
	return total.per(counted), err
}

func consume(ctx context.Context, take func(context.Context) (*queue.Item, error)) error {
	item, err := take(ctx)
	if err != nil {
		return err
	}
	return item.Ack(ctx)
}

func delayedDeliveries(ctx context.Context, r *rig) (string, error) {
	var least cost
	return atSizes([]int{100, 1000, 10_000}, "not due", func(notDue int) (string, error) {
		each, err := deliverBehind(ctx, r, notDue)
		if least == (cost{}) {
			least = each
		}
		// The consumers race, so their requests vary a little.
		if err == nil && r.Kind() != testserver.Consul && (each.bytes > 1.25*least.bytes || each.requests > 1.25*least.requests) {
			err = errors.New("the items that are not due add to the cost")
		}
		return each.String(), err
	})
}

// deliverBehind returns what four waiting consumers spend on each item that falls due.
func deliverBehind(ctx context.Context, r *rig, notDue int) (cost, error) {
	const warmUp, counted = 10, 50
	path := fmt.Sprint("/delayed", notDue)
	if err := fillQueue(ctx, r, path, fmt.Sprintf("|%X|", time.Now().Add(time.Hour).UnixMilli()), notDue); err != nil {
		return cost{}, err
	}
	route, sessions, err := r.meteredSessions(ctx, 4)
	if err != nil {
		return cost{}, err
	}
	defer closeAll(sessions)
	direct, err := r.open(ctx, r.Addr())
	if err != nil {
		return cost{}, err
	}
	producer, err := queue.NewDelay(direct, path)
	if err != nil {
		return cost{}, err
	}

	ctx, stop := context.WithCancel(ctx)
	var consumers errgroup.Group
	defer consumers.Wait() //nolint:errcheck // Each has sent its error.
	defer stop()
	results := make(chan error, warmUp+counted+len(sessions))
	for _, s := range sessions {
		consumers.Go(func() error { return consumeDelayed(ctx, s, path, results) })
	}
	deliver := func(items int) (err error) {
		for i := 0; i < items && err == nil; i++ {
			if err = producer.Put(ctx, []byte("work"), time.Now()); err == nil {
				err = <-results
			}
		}
		return err
	}
	if err := errors.Join(wait.Sleep(ctx, time.Second), deliver(warmUp)); err != nil {
		return cost{}, err
	}
	total, err := route.measure(func() error { return deliver(counted) })
	return total.per(counted), err
}

func consumeDelayed(ctx context.Context, s coord.Session, path string, results chan<- error) error {
	q, err := queue.NewDelay(s, path)
	for err == nil {
		if err = consume(ctx, q.Take); err == nil {
			results <- nil
		}
	}
	results <- err
	return err
}
