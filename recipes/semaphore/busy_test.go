package semaphore_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/recipes/semaphore"
)

// These tests run on a fake clock, on which a write takes writeTime.

const (
	ms        = time.Millisecond
	writeTime = 4 * ms
	size      = 50
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// slowWrites is a store in memory, by its name.
type slowWrites string

func (name slowWrites) Connect(cfg driver.Config) (driver.Conn, error) {
	d, _ := driver.Lookup("mem")
	cfg.Hosts = []string{string(name)}
	conn, err := d.Connect(cfg)
	return slowConn{conn}, err
}

type slowConn struct{ driver.Conn }

func (c slowConn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	lease, err := c.Conn.OpenLease(ctx, notify)
	return slowLease{lease}, err
}

type slowLease struct{ driver.Lease }

func (l slowLease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	time.Sleep(writeTime)
	return l.Lease.Join(ctx, path, req)
}

func (l slowLease) Leave(ctx context.Context, path string, e driver.Entry) error {
	time.Sleep(writeTime)
	return l.Lease.Leave(ctx, path, e)
}

// A plant has two workers for each permit, on five sessions.
type plant struct {
	*testing.T
	sessions []coord.Session
	holdFor  atomic.Int64 // about so long
	inUse    atomic.Int64
	asked    atomic.Int64 // numbers the workers' calls
	newest   atomic.Int64 // the highest number that has had its permit
	stop     func()
}

// withPlant runs a test once the workers have found their rhythm.
func withPlant(t *testing.T, test func(*plant)) {
	synctest.Test(t, func(t *testing.T) {
		p, store := &plant{T: t}, slowWrites(strings.TrimPrefix(memory.NewURL(), "mem://"))
		p.holdFor.Store(int64(100 * ms))
		for range 5 {
			s := must(coord.OpenDriver(t.Context(), store))
			defer s.Close()
			p.sessions = append(p.sessions, s)
		}
		ctx, cancel := context.WithCancel(t.Context())
		var workers sync.WaitGroup
		p.stop = func() { cancel(); workers.Wait() }
		defer p.stop()
		for i := range 2 * size {
			workers.Go(func() { p.work(ctx, p.semaphore(i)) })
		}
		time.Sleep(2 * time.Second)
		test(p)
	})
}

func (p *plant) semaphore(session int, opts ...coord.LockOption) *semaphore.Semaphore {
	return must(semaphore.New(p.sessions[session%len(p.sessions)], "/sem", size, opts...))
}

func (p *plant) work(ctx context.Context, sem *semaphore.Semaphore) {
	for ctx.Err() == nil {
		number := p.asked.Add(1)
		err := sem.Do(ctx, 1, func(ctx context.Context, _ coord.Hold) error {
			if p.inUse.Add(1) > size {
				p.Error("more permits are in use than there are")
			}
			defer p.inUse.Add(-1)
			for seen := p.newest.Load(); seen < number && !p.newest.CompareAndSwap(seen, number); {
				seen = p.newest.Load()
			}
			mean := time.Duration(p.holdFor.Load())
			select {
			case <-time.After(mean/2 + rand.N(mean)):
			case <-ctx.Done():
			}
			return nil
		})
		if err != nil && ctx.Err() == nil {
			p.Errorf("a worker has failed: %v", err)
			return
		}
	}
}

func (p *plant) line(name string) []coord.Participant {
	return must(p.sessions[0].Mutex("/sem/" + name).Participants(p.Context()))
}

// wantBusy samples the permits for two seconds. The gate alone would keep a quarter of them in use.
func (p *plant) wantBusy() {
	p.Helper()
	var sum int64
	for range 200 {
		time.Sleep(10 * ms)
		sum += p.inUse.Load()
	}
	if percent := 100 * sum / (200 * size); percent < 60 {
		p.Errorf("%d%% of the permits are in use", percent)
	}
}

func TestShortHoldsKeepThePermitsInUse(t *testing.T) {
	withPlant(t, func(p *plant) {
		p.wantBusy()
		p.stop()
		time.Sleep(time.Second)
		if left := slices.Concat(p.line("locks"), p.line("leases")); len(left) > 0 {
			p.Errorf("%d entries are left", len(left))
		}
	})
}

func TestNoLaterCallerPassesALargeRequest(t *testing.T) {
	withPlant(t, func(p *plant) {
		p.holdFor.Store(int64(10 * ms)) // So many permits are then idle that even the newest callers get some.
		time.Sleep(500 * ms)
		last := make(chan int64, 1)
		time.AfterFunc(writeTime+ms, func() { last <- p.asked.Load() }) // It is in line by then.
		hold := must(p.semaphore(0).Acquire(p.Context(), size))
		if last := <-last; p.newest.Load() > last || p.inUse.Load() > 0 {
			p.Errorf("call %d has had a permit after a large request that followed call %d, and %d are in use", p.newest.Load(), last, p.inUse.Load())
		}
		if err := hold.Release(); err != nil {
			p.Error(err)
		}
		p.holdFor.Store(int64(100 * ms))
		time.Sleep(2 * time.Second)
		p.wantBusy()
	})
}

func TestAllWaitInLineOnceTheSemaphoreIsFull(t *testing.T) {
	withPlant(t, func(p *plant) {
		p.holdFor.Store(int64(time.Hour))
		time.Sleep(2 * time.Second)
		if waiting := len(p.line("locks")) + len(p.line("leases")) - 1; p.inUse.Load() != size || waiting != 2*size {
			p.Errorf("%d permits are in use, and %d of the %d workers have a place", p.inUse.Load(), waiting, 2*size)
		}
	})
}

func TestOneCallersTroubleHoldsNobodyUp(t *testing.T) {
	withPlant(t, func(p *plant) {
		badID := coord.WithID(strings.Repeat("x", 2000))
		for i := range 40 {
			if _, err := p.semaphore(i, badID).Acquire(p.Context(), 1); !errors.Is(err, coord.ErrInvalid) {
				p.Errorf("a bad id has given %v", err)
			}
			patience, began := time.Duration(i+1)*3*ms, time.Now()
			ctx, cancel := context.WithTimeout(p.Context(), patience)
			hold, err := p.semaphore(i).Acquire(ctx, 1)
			if cancel(); time.Since(began) > patience+2*writeTime {
				p.Errorf("a wait of %v has lasted %v", patience, time.Since(began))
			}
			if err == nil {
				err = hold.Release()
			}
			if err != nil && !errors.Is(err, context.DeadlineExceeded) {
				p.Error(err)
			}
		}
		p.wantBusy()
	})
}

func TestWaitersOfAFullSemaphoreAreServedInOrder(t *testing.T) {
	withPlant(t, func(p *plant) {
		p.stop()
		time.Sleep(2 * time.Second)
		all := must(p.semaphore(0).Acquire(p.Context(), size))
		served := make(chan int, 3*size)
		for i := range cap(served) {
			go func() {
				_ = p.semaphore(i).Do(p.Context(), 1, func(context.Context, coord.Hold) error {
					served <- i
					time.Sleep(100 * ms)
					return nil
				})
			}()
			time.Sleep(2 * writeTime)
		}
		if err := all.Release(); err != nil {
			p.Error(err)
		}
		for want := range cap(served) {
			if got := <-served; got != want {
				p.Errorf("waiter %d is served in place of %d", got, want)
			}
		}
		time.Sleep(time.Second)
	})
}

func TestCallersThatGiveUpKeepThePermitsInUse(t *testing.T) {
	for _, c := range []struct {
		callers, sessions int
		patience          time.Duration
	}{{20 * size, 5, 250 * ms}, {3 * size, 1, 100 * ms}} {
		withPlant(t, func(p *plant) {
			p.stop()
			rushing, stop := context.WithCancel(p.Context())
			var callers sync.WaitGroup
			defer callers.Wait()
			defer stop()
			for i := range c.callers {
				callers.Go(func() {
					for time.Sleep(rand.N(c.patience)); rushing.Err() == nil; {
						p.tryFor(rushing, p.semaphore(i%c.sessions), c.patience)
					}
				})
			}
			time.Sleep(2 * time.Second)
			p.wantBusy()

			all := must(p.semaphore(0).Acquire(p.Context(), size)) // It closes the lobbies.
			time.Sleep(2 * time.Second)
			_ = all.Release()
			time.Sleep(2 * time.Second)
			p.wantBusy()
		})
	}
}

// tryFor waits so long for a permit, and holds it for 100 ms.
func (p *plant) tryFor(ctx context.Context, sem *semaphore.Semaphore, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if hold, err := sem.Acquire(ctx, 1); err == nil {
		p.inUse.Add(1)
		time.Sleep(100 * ms)
		p.inUse.Add(-1)
		_ = hold.Release()
	}
}
