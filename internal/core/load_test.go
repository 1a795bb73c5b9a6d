package core_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
)

// A meteredConn adds up the cost of its calls: one each, and one for each entry in
// the request or the answer.
type meteredConn struct {
	driver.Conn
	cost *atomic.Int64
}

func (c meteredConn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	inner, err := c.Conn.OpenLease(ctx, notify)
	return meteredLease{inner, c.cost}, err
}

type meteredLease struct {
	driver.Lease
	cost *atomic.Int64
}

// charge takes a round trip's time. It fails as a real call would if ctx has ended by then.
func (l meteredLease) charge(ctx context.Context, entries int, err error) error {
	l.cost.Add(int64(1 + entries))
	time.Sleep(time.Millisecond)
	return errors.Join(err, ctx.Err())
}

func (l meteredLease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	line, err := l.Lease.Join(ctx, path, req)
	return line, l.charge(ctx, len(line), err)
}

func (l meteredLease) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	made, err := l.Lease.(driver.Adder).Add(ctx, path, req)
	return made, l.charge(ctx, 1, err)
}

func (l meteredLease) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	line, err := l.Lease.List(ctx, path, detail)
	return line, l.charge(ctx, len(line), err)
}

func (l meteredLease) Leave(ctx context.Context, path string, e driver.Entry) error {
	var line []driver.Entry
	if e.Name == "" { // ZooKeeper has to look for the entry.
		line, _ = l.Lease.List(ctx, path, 0)
	}
	return l.charge(ctx, len(line), l.Lease.Leave(ctx, path, e))
}

func (l meteredLease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	left, err := l.Lease.AwaitLeave(ctx, path, entries)
	return left, l.charge(ctx, len(entries), err)
}

// A crowd is waiters that arrive together behind another session's hold.
type crowd struct {
	sessions int
	claim    core.Claim
	// ending comes once a share of the waiters is in line.
	share  float64
	ending func(blocker *core.Hold, giveUp func())
}

func giveUp(_ *core.Hold, giveUp func()) { giveUp() }
func letIn(blocker *core.Hold, _ func()) { _ = blocker.Release() }

func TestACrowdCostsTheSameForEachWaiter(t *testing.T) {
	t.Parallel()
	lock, leader := core.Claim{Kind: driver.Lock}, core.Claim{Kind: driver.Latch, Role: core.Leader}
	for name, c := range map[string]crowd{
		"gives up":                 {1, lock, 1, giveUp},
		"gives up, on 4 sessions":  {4, lock, 1, giveUp},
		"gives up while it joins":  {4, lock, 0.5, giveUp},
		"is let in":                {1, lock, 1, letIn},
		"is let in, on 4 sessions": {4, lock, 1, letIn},
		"of leaders is let in":     {1, leader, 1, letIn},
		"of readers is let in":     {4, core.Claim{Kind: driver.Read}, 1, letIn},
	} {
		t.Run(name, func(t *testing.T) {
			const few, many = 200, 2000
			small, large := c.costOfEach(t, few), c.costOfEach(t, many)
			if t.Logf("each of %d costs %.1f, and each of %d %.1f", few, small, many, large); large > 2*small {
				t.Error("the cost of a waiter grows with the line")
			}
		})
	}
}

func (c crowd) costOfEach(t *testing.T, waiters int) float64 {
	var cost atomic.Int64
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		other := open(t, connect(t, store, sessionTimeout), 0)
		blocker := <-claim(t.Context(), other, driver.Lock)
		awaitLength := func(enough func(int) bool) {
			for start := time.Now(); ; time.Sleep(time.Millisecond) {
				line, err := core.Read(t.Context(), other, "", func(ctx context.Context, l port.Lease) ([]driver.Entry, error) {
					return l.List(ctx, "/lock", 0)
				})
				if err != nil || time.Since(start) > time.Second {
					t.Fatalf("the line stays at %d entries: %v", len(line), err)
				}
				if enough(len(line)) {
					return
				}
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var calls sync.WaitGroup
		c.claim.Path = "/lock"
		for range c.sessions {
			session := open(t, meteredConn{connect(t, store, sessionTimeout), &cost}, 0)
			for range waiters / c.sessions {
				calls.Go(func() {
					if h, err := session.Acquire(ctx, c.claim); err == nil {
						_ = h.Release()
					} else if ctx.Err() == nil {
						t.Error(err)
					}
				})
			}
		}
		awaitLength(func(n int) bool { return float64(n-1) >= c.share*float64(waiters) })
		c.ending(blocker, cancel)
		calls.Wait()
		awaitLength(func(n int) bool { return n <= 1 })
	})
	return float64(cost.Load()) / float64(waiters)
}

