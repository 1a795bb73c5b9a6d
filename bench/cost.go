package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/meter"
)

// A cost is what something took.
type cost struct {
	time            time.Duration
	requests, bytes float64
}

func (c cost) String() string {
	return fmt.Sprintf("%s, %.1f requests, %.1f KiB", ms(c.time), c.requests, c.bytes/1024)
}

// per returns the cost of one of n.
func (c cost) per(n int) cost {
	return cost{c.time / time.Duration(n), c.requests / float64(n), c.bytes / float64(n)}
}

// A meteredRoute is a way to the server that adds the delay, and counts what passes.
type meteredRoute struct {
	rig   *rig
	meter *meter.Meter
	addr  string
}

func (r *rig) metered() (*meteredRoute, error) {
	m, err := meter.Start(r.Server)
	if err != nil {
		return nil, err
	}
	r.atClose(m.Close)
	proxy, err := faultproxy.New(m.Addr())
	if err != nil {
		return nil, err
	}
	proxy.Delay(*delay)
	r.atClose(proxy.Close)
	return &meteredRoute{r, m, proxy.Addr()}, nil
}

// open returns n new sessions on the route.
func (m *meteredRoute) open(ctx context.Context, n int) ([]coord.Session, error) {
	return m.rig.openMany(ctx, m.addr, n)
}

func (m *meteredRoute) measure(work func() error) (_ cost, err error) {
	start := time.Now()
	reading := m.meter.Measure(func() { err = work() })
	return cost{time.Since(start), float64(reading.Requests), float64(reading.Bytes)}, err
}

// cheapest returns the least that work takes in some tries. Renewals add to a few of them.
func (m *meteredRoute) cheapest(tries int, work func() error) (least cost, _ error) {
	for try := range tries {
		now, err := m.measure(work)
		if err != nil {
			return least, err
		}
		if try == 0 {
			least = now
		}
		least = cost{min(least.time, now.time), min(least.requests, now.requests), min(least.bytes, now.bytes)}
	}
	return least, nil
}

// meteredSessions returns n sessions on a new metered route.
func (r *rig) meteredSessions(ctx context.Context, n int) (*meteredRoute, []coord.Session, error) {
	route, err := r.metered()
	if err != nil {
		return nil, nil, err
	}
	sessions, err := route.open(ctx, n)
	return route, sessions, err
}

func closeAll(sessions []coord.Session) {
	for _, s := range sessions {
		_ = s.Close()
	}
}

// atSizes makes a run at each size, and says what each saw.
func atSizes(sizes []int, unit string, run func(size int) (string, error)) (string, error) {
	seen, errs := make([]string, len(sizes)), make([]error, len(sizes))
	for i, size := range sizes {
		seen[i], errs[i] = run(size)
		seen[i] = fmt.Sprintf("%d %s: %s", size, unit, seen[i])
	}
	return strings.Join(seen, ". "), errors.Join(errs...)
}
