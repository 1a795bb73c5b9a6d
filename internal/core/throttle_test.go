package core_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
)

// A busyServer is some way off, and serves one request at a time. It makes no batches.
type busyServer struct {
	store          string
	distance, work time.Duration
	core           chan struct{}
	// delay gives a join more time, unless it is nil.
	delay func() time.Duration
	// losesAnswers is the data of the joins whose first try gets no answer.
	losesAnswers string
	// refusals is how many joins it has yet to turn away, without making their entries.
	refusals atomic.Int64
}

func newBusyServer(distance, work time.Duration) *busyServer {
	return &busyServer{store: newStore(), distance: distance, work: work, core: make(chan struct{}, 1)}
}

func (s *busyServer) open(t *testing.T) *core.Session {
	return open(t, busyConn{connect(t, s.store, sessionTimeout), s}, 1)
}

// serve takes a request's time. The request arrives even if its caller has given up.
func (s *busyServer) serve(ctx context.Context) context.Context {
	time.Sleep(s.distance)
	s.core <- struct{}{}
	time.Sleep(s.work)
	<-s.core
	return context.WithoutCancel(ctx)
}

type busyConn struct {
	driver.Conn
	server *busyServer
}

func (c busyConn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	inner, err := c.Conn.OpenLease(ctx, notify)
	return busyLease{inner, c.server}, err
}

type busyLease struct {
	driver.Lease
	server *busyServer
}

func (l busyLease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	if l.server.refusals.Add(-1) >= 0 {
		return nil, driver.ErrUnavailable
	}
	if l.server.delay != nil {
		select {
		case <-time.After(l.server.delay()):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	line, err := l.Lease.Join(l.server.serve(ctx), path, req)
	if id := string(req.Data); id != "" && id == l.server.losesAnswers && req.Try == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	return line, err
}

func (l busyLease) Leave(ctx context.Context, path string, e driver.Entry) error {
	return l.Lease.Leave(l.server.serve(ctx), path, e)
}

func (l busyLease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	l.server.serve(ctx)
	return l.Lease.AwaitLeave(ctx, path, entries)
}

// A rush is callers that give up after a while, and try again at once.
type rush struct {
	callers, sessions, orders int
	patience                  time.Duration
	cancels                   bool // instead of having deadlines
}

// start returns the rush's sessions, and a count of its locks. It goes on until stop is called.
func (r rush) start(t *testing.T, server *busyServer) (sessions []*core.Session, served *atomic.Int64, stop func()) {
	for range r.sessions {
		sessions = append(sessions, server.open(t))
	}
	served = new(atomic.Int64)
	rushing, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for i := range r.callers {
		callers.Go(func() {
			dice := rand.New(rand.NewPCG(uint64(i), 1))
			time.Sleep(time.Duration(dice.Int64N(int64(250 * time.Millisecond))))
			for rushing.Err() == nil {
				ctx, giveUp := r.limit(rushing)
				if lockOnce(ctx, sessions[i%r.sessions], fmt.Sprint("/order", dice.IntN(r.orders))) == nil {
					served.Add(1)
				}
				giveUp()
			}
		})
	}
	return sessions, served, func() { cancel(); callers.Wait() }
}

func (r rush) limit(ctx context.Context) (context.Context, func()) {
	if !r.cancels {
		return context.WithTimeout(ctx, r.patience)
	}
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(r.patience, cancel)
	return ctx, func() { timer.Stop(); cancel() }
}

// rate returns the locks in a second, once the rush has settled.
func (r rush) rate(t *testing.T) (perSecond int64) {
	synctest.Test(t, func(t *testing.T) {
		_, served, stop := r.start(t, newBusyServer(2*time.Millisecond, time.Millisecond))
		defer stop()
		time.Sleep(3 * time.Second)
		served.Store(0)
		time.Sleep(time.Second)
		perSecond = served.Load()
	})
	return perSecond
}

func TestCallersThatGiveUpLeaveTheServerItsCapacity(t *testing.T) {
	t.Parallel()
	const patience = 250 * time.Millisecond
	for name, r := range map[string]rush{
		"new paths":             {400, 4, 1 << 30, patience, false},
		"a few for each path":   {400, 4, 80, patience, false},
		"one path":              {400, 4, 1, patience, false},
		"one path, one session": {400, 1, 1, patience, false},
		"cancels on new paths":  {400, 4, 1 << 30, patience, true},
		"cancels on one path":   {400, 4, 1, patience, true},
	} {
		t.Run(name, func(t *testing.T) {
			capacity := rush{20, r.sessions, r.orders, time.Hour, false}.rate(t)
			rate := r.rate(t)
			if t.Logf("they get %d locks a second, and 20 callers that wait get %d", rate, capacity); rate < capacity/2 {
				t.Error("the rate has collapsed")
			}
		})
	}
}

// waitersAt returns how many entries of the line have the id.
func waitersAt(t *testing.T, session *core.Session, path, id string) (n int) {
	line, err := session.Lease().List(t.Context(), path, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range line {
		if string(e.Data) == id {
			n++
		}
	}
	return n
}

func TestAThrottleLetsInWhoeverDoesNotGiveUp(t *testing.T) {
	t.Parallel()
	const patience, joinTime = 250 * time.Millisecond, 20 * time.Millisecond
	for name, c := range map[string]struct {
		cancels, ended bool
		deadline       time.Duration
		heldBack       time.Duration
	}{
		"a caller that has time is not held back":        {false, false, time.Minute, 0},
		"among cancels, it is let in once it outlasts":   {true, false, time.Minute, 2 * patience},
		"after the rush, no hurried caller is held back": {false, true, patience, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sessions, _, stop := rush{100, 1, 1, patience, c.cancels}.start(t, newBusyServer(time.Millisecond, 0))
				defer stop()
				session := sessions[0]
				if _, err := session.Acquire(t.Context(), core.Claim{Path: "/order0", Kind: driver.Lock}); err != nil {
					t.Fatal(err)
				}
				time.Sleep(2 * time.Second)
				if n := waitersAt(t, session, "/order0", ""); n > 10 {
					t.Fatalf("%d callers that will give up are in line", n)
				}
				if c.ended {
					stop()
					time.Sleep(time.Second)
				}
				ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
				var waiters sync.WaitGroup
				defer waiters.Wait()
				defer cancel()
				for range 5 {
					waiters.Go(func() { _, _ = session.Acquire(ctx, core.Claim{Path: "/order0", Kind: driver.Lock, ID: "waiter"}) })
				}
				time.Sleep(c.heldBack + joinTime)
				if n := waitersAt(t, session, "/order0", "waiter"); n != 5 {
					t.Errorf("%d of 5 waiters are in line", n)
				}
			})
		})
	}
}

