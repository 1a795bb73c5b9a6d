package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/subtree"
)

// A growingJob is what "coord locks" or "coord export" does once it has connected.
type growingJob struct {
	// fill makes n things under a path.
	fill func(top string, n int) error
	// read returns how many it found.
	read func(s coord.Session, top string) (int, error)
}

// compare fails if ten times as many things cost more than 15 times as much.
func (j growingJob) compare(ctx context.Context, r *rig) (string, error) {
	const small, large, mostGrowth = 1000, 10_000, 15
	route, err := r.metered()
	if err != nil {
		return "", err
	}
	reader, err := route.open(ctx, 1)
	if err != nil {
		return "", err
	}
	costs := map[int]cost{}
	for _, n := range []int{small, large} {
		top := fmt.Sprint("/size", n)
		if err := j.fill(top, n); err != nil {
			return "", err
		}
		costs[n], err = route.cheapest(5, func() error {
			found, err := j.read(reader[0], top)
			if err == nil && found != n {
				err = fmt.Errorf("found %d of %d", found, n)
			}
			return err
		})
		if err != nil {
			return "", err
		}
	}
	a, b := costs[small], costs[large]
	time, requests, bytes := b.time.Seconds()/a.time.Seconds(), b.requests/a.requests, b.bytes/a.bytes
	if max(time, requests, bytes) > mostGrowth {
		err = errors.New("ten times as many cost more than 15 times as much")
	}
	return fmt.Sprintf("%d: %v. %d: %v. That is %.1f, %.1f and %.1f times as much", small, a, large, b, time, requests, bytes), err
}

func manyLocksListed(ctx context.Context, r *rig) (string, error) {
	holder, err := r.open(ctx, r.Addr())
	if err != nil {
		return "", err
	}
	return growingJob{
		fill: func(top string, n int) error {
			var group errgroup.Group
			group.SetLimit(64)
			for i := range n {
				group.Go(func() error {
					_, err := holder.Mutex(fmt.Sprint(top, "/", i)).Lock(ctx)
					return err
				})
			}
			return group.Wait()
		},
		read: func(s coord.Session, top string) (int, error) {
			locks, err := s.Locks(ctx, top)
			return len(locks), err
		},
	}.compare(ctx, r)
}

func manyNodesExported(ctx context.Context, r *rig) (string, error) {
	return growingJob{
		fill: func(top string, n int) error {
			paths := []string{top}
			for i := range n - 1 {
				path := fmt.Sprint(top, "/dir", i/nodesPerDir)
				if i%nodesPerDir > 0 {
					path = fmt.Sprint(path, "/node", i)
				}
				paths = append(paths, path)
			}
			return r.Fill(ctx, strings.Repeat("x", nodeData), paths...)
		},
		read: func(s coord.Session, top string) (int, error) {
			nodes, _, err := subtree.Export(ctx, s, top, subtree.Snapshot)
			if err != nil {
				return 0, err
			}
			return len(nodes), subtree.Write(io.Discard, nodes, 0)
		},
	}.compare(ctx, r)
}
