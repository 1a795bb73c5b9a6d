package core_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
)

const tripTime = 2 * time.Millisecond

// A slowServer answers each join, leave and batch after a trip. It never answers
// a join below /stuck, and denies a request that has a join below /denied.
type slowServer struct {
	driver.Conn
	trip  time.Duration
	cores chan struct{} // bounds the requests that it serves at once

	requests atomic.Int64
}

func openSlow(t *testing.T, cores int) (*slowServer, *core.Session) {
	server := &slowServer{Conn: connect(t, newStore(), sessionTimeout), trip: tripTime, cores: make(chan struct{}, cores)}
	return server, open(t, server, 0)
}

func (s *slowServer) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	inner, err := s.Conn.OpenLease(ctx, notify)
	return slowLease{inner, s}, err
}

type slowLease struct {
	driver.Lease
	server *slowServer
}

func (slowLease) BatchLimit(driver.LineCall) int { return 20 }

func (l slowLease) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	l.server.requests.Add(1)
	l.server.cores <- struct{}{}
	time.Sleep(l.server.trip)
	<-l.server.cores
	for _, call := range calls {
		switch {
		case strings.HasPrefix(call.Path, "/denied") && call.Join != nil:
			return nil, driver.ErrDenied
		case strings.HasPrefix(call.Path, "/stuck") && call.Join != nil:
			<-ctx.Done()
			return nil, ctx.Err()
		}
	}
	return oneByOne(context.WithoutCancel(ctx), l.Lease, calls), nil
}

func (l slowLease) alone(ctx context.Context, call driver.LineCall) ([]driver.Entry, error) {
	results, err := l.Batch(ctx, []driver.LineCall{call})
	if err != nil {
		return nil, err
	}
	return results[0].Line, results[0].Err
}

func (l slowLease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	return l.alone(ctx, driver.LineCall{Path: path, Join: &req})
}

func (l slowLease) Leave(ctx context.Context, path string, e driver.Entry) error {
	_, err := l.alone(ctx, driver.LineCall{Path: path, Leave: &e})
	return err
}

// oneByOne makes a batch's calls, and panics if the core has broken the contract.
func oneByOne(ctx context.Context, l driver.Lease, calls []driver.LineCall) []driver.LineResult {
	results, paths := make([]driver.LineResult, len(calls)), map[string]bool{}
	for i, call := range calls {
		unfit := call.Join != nil && (call.Join.Try > 0 || call.Join.Beside != nil) || call.Leave != nil && call.Leave.Name == ""
		if paths[call.Path] || unfit && len(calls) > 1 {
			panic("the call on " + call.Path + " does not belong in its batch")
		}
		if paths[call.Path] = true; call.Join != nil {
			results[i].Line, results[i].Err = l.Join(ctx, call.Path, *call.Join)
		} else {
			results[i].Err = l.Leave(ctx, call.Path, *call.Leave)
		}
	}
	return results
}

func lockOnce(ctx context.Context, session *core.Session, path string) error {
	h, err := session.Acquire(ctx, core.Claim{Path: path, Kind: driver.Lock})
	if err != nil {
		return err
	}
	return h.Release()
}

func TestALoneCallWaitsForNoBatch(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		_, session := openSlow(t, 100)
		began := time.Now()
		if err := lockOnce(t.Context(), session, "/order"); err != nil || time.Since(began) != 2*tripTime {
			t.Errorf("a lock and its release took %v: %v", time.Since(began), err)
		}
	})
}

func TestCallsThatWaitTogetherShareRequests(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const locks = 1000
		server, session := openSlow(t, 100)
		var callers sync.WaitGroup
		for i := range locks {
			callers.Go(func() {
				if err := lockOnce(t.Context(), session, fmt.Sprint("/order", i)); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		if n := server.requests.Load(); n > 2*locks/10 || n < 2*locks/20 {
			t.Errorf("%d joins and as many leaves took %d requests, where 20 fit in one", locks, n)
		}
	})
}

func TestAQueuedMemberGivesUpWithoutWaitingForItsParty(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const patience = 10 * time.Millisecond
		_, session := openSlow(t, 1000)
		ctx, giveUp := context.WithCancel(t.Context())
		var crowd sync.WaitGroup
		defer crowd.Wait()
		defer giveUp()
		for i := range 400 { // These fill the session's queue of joins.
			crowd.Go(func() { _ = lockOnce(ctx, session, fmt.Sprint("/stuck", i%10)) })
		}
		time.Sleep(patience)

		party := core.NewParty(2)
		defer time.AfterFunc(10*patience, party[1].Arrive).Stop()
		hurried, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		began := time.Now()
		_, err := session.Acquire(hurried, core.Claim{Path: "/permits", Kind: driver.Lock, Member: party[0]})
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != patience {
			t.Errorf("a call with a deadline of %v took %v: %v", patience, time.Since(began), err)
		}
	})
}

