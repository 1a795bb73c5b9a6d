package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/testserver"
)

const maxSessions = 64

// A load is some contenders for one lock. The stock Go locks need a session each.
type load struct {
	name                 string
	contenders, sessions int
	targets              map[testserver.Kind]float64 // ours over the stock Go lock
}

func (l load) chosen() bool { return strings.Contains("one lock, "+l.name, *match) }

func targets(zookeeper, etcd, consul, postgres float64) map[testserver.Kind]float64 {
	return map[testserver.Kind]float64{testserver.ZooKeeper: zookeeper, testserver.Etcd: etcd, testserver.Consul: consul, testserver.Postgres: postgres}
}

var loads = []load{
	{"one contender", 1, 1, targets(1.3, 1.0, 1.3, 1.0)},
	{"8 sessions", 8, 8, targets(1.6, 2.7, 2.0, 2.0)},
	{"64 sessions", 64, 64, targets(1.7, 2.2, 1.8, 1.0)},
	{"64 goroutines", 64, 1, targets(10, 10, 5, 5)},
}

// A side is one lock implementation.
type side struct {
	name string
	run  func(ctx context.Context, path string, l load) (turn, error)
}

// A cell is every side's turns under one load: ours, the stock Go lock's, and any other's.
type cell struct {
	kind   testserver.Kind
	load   load
	sides  []side
	turns  [][]turn
	writes []time.Duration
}

func speed(ctx context.Context, kinds []testserver.Kind) error {
	if len(kinds) == 0 || !slices.ContainsFunc(loads, load.chosen) {
		return nil
	}
	var cells []cell
	fmt.Print("\n", tableHead)
	for _, kind := range kinds {
		measured, err := measure(ctx, kind)
		if err != nil {
			return fmt.Errorf("%s: %w", kind, err)
		}
		cells = append(cells, measured...)
	}
	fmt.Print("\n", ratioTable(cells))
	if len(cells) < len(testserver.Kinds())*len(loads) {
		return nil
	}
	return drawChart(*chart, cells)
}

func measure(ctx context.Context, kind testserver.Kind) ([]cell, error) {
	r, err := newRig(kind, testserver.Options{RaiseLimits: true})
	if err != nil {
		return nil, err
	}
	defer r.close()
	sides, write, err := openSides(ctx, r)
	if err != nil {
		return nil, err
	}
	// The JVMs compile as they run.
	for range 2 {
		for i, s := range sides {
			if _, err := s.run(ctx, "/warm"+strconv.Itoa(i), loads[len(loads)-1]); err != nil {
				return nil, fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}

	var cells []cell
	for _, l := range loads {
		if !l.chosen() {
			continue
		}
		c := cell{kind: kind, load: l, sides: sides, turns: make([][]turn, len(sides))}
		for round := range *rounds {
			if err := c.round(ctx, round, write); err != nil {
				return nil, fmt.Errorf("%s: %w", l.name, err)
			}
		}
		fmt.Print(c.rows())
		cells = append(cells, c)
	}
	return cells, nil
}

// round times some writes, and gives each side a turn. Another side goes first each time.
func (c *cell) round(ctx context.Context, round int, write func(context.Context, string) error) error {
	for range 30 {
		start := time.Now()
		if err := write(ctx, start.String()); err != nil {
			return err
		}
		c.writes = append(c.writes, time.Since(start))
	}
	for n := range c.sides {
		i := (n + round) % len(c.sides)
		t, err := c.sides[i].run(ctx, "/lock"+strconv.Itoa(i), c.load)
		if err != nil {
			return fmt.Errorf("%s: %w", c.sides[i].name, err)
		}
		c.turns[i] = append(c.turns[i], t)
	}
	return nil
}

func openSides(ctx context.Context, r *rig) (sides []side, write func(context.Context, string) error, err error) {
	sessions, err := each(r, maxSessions, func(addr string) (coord.Session, error) { return r.open(ctx, addr) })
	if err != nil {
		return nil, nil, err
	}
	theirs := stock[r.Kind()]
	clients, err := each(r, maxSessions, func(addr string) (stockClient, error) { return theirs.open(ctx, r, addr) })
	if err != nil {
		return nil, nil, err
	}
	goSide := func(name string, lockerOf func(i int, l load) locker) side {
		return side{name, func(ctx context.Context, path string, l load) (turn, error) {
			lockers := make([]locker, l.contenders)
			for i := range lockers {
				lockers[i] = lockerOf(i, l)
			}
			return contend(ctx, path, lockers)
		}}
	}
	sides = []side{
		goSide("coord", func(i int, l load) locker { return ourLocker(sessions[i%l.sessions]) }),
		goSide(theirs.name, func(i int, _ load) locker { return clients[i].lock }),
	}
	if r.Kind() == testserver.ZooKeeper {
		curator, err := curatorSide(ctx, r)
		if err != nil {
			return nil, nil, err
		}
		sides = append(sides, curator)
	}
	if r.Kind() == testserver.Postgres {
		advisory, err := each(r, maxSessions, func(addr string) (locker, error) { return openPool(ctx, r, addr, 1, takeAdvisory, freeAdvisory) })
		if err != nil {
			return nil, nil, err
		}
		sides = append(sides, goSide(advisoryLock, func(i int, _ load) locker { return advisory[i] }))
	}
	return sides, clients[0].write, nil
}