func TestAThrottleDoesNotTakeADistantServerForABusyOne(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const callers, distance, patience = 50, 100 * time.Millisecond, 250 * time.Millisecond
		server := newBusyServer(distance, 0)
		var joins atomic.Int64
		var hiccup atomic.Int64
		server.delay = func() time.Duration { return distance*time.Duration(joins.Add(1)%5)/10 + time.Duration(hiccup.Load()) }
		if _, err := server.open(t).Acquire(t.Context(), core.Claim{Path: "/order0", Kind: driver.Lock}); err != nil {
			t.Fatal(err)
		}
		sessions, _, stop := rush{100, 1, 1, patience, false}.start(t, server)
		defer stop()
		time.Sleep(3 * time.Second)
		hiccup.Store(int64(distance))
		time.Sleep(time.Second)
		hiccup.Store(0)
		time.Sleep(patience)
		var others sync.WaitGroup
		for i := range callers {
			others.Go(func() {
				for range 10 {
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					if err := lockOnce(ctx, sessions[0], fmt.Sprint("/free", i)); err != nil {
						t.Errorf("a free lock, beside a rush for another: %v", err)
					}
					cancel()
				}
			})
		}
		others.Wait()
	})
}

func TestJoinsThatHangDoNotKeepAThrottleShut(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const patience = 100 * time.Millisecond
		var stalled atomic.Bool
		server := newBusyServer(time.Millisecond, 0)
		server.delay = func() time.Duration {
			if stalled.Load() {
				return time.Hour
			}
			return 0
		}
		sessions, served, stop := rush{20, 1, 1 << 30, patience, false}.start(t, server)
		defer stop()
		time.Sleep(300 * time.Millisecond)
		stalled.Store(true)
		ctx, cancel := context.WithCancel(t.Context())
		var hung sync.WaitGroup
		defer hung.Wait()
		defer cancel()
		for i := range 10 {
			hung.Go(func() { _ = lockOnce(ctx, sessions[0], fmt.Sprint("/hung", i)) })
		}
		time.Sleep(2 * patience)
		stalled.Store(false)
		served.Store(0)
		if time.Sleep(4 * patience); served.Load() < 100 {
			t.Errorf("the server is well again, but has given only %d locks", served.Load())
		}
	})
}

