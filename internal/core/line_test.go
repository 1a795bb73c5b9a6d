package core_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
)

func newStore() string { return strings.TrimPrefix(memory.NewURL(), "mem://") }

func connect(t *testing.T, store string, timeout time.Duration) driver.Conn {
	mem, _ := driver.Lookup("mem")
	conn, err := mem.Connect(driver.Config{Hosts: []string{store}, SessionTimeout: timeout})
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

func open(t *testing.T, conn driver.Conn, retries int) *core.Session {
	session, err := core.Open(t.Context(), core.Config{
		Conn:           port.ConnOf(conn),
		SessionTimeout: sessionTimeout,
		ConnectTimeout: time.Second,
		Retry:          coord.RetryNTimes(retries, 5*time.Millisecond),
		Log:            slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return session
}

// A laggingConn holds back chosen replies.
type laggingConn struct {
	driver.Conn
	gates    sync.Map    // by method name; the next reply waits for the channel
	failList atomic.Bool // the next List fails
}

func (c *laggingConn) holdBack(method string) (deliver func()) {
	gate := make(chan struct{})
	c.gates.Store(method, gate)
	return func() {
		close(gate)
		synctest.Wait()
	}
}

func (c *laggingConn) reply(method string) {
	if gate, ok := c.gates.LoadAndDelete(method); ok {
		<-gate.(chan struct{})
	}
}

func (c *laggingConn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	inner, err := c.Conn.OpenLease(ctx, notify)
	return laggingLease{inner, c}, err
}

type laggingLease struct {
	driver.Lease
	conn *laggingConn
}

func (l laggingLease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	defer l.conn.reply("Join")
	return l.Lease.Join(ctx, path, req)
}

func (l laggingLease) Leave(ctx context.Context, path string, e driver.Entry) error {
	l.conn.reply("LeaveRequest")
	defer l.conn.reply("Leave")
	return l.Lease.Leave(ctx, path, e)
}

func (l laggingLease) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	if l.conn.failList.Swap(false) {
		return nil, driver.ErrUnavailable
	}
	return l.Lease.List(ctx, path, detail)
}

// claim starts an attempt, and returns once it has got as far as it can.
func claim(ctx context.Context, s *core.Session, kind driver.Kind) <-chan *core.Hold {
	granted := make(chan *core.Hold, 1)
	go func() {
		if h, err := s.Acquire(ctx, core.Claim{Path: "/lock", Kind: kind}); err == nil {
			granted <- h
		}
	}()
	synctest.Wait()
	return granted
}

// A downgrade's entry stands ahead of entries that the session knows already.
// Its listing must not be taken for proof that they have gone.
func TestDowngradeDoesNotForgetTheWritersBehindIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), newStore()
		conn := &laggingConn{Conn: connect(t, store, sessionTimeout)}
		ours, theirs := open(t, conn, 0), open(t, connect(t, store, sessionTimeout), 0)

		writer := <-claim(ctx, ours, driver.Write)
		theirWriter := claim(ctx, theirs, driver.Write)
		impatient, giveUp := context.WithCancel(ctx)
		claim(impatient, ours, driver.Read)
		confirmLeave := conn.holdBack("Leave")
		giveUp()
		synctest.Wait()

		resumeDowngrade := conn.holdBack("Join")
		downgrade := claim(writer.Context(), ours, driver.Read)
		confirmJoin := conn.holdBack("Join")
		lateReader := claim(ctx, ours, driver.Read)
		resumeDowngrade()
		reader := <-downgrade
		confirmJoin()
		confirmLeave()

		// The watch on the write entry answers before its delete does.
		confirmLeave = conn.holdBack("Leave")
		go func() { _ = writer.Release() }()
		synctest.Wait()
		confirmLeave()
		_ = reader.Release()
		<-theirWriter
		synctest.Wait()
		if len(lateReader) > 0 {
			t.Error("a reader holds beside the writer that was ahead of it")
		}
	})
}

func TestASlowJoinDoesNotHoldOtherTicketsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := &laggingConn{Conn: connect(t, newStore(), sessionTimeout)}
		session := open(t, conn, 0)
		deliver := conn.holdBack("Join")
		slow := claim(t.Context(), session, driver.Read)
		other := claim(t.Context(), session, driver.Read)
		time.Sleep(time.Second)
		if len(other) == 0 {
			t.Error("a reader waits for the answer to another's join")
		}
		deliver()
		<-slow
	})
}

func TestATryIsNotRefusedForItsOwnEarlierEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := &laggingConn{Conn: connect(t, newStore(), sessionTimeout)}
		session, results := open(t, conn, 3), make(chan error)
		try := func() {
			_, err := session.Acquire(t.Context(), core.Claim{Path: "/lock", Kind: driver.Permit, Role: core.Permittee, Limit: 2, NoWait: true})
			results <- err
		}
		// The second joins while the first one's listing is on its way, and needs its own.
		deliver := conn.holdBack("Join")
		go try()
		synctest.Wait()
		go try()
		synctest.Wait()
		conn.failList.Store(true)
		defer conn.holdBack("LeaveRequest")()
		deliver()
		for range 2 {
			if err := <-results; err != nil {
				t.Errorf("one of two permits: %v", err)
			}
		}
		if conn.failList.Load() {
			t.Error("no listing has failed")
		}
	})
}

// The holder hears of its loss before the line does, and may release in between.
func TestALostHoldDoesNotYield(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := &laggingConn{Conn: connect(t, newStore(), sessionTimeout)}
		session := open(t, conn, 0)
		holder := <-claim(t.Context(), session, driver.Lock)
		waiter := claim(t.Context(), session, driver.Lock)
		defer conn.holdBack("LeaveRequest")()
		holder.EndAsDeleted()
		_ = holder.Release()
		if synctest.Wait(); len(waiter) > 0 {
			t.Error("a waiter is granted on the word of a hold that was lost")
		}
	})
}
