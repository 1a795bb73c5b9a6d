package core_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
)

// A faultyConn asks fault before some of its calls, and fails them with the answer.
type faultyConn struct {
	driver.Conn
	fault func(call string) error
}

func (c faultyConn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	inner, err := c.Conn.OpenLease(ctx, notify)
	return faultyLease{inner, c.fault}, err
}

type faultyLease struct {
	driver.Lease
	fault func(call string) error
}

func (l faultyLease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	if err := l.fault("Join"); err != nil {
		return nil, err
	}
	return l.Lease.Join(ctx, path, req)
}

func (l faultyLease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	if err := l.fault("AwaitLeave"); err != nil {
		return nil, err
	}
	return l.Lease.AwaitLeave(ctx, path, entries)
}

func (l faultyLease) Leave(ctx context.Context, path string, e driver.Entry) error {
	if err := l.fault("Leave"); err != nil {
		return err
	}
	return l.Lease.Leave(ctx, path, e)
}

var errThrottled = fmt.Errorf("%w: throttled", driver.ErrUnavailable)

// failing fails one call some times, and counts how often it is made.
func failing(call string, times int64, err error, made *atomic.Int64) func(string) error {
	return func(c string) error {
		if c == call && made.Add(1) <= times {
			return err
		}
		return nil
	}
}

func TestATimeoutNamesWhatTheCallKeptMeeting(t *testing.T) {
	t.Parallel()
	const always = 1 << 30
	for _, c := range []struct {
		call  string
		times int64
		named bool
	}{{"Join", always, true}, {"AwaitLeave", always, true}, {"Join", 3, false}, {"AwaitLeave", 3, false}} {
		t.Run(fmt.Sprint(c.call, " fails ", c.times), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := newStore()
				<-claim(t.Context(), open(t, connect(t, store, sessionTimeout), 0), driver.Lock)
				session := open(t, faultyConn{connect(t, store, sessionTimeout), failing(c.call, c.times, errThrottled, new(atomic.Int64))}, always)
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
				defer cancel()
				_, err := session.Acquire(ctx, core.Claim{Path: "/lock", Kind: driver.Lock})
				named := strings.Contains(fmt.Sprint(err), "throttled")
				if !errors.Is(err, context.DeadlineExceeded) || named != c.named || errors.Is(err, driver.ErrUnavailable) != c.named {
					t.Errorf("got %v; the cause should be named: %v", err, c.named)
				}
			})
		})
	}
}

func TestATimedOutWriteNamesEarlierFailuresAndStaysInDoubt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		session := open(t, connect(t, newStore(), sessionTimeout), 1)
		ctx, cancel := context.WithTimeout(t.Context(), sessionTimeout/3)
		defer cancel()
		tries := 0
		err := session.Write(ctx, "/node", nil, func(ctx context.Context, _ port.Lease, _ port.Fence) error {
			if tries++; tries == 1 {
				return errThrottled
			}
			<-ctx.Done()
			return ctx.Err()
		})
		if !errors.Is(err, core.ErrUnknownOutcome) || errors.Is(err, driver.ErrUnavailable) || !strings.Contains(err.Error(), "throttled") {
			t.Errorf("got %v, want ErrUnknownOutcome alone, with the earlier failure as text", err)
		}
	})
}

func TestAWaiterBacksOffWhenOnlyItsWaitFails(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		<-claim(t.Context(), open(t, connect(t, store, sessionTimeout), 0), driver.Lock)
		var made atomic.Int64
		claim(t.Context(), open(t, faultyConn{connect(t, store, sessionTimeout), failing("AwaitLeave", 1<<30, errThrottled, &made)}, 0), driver.Lock)
		if time.Sleep(sessionTimeout); made.Load() > 50 {
			t.Errorf("%d calls in one timeout", made.Load())
		}
	})
}

func TestCleanUpBacksOff(t *testing.T) {
	t.Parallel()
	for _, cause := range []error{errThrottled, driver.ErrRefused} {
		synctest.Test(t, func(t *testing.T) {
			const failures = 30
			var made atomic.Int64
			session := open(t, faultyConn{connect(t, newStore(), sessionTimeout), failing("Leave", failures, cause, &made)}, 0)
			_ = (<-claim(t.Context(), session, driver.Lock)).Release()
			time.Sleep(5 * sessionTimeout)
			if n := made.Load(); n >= failures {
				t.Errorf("%v: %d deletes in five timeouts", cause, n)
			}
			time.Sleep(failures * sessionTimeout)
			if n := made.Load(); n != failures+1 {
				t.Errorf("%v: %d deletes in all, want one after the last failure", cause, n)
			}
		})
	}
}

// A thawingConn answers its first lease's first renewal late, as a frozen server does.
type thawingConn struct {
	followerConn
	frozenFor *atomic.Int64
}

func (c thawingConn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	inner, err := c.followerConn.OpenLease(ctx, notify)
	frozen := time.Duration(c.frozenFor.Swap(0))
	if err == nil {
		inner.(*followerLease).sent[0] = time.Now().Add(-frozen)
	}
	return inner, err
}

func TestANewLeaseHasTimeForItsFirstRenewal(t *testing.T) {
	t.Parallel()
	for percent := int64(0); percent < 100; percent += 5 {
		synctest.Test(t, func(t *testing.T) {
			var frozenFor atomic.Int64
			frozenFor.Store(int64(sessionTimeout) * percent / 100)
			session := open(t, thawingConn{followerConn{connect(t, newStore(), sessionTimeout)}, &frozenFor}, 0)
			hold := <-claim(t.Context(), session, driver.Lock)
			if time.Sleep(2 * sessionTimeout); hold.Err() != nil {
				t.Errorf("after a handshake of %d%% of the timeout: %v", percent, hold.Err())
			}
		})
	}
}