func TestAThrottleHoldsBackNoWorkThatCannotGiveUp(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const patience = 250 * time.Millisecond
		sessions, _, stop := rush{400, 1, 1 << 30, patience, true}.start(t, newBusyServer(2*time.Millisecond, time.Millisecond))
		defer stop()
		time.Sleep(3 * time.Second)
		session := sessions[0]
		for i := range 20 {
			ctx, c := context.WithoutCancel(t.Context()), core.Claim{Path: fmt.Sprint("/job", i), Kind: driver.Lock}
			if i%2 == 0 {
				ctx, c.Rider = t.Context(), session.Rider(t.Context(), c.Path)
			}
			asked := time.Now()
			if _, err := session.Acquire(ctx, c); err != nil || time.Since(asked) > patience {
				t.Errorf("lock %d took %v: %v", i, time.Since(asked), err)
			}
		}
	})
}

// No caller has given up when a burst begins, so no throttle acts yet.
func TestABurstIsNotAheadOfOtherWork(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const paths, callers, work = 100, 4000, time.Millisecond
		server := newBusyServer(time.Millisecond, work)
		holder, session := server.open(t), server.open(t)
		for i := range paths {
			if _, err := holder.Acquire(t.Context(), core.Claim{Path: fmt.Sprint("/order", i), Kind: driver.Lock}); err != nil {
				t.Fatal(err)
			}
		}
		requirePrompt := func(burst string) {
			time.Sleep(10 * work)
			asked := time.Now()
			_, err := session.Acquire(t.Context(), core.Claim{Path: "/" + burst, Kind: driver.Lock, Rider: session.Rider(t.Context(), "/job")})
			if err != nil || time.Since(asked) > callers*work/4 {
				t.Errorf("in a burst of %s, a job's lock took %v: %v", burst, time.Since(asked), err)
			}
		}
		ctx, giveUp := context.WithCancel(t.Context())
		var burst sync.WaitGroup
		defer burst.Wait()
		startBurst := func() {
			for i := range callers {
				burst.Go(func() { _ = lockOnce(ctx, session, fmt.Sprint("/order", i%paths)) })
			}
		}
		startBurst()
		requirePrompt("joins")
		time.Sleep(2 * callers * work)
		giveUp()
		requirePrompt("leaves")
		burst.Wait()
		time.Sleep(2 * callers * work)

		ctx, giveUp = context.WithCancel(t.Context())
		defer giveUp()
		server.refusals.Store(callers)
		startBurst()
		requirePrompt("retries")
	})
}

func TestAThrottleDoesNotHoldBackAJoinThatMayHaveLanded(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const patience = 250 * time.Millisecond
		server := newBusyServer(2*time.Millisecond, time.Millisecond)
		server.losesAnswers = "unlucky"
		sessions, _, stop := rush{400, 1, 1 << 30, patience, false}.start(t, server)
		defer stop()
		time.Sleep(2 * time.Second)
		landed := 0
		for i := 0; landed < 10; i++ {
			path := fmt.Sprint("/unlucky", i)
			ctx, cancel := context.WithTimeout(t.Context(), 3*patience/2)
			asked := time.Now()
			var call sync.WaitGroup
			var err error
			call.Go(func() { _, err = sessions[0].Acquire(ctx, core.Claim{Path: path, Kind: driver.Lock, ID: "unlucky"}) })
			time.Sleep(patience / 2)
			early := waitersAt(t, sessions[0], path, "unlucky") > 0
			call.Wait()
			if cancel(); early {
				if landed++; err != nil {
					t.Errorf("an entry blocked its line for %v, and then: %v", time.Since(asked), err)
				}
			}
		}
	})
}

func TestAPartyThatGivesUpIsNoOverload(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		session := newBusyServer(time.Millisecond, 0).open(t)
		claim := core.Claim{Path: "/full", Kind: driver.Lock}
		if _, err := session.Acquire(t.Context(), claim); err != nil {
			t.Fatal(err)
		}
		var calls sync.WaitGroup
		defer calls.Wait()
		ask := func(c core.Claim, patience time.Duration) {
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				_, _ = session.Acquire(ctx, c)
			})
		}
		ask(claim, 110*time.Millisecond)
		time.Sleep(10 * time.Millisecond)
		for _, member := range core.NewParty(40) {
			ask(core.Claim{Path: claim.Path, Kind: driver.Lock, Member: member}, 50*time.Millisecond)
		}
		time.Sleep(110 * time.Millisecond)
		claim.ID = "waiter"
		for range 5 {
			ask(claim, 50*time.Millisecond)
		}
		time.Sleep(20 * time.Millisecond)
		if n := waitersAt(t, session, claim.Path, "waiter"); n != 5 {
			t.Errorf("%d of 5 waiters are in line", n)
		}
	})
}