func TestADenialInABatchIsItsCallersAlone(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		_, session := openSlow(t, 100)
		var callers sync.WaitGroup
		for i := range 200 {
			path, want := fmt.Sprint("/order", i), error(nil)
			if i%10 == 0 {
				path, want = fmt.Sprint("/denied", i), driver.ErrDenied
			}
			callers.Go(func() {
				if err := lockOnce(t.Context(), session, path); !errors.Is(err, want) {
					t.Errorf("%s: got %v, want %v", path, err, want)
				}
			})
		}
		callers.Wait()
	})
}

func TestRequestsThatHangHoldOthersUpOnlyBriefly(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		_, session := openSlow(t, 100)
		ctx, cancel := context.WithCancel(t.Context())
		var stuck sync.WaitGroup
		defer stuck.Wait()
		defer cancel()
		for i := range core.FewRequests {
			stuck.Go(func() { _ = lockOnce(ctx, session, fmt.Sprint("/stuck", i)) })
		}
		synctest.Wait()
		for _, limit := range []time.Duration{core.Stalled + 2*tripTime, 2 * tripTime} {
			began := time.Now()
			if err := lockOnce(ctx, session, "/order"); err != nil || time.Since(began) > limit {
				t.Errorf("a lock and its release took %v, not %v: %v", time.Since(began), limit, err)
			}
		}
	})
}

// Callers go on coming however slow the answers are, and each gives up after a while.
func TestThroughputLevelsOffPastCapacity(t *testing.T) {
	t.Parallel()
	for _, pause := range []time.Duration{0, 150 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			const capacity = 1000 // locks in a second
			server, session := openSlow(t, 1)
			server.trip = 10 * time.Millisecond
			var callers sync.WaitGroup
			callers.Go(func() {
				time.Sleep(time.Second)
				server.cores <- struct{}{}
				time.Sleep(pause)
				<-server.cores
			})
			var served atomic.Int64
			for i := range 4 * 3 * capacity {
				callers.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
					defer cancel()
					if lockOnce(ctx, session, fmt.Sprint("/order", i)) == nil && i >= 2*3*capacity {
						served.Add(1)
					}
				})
				time.Sleep(time.Second / 3 / capacity)
			}
			if callers.Wait(); served.Load() < 2*capacity*9/10 {
				t.Errorf("after a pause of %v, the last two seconds gave %d locks, where %d fit", pause, served.Load(), 2*capacity)
			}
		})
	}
}

func (l *chaosLease) BatchLimit(driver.LineCall) int { return 8 }

func (l *chaosLease) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	l.conn.batches.Add(1)
	return send(ctx, l.conn, func() ([]driver.LineResult, error) { return oneByOne(ctx, l.Lease, calls), nil })
}

// It is TestStress for a lock on each of many paths.
func TestStressOnManyPaths(t *testing.T) {
	for seed := range *seeds / 4 {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				s := &stress{dice: &dice{rand: rand.New(rand.NewPCG(uint64(seed), 1))}, lossy: seed%3 > 0, store: newStore()}
				s.runOnManyPaths(t)
			})
		})
	}
}

func (s *stress) runOnManyPaths(t *testing.T) {
	t.Cleanup(s.inFlight.Wait)
	var holders [60]atomic.Pointer[core.Hold]
	sessions := []*core.Session{s.open(t), s.open(t), s.open(t)}
	var callers sync.WaitGroup
	for caller := range 60 {
		callers.Go(func() {
			for range 10 {
				ctx, cancel := context.WithTimeout(t.Context(), s.upTo(300*time.Millisecond))
				i := s.below(len(holders))
				h, err := sessions[caller%3].Acquire(ctx, core.Claim{Path: fmt.Sprint("/order", i), Kind: driver.Lock, NoWait: s.percent(15)})
				if cancel(); err != nil {
					continue
				}
				if last := holders[i].Swap(h); last != nil && (last.Err() == nil || last.Token() >= h.Token()) {
					t.Errorf("token %d follows %d, whose hold has the error %v", h.Token(), last.Token(), last.Err())
				}
				time.Sleep(s.upTo(4 * time.Millisecond))
				_ = h.Release()
			}
		})
	}
	callers.Wait()
	for _, conn := range s.conns {
		if conn.setWeather(weather{}); conn.batches.Load() == 0 {
			t.Error("a session has sent no batch")
		}
	}
	time.Sleep(3 * sessionTimeout)
	for i := range holders {
		if line, err := sessions[0].Lease().List(t.Context(), fmt.Sprint("/order", i), 0); err != nil || len(line) > 0 {
			t.Errorf("%d entries are left: %v", len(line), err)
		}
	}
	for _, session := range sessions {
		if n := session.LinesKept(); n > 0 {
			t.Errorf("an idle session keeps %d lines", n)
		}
	}
}
