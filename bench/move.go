package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/testserver"
)

const (
	moveLoad      = "a move" // its name for -load
	movedSessions = 50
	movedNodes    = 1000
	pauseAim      = 3 * time.Second
)

// moves measures the pause of a move from each of kinds to each other kind.
func moves(ctx context.Context, kinds []testserver.Kind) error {
	if len(kinds) == 0 || !strings.Contains(moveLoad, *match) {
		return nil
	}
	fmt.Printf("\nA move of %d sessions and %d nodes\n\n", movedSessions, movedNodes)
	fmt.Print("| From | To | Pause, by the switch | Until the last session held again | Whole switch |\n|---|---|---|---|---|\n")
	var errs []error
	for _, from := range kinds {
		for _, to := range slices.DeleteFunc(testserver.Kinds(), func(k testserver.Kind) bool { return k == from }) {
			m, err := timeMove(ctx, from, to)
			if err == nil && m.stall >= pauseAim {
				err = fmt.Errorf("the pause is not under %v", pauseAim)
			}
			fmt.Printf("| %s | %s | %.2f s | %.2f s | %.2f s |\n", from, to, m.pause.Seconds(), m.stall.Seconds(), m.whole.Seconds())
			if err != nil {
				errs = append(errs, fmt.Errorf("a move from %s to %s: %w", from, to, err))
			}
		}
	}
	return errors.Join(errs...)
}

// timeMove returns the second of two moves, since a JVM compiles as it runs.
func timeMove(ctx context.Context, fromKind, toKind testserver.Kind) (m movement, _ error) {
	var addrs [2]string
	for i, kind := range []testserver.Kind{fromKind, toKind} {
		r, err := newRig(kind, testserver.Options{RaiseLimits: true})
		if err != nil {
			return m, err
		}
		defer r.close()
		if addrs[i], err = r.route(); err != nil {
			return m, err
		}
	}
	var err error
	for i := 0; i < 2 && err == nil; i++ {
		m, err = moveFleet(ctx, fromKind.URL(addrs[:1], testserver.Namespace()), toKind.URL(addrs[1:], testserver.Namespace()), movedSessions, movedNodes, nil)
	}
	return m, err
}

// A movement is how long a switch took.
type movement struct {
	pause, whole time.Duration
	// stall is from the end of the first hold until the last session had its lock again.
	stall time.Duration
}

// moveFleet moves sessions that each hold a lock, and release it as soon as it is lost. A
// tenth of the nodes change after the first copy. If around is not nil, it runs the switch.
func moveFleet(ctx context.Context, from, to string, sessions, nodes int, around func(func() error) error) (m movement, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	url := from + " to " + to
	mover, err := move.Parse(url)
	if err == nil {
		err = mover.Start(ctx, move.Options{})
	}
	if err != nil {
		return m, err
	}
	fleet, holds := make([]coord.Session, sessions), make([]coord.Hold, sessions)
	defer closeTogether(fleet)
	for i := range fleet {
		if fleet[i], err = coord.Open(ctx, url); err != nil {
			return m, err
		}
		if holds[i], err = fleet[i].Mutex(fmt.Sprint("/locks/", i)).Lock(ctx); err != nil {
			return m, err
		}
	}
	if err := eachParent(nodes, func(parent string) error { return createFamily(ctx, fleet[0], parent) }); err != nil {
		return m, err
	}

	lost, back := make([]time.Time, sessions), make([]time.Time, sessions)
	var holders errgroup.Group
	defer holders.Wait() //nolint:errcheck // This is for a switch that has failed.
	defer cancel()
	for i, hold := range holds {
		holders.Go(func() error {
			select {
			case <-hold.Context().Done():
			case <-ctx.Done():
			}
			lost[i] = time.Now()
			_ = hold.Release()
			_, err := fleet[i].Mutex(fmt.Sprint("/locks/", i)).Lock(ctx)
			back[i] = time.Now()
			return err
		})
	}
	var changing time.Duration
	change := sync.OnceValue(func() error {
		defer func(began time.Time) { changing = time.Since(began) }(time.Now())
		return eachParent(nodes, func(parent string) error {
			_, err := fleet[0].Nodes().Set(ctx, parent, make([]byte, 99))
			return err
		})
	})
	run := func() error {
		began := time.Now()
		// Every session has a pass, so the wait for those without one would only hide the work.
		result, err := mover.Switch(signpost.WithNotice(ctx, 0), move.Options{Progress: func(p move.Progress) {
			if p.Phase == move.Stopping {
				_ = change() // Its error is taken below.
			}
		}})
		if m.pause, m.whole = result.Pause, time.Since(began)-changing; err != nil {
			return err
		}
		return errors.Join(change(), holders.Wait())
	}
	if around == nil {
		around = func(run func() error) error { return run() }
	}
	if err := around(run); err != nil {
		return m, err
	}
	m.stall = slices.MaxFunc(back, time.Time.Compare).Sub(slices.MinFunc(lost, time.Time.Compare))
	return m, nil
}

func closeTogether(sessions []coord.Session) {
	var closing sync.WaitGroup
	for _, s := range sessions {
		if s != nil {
			closing.Go(func() { _ = s.Close() })
		}
	}
	closing.Wait()
}

// eachParent runs write for each tenth node, which is the parent of nine others.
func eachParent(nodes int, write func(parent string) error) error {
	var writes errgroup.Group
	writes.SetLimit(16)
	for parent := range nodes / 10 {
		writes.Go(func() error { return write(fmt.Sprint("/data", parent)) })
	}
	return writes.Wait()
}

func createFamily(ctx context.Context, s coord.Session, parent string) error {
	data := make([]byte, 100)
	if _, err := s.Nodes().Create(ctx, parent, data); err != nil {
		return err
	}
	var txn coord.Txn
	for child := range 9 {
		txn.Create(fmt.Sprint(parent, "/", child), data)
	}
	_, err := s.Nodes().Transact(ctx, txn)
	return err
}

// largeMoves counts what a switch costs the fleet and the command together, between two
// namespaces of one server. The sessions are few, as that has its default limit on connections.
func largeMoves(ctx context.Context, r *rig) (string, error) {
	var usual cost
	return atSizes([]int{movedNodes, 10 * movedNodes}, "nodes", func(nodes int) (string, error) {
		route, err := r.metered()
		if err != nil {
			return "", err
		}
		var c cost
		side := func() string { return r.Kind().URL([]string{route.addr}, testserver.Namespace()) }
		m, err := moveFleet(ctx, side(), side(), movedSessions/5, nodes, func(run func() error) (err error) {
			c, err = route.measure(run)
			return err
		})
		if usual.bytes == 0 {
			usual = c
		} else if err == nil && (c.bytes > 12*usual.bytes || c.requests > 12*usual.requests) {
			err = errors.New("ten times the nodes cost over twelve times as much")
		}
		return fmt.Sprintf("a pause of %.1f s, %.0f requests, %.1f MiB", m.pause.Seconds(), c.requests, c.bytes/(1<<20)), err
	})
}