// Behind a holder that is stuck, waiters with one timeout give up in the order in
// which they came, faster than a question is answered.
func TestWaitersThatTimeOutInTurnCostTheSameEach(t *testing.T) {
	t.Parallel()
	costOfEach := func(waiters int) float64 {
		var cost atomic.Int64
		synctest.Test(t, func(t *testing.T) {
			store := newStore()
			<-claim(t.Context(), open(t, connect(t, store, sessionTimeout), 0), driver.Lock)
			sessions := make([]*core.Session, 8)
			for i := range sessions {
				sessions[i] = open(t, meteredConn{connect(t, store, sessionTimeout), &cost}, 0)
			}
			var calls sync.WaitGroup
			for i := range waiters {
				calls.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), time.Second)
					defer cancel()
					_, err := sessions[i%len(sessions)].Acquire(ctx, core.Claim{Path: "/lock", Kind: driver.Lock})
					if !errors.Is(err, context.DeadlineExceeded) {
						t.Errorf("got %v, want a timeout", err)
					}
				})
				time.Sleep(100 * time.Microsecond)
				if i == waiters*3/4 {
					time.Sleep(1500 * time.Microsecond) // Some learn that they are near the head.
				}
			}
			calls.Wait()
			time.Sleep(time.Second) // for the calls that are under way
		})
		return float64(cost.Load()) / float64(waiters)
	}
	few, many := costOfEach(200), costOfEach(2000)
	if t.Logf("each of 200 costs %.1f, and each of 2,000 %.1f", few, many); many > 2*few {
		t.Error("the cost of a waiter grows with the line")
	}
}

func TestReadersCostTheSameEachAheadOfTheirSessionsWriter(t *testing.T) {
	t.Parallel()
	costOfEach := func(readers int) float64 {
		var cost atomic.Int64
		synctest.Test(t, func(t *testing.T) {
			session := open(t, meteredConn{connect(t, newStore(), sessionTimeout), &cost}, 0)
			holds := make([]<-chan *core.Hold, readers)
			for i := range holds {
				holds[i] = claim(t.Context(), session, driver.Read)
			}
			time.Sleep(time.Second)
			writer := claim(t.Context(), session, driver.Write)
			time.Sleep(time.Second)
			cost.Store(0)
			for _, hold := range holds {
				_ = (<-hold).Release()
			}
			_ = (<-writer).Release()
			time.Sleep(time.Second) // for the calls that are under way
		})
		return float64(cost.Load()) / float64(readers)
	}
	if few, many := costOfEach(30), costOfEach(300); many > 2*few {
		t.Errorf("each of 30 releases costs %.1f, and each of 300 %.1f", few, many)
	}
}

// A failingConn fails its renewals once told to.
type failingConn struct {
	driver.Conn
	failing *atomic.Bool
}

func (c failingConn) OpenLease(ctx context.Context, _ func(error)) (driver.Lease, error) {
	inner, err := c.Conn.OpenLease(ctx, func(error) {}) // Only the core's clock may end the lease.
	return failingLease{inner, c.failing}, err
}

type failingLease struct {
	driver.Lease
	failing *atomic.Bool
}

func (l failingLease) Renew(ctx context.Context) (time.Time, error) {
	if l.failing.Load() {
		return time.Time{}, driver.ErrUnavailable
	}
	return l.Lease.Renew(ctx)
}

// A stuckHandler is a logger that, once armed, returns only when the test is over.
type stuckHandler struct {
	slog.Handler
	armed *atomic.Bool
	over  <-chan struct{}
}

func (h stuckHandler) Enabled(context.Context, slog.Level) bool {
	if h.armed.Load() {
		<-h.over
	}
	return false
}

// The clock is real, since a fake one stands still while a goroutine waits for a mutex.
func TestTheLeaseWaitsForNoLineOrLogger(t *testing.T) {
	t.Parallel()
	ctx, finish := context.WithTimeout(t.Context(), time.Minute)
	var failing, armed atomic.Bool
	session, err := core.Open(ctx, core.Config{
		Conn:           port.ConnOf(failingConn{connect(t, newStore(), sessionTimeout), &failing}),
		SessionTimeout: sessionTimeout,
		ConnectTimeout: time.Minute,
		Retry:          coord.RetryNTimes(0, time.Millisecond),
		Log:            slog.New(stuckHandler{slog.DiscardHandler, &armed, ctx.Done()}),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	defer finish()
	hold, err := session.Acquire(ctx, core.Claim{Path: "/lock", Kind: driver.Lock})
	if err != nil {
		t.Fatal(err)
	}
	armed.Store(true)
	defer hold.JamLine()()

	steps := make(chan string, 4)
	go func() {
		renewed := func() {
			for before := hold.Deadline(); hold.Err() == nil && !hold.Deadline().After(before); {
				time.Sleep(time.Millisecond)
			}
			steps <- fmt.Sprint("renewed: ", hold.Err())
		}
		renewed()
		for failing.Store(true); session.State() == core.Connected; {
			time.Sleep(time.Millisecond)
		}
		failing.Store(false)
		renewed()
		failing.Store(true)
		<-hold.Context().Done()
		steps <- fmt.Sprint("lost: ", errors.Is(hold.Err(), core.ErrLost))
	}()
	for _, want := range []string{"renewed: <nil>", "renewed: <nil>", "lost: true"} {
		select {
		case got := <-steps:
			if got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		case <-ctx.Done():
			t.Fatalf("still waiting for %q", want)
		}
	}
}
