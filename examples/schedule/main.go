// Schedule runs a job once per tick, however many replicas there are. Run
// several on one server, and stop the one that bills.
//
//	go run ./examples/schedule mem://demo
//	go run ./examples/schedule consul://localhost:8500/demo
//
// A lock held only while the job runs is not enough: replicas whose clocks differ
// would take it in turn, and all run. So a leader runs the job, and first records
// the tick in a node, where a successor with a slower clock finds it.
//
// That is at most once: a crash after the record loses the run. For exactly once,
// record the tick in the transaction that stores the job's results.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/all"
)

const (
	interval     = 2 * time.Second
	electionPath = "/billing/leader"
	lastTickPath = "/billing/last-tick"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: schedule URL")
	}
	running, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	session, err := coord.Open(running, os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	r := replica{session: session, now: time.Now, log: log.Default()}
	err = r.schedule(running, func(_ context.Context, tick time.Time, token uint64) {
		log.Printf("billing for %s with token %d", tick.Format(time.TimeOnly), token)
	})
	if err != nil {
		log.Fatal(err)
	}
}

type replica struct {
	session coord.Session
	now     func() time.Time
	log     *log.Logger
}

// schedule runs job for each tick that falls to this replica. Once running has
// ended, it lets the job finish and resigns. The job's context ends on loss.
func (r replica) schedule(running context.Context, job func(ctx context.Context, tick time.Time, token uint64)) error {
	_, err := r.session.Nodes().Create(running, lastTickPath, nil, coord.CreateParents)
	if err != nil && !errors.Is(err, coord.ErrExists) {
		return err
	}
	latch, err := coord.NewLeaderLatch(r.session, electionPath, coord.LatchConfig{ID: fmt.Sprint("biller-", os.Getpid())})
	if err != nil {
		return err
	}
	defer latch.Close()

	for {
		term, err := latch.Await(running)
		if running.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		tick := r.now().Truncate(interval)
		if claimed, err := r.claim(term, tick); err != nil {
			r.log.Printf("could not claim %s: %v", tick.Format(time.TimeOnly), err)
		} else if claimed {
			job(term.Context(), tick, term.Token())
		}
		select {
		case <-time.After(tick.Add(interval).Sub(r.now())):
		case <-running.Done():
		}
	}
}

// claim records a tick, and reports false if some leader has already.
func (r replica) claim(term coord.Hold, tick time.Time) (bool, error) {
	ctx, nodes := term.Context(), r.session.Nodes()
	record, err := nodes.Get(ctx, lastTickPath)
	if err != nil {
		return false, err
	}
	if len(record.Data) > 0 {
		last, err := time.Parse(time.RFC3339, string(record.Data))
		if err != nil || !tick.After(last) {
			return false, err
		}
		if missed := tick.Sub(last)/interval - 1; missed > 0 {
			r.log.Printf("nobody ran the last %d ticks", missed)
		}
	}
	_, err = nodes.Set(ctx, lastTickPath, []byte(tick.Format(time.RFC3339)), coord.IfHeld(term), coord.IfVersion(record.Version))
	return err == nil, err
}
