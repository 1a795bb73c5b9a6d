package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/recipes/rwlock"
	"github.com/coord/coord/rig/testserver"
)

// passingReaders measures Consul against an etcd of its own.
func passingReaders(ctx context.Context, r *rig) (string, error) {
	return atSizes([]int{1000, 10_000}, "readers", func(readers int) (string, error) {
		took, err := passReaders(ctx, r, readers)
		seen := fmt.Sprintf("%.0f requests, %.0f KiB", took.requests, took.bytes/1024)
		if err != nil || r.Kind() != testserver.Consul {
			return seen, err
		}
		etcd, err := newRig(testserver.Etcd, testserver.Options{})
		if err != nil {
			return seen, err
		}
		defer etcd.close()
		other, err := passReaders(ctx, etcd, readers)
		if err == nil && took.bytes > 10*other.bytes {
			err = errors.New("it moves more than ten times what etcd does")
		}
		return fmt.Sprintf("%s, which is %.1f times etcd's", seen, took.bytes/other.bytes), err
	})
}

// passReaders returns what 20 sessions move when one more reader comes and goes.
func passReaders(ctx context.Context, r *rig, readers int) (cost, error) {
	const aftermath = time.Second
	route, sessions, err := r.meteredSessions(ctx, 20)
	if err != nil {
		return cost{}, err
	}
	defer closeAll(sessions)
	read := func(s coord.Session) (coord.Hold, error) {
		lock, err := rwlock.New(s, fmt.Sprint("/read", readers))
		if err != nil {
			return nil, err
		}
		return lock.Reader().Lock(ctx)
	}
	var group errgroup.Group
	for i := range readers {
		group.Go(func() error {
			_, err := read(sessions[i%len(sessions)])
			return err
		})
	}
	if err := errors.Join(group.Wait(), wait.Sleep(ctx, aftermath)); err != nil {
		return cost{}, err
	}
	return route.cheapest(3, func() error {
		hold, err := read(sessions[0])
		if err != nil {
			return err
		}
		return errors.Join(hold.Release(), wait.Sleep(ctx, aftermath))
	})
}
