package core_test

import (
	"context"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
)

// An emptyServer finds every line empty at once, so that all that a lock costs is the core's.
type emptyServer struct {
	driver.Lease
	watches *atomic.Int64
}

func (s emptyServer) OpenLease(context.Context, func(error)) (driver.Lease, error) {
	return emptyLease(s), nil
}
func (emptyServer) Close() error { return nil }

type emptyLease emptyServer

func (emptyLease) Timeout() time.Duration                            { return time.Minute }
func (emptyLease) Renew(context.Context) (time.Time, error)          { return time.Now(), nil }
func (emptyLease) Close(context.Context) error                       { return nil }
func (emptyLease) OutwaitForgotten(context.Context) error            { return nil }
func (emptyLease) Leave(context.Context, string, driver.Entry) error { return nil }
func (emptyLease) BatchLimit(driver.LineCall) int                    { return 100 }

func (emptyLease) Join(_ context.Context, _ string, req driver.JoinRequest) ([]driver.Entry, error) {
	return []driver.Entry{{Name: req.ID, ID: req.ID, Kind: req.Kind, Token: 1}}, nil
}

func (l emptyLease) AwaitLeave(ctx context.Context, _ string, _ []driver.Entry) ([]driver.Entry, error) {
	l.watches.Add(1)
	<-ctx.Done()
	return nil, ctx.Err()
}

func (l emptyLease) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	results := make([]driver.LineResult, len(calls))
	for i, call := range calls {
		if call.Join != nil {
			results[i].Line, results[i].Err = l.Join(ctx, call.Path, *call.Join)
		}
	}
	return results, nil
}

func openEmpty(tb testing.TB, watches *atomic.Int64) *core.Session {
	session, err := core.Open(tb.Context(), core.Config{
		Conn: port.ConnOf(emptyServer{watches: watches}), SessionTimeout: time.Minute, ConnectTimeout: time.Minute,
		Retry: coord.RetryNTimes(0, time.Millisecond), Log: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = session.Close() })
	return session
}

func BenchmarkFreeLock(b *testing.B) {
	for _, callers := range []int{1, 256} {
		b.Run(strconv.Itoa(callers), func(b *testing.B) {
			session := openEmpty(b, new(atomic.Int64))
			b.ReportAllocs()
			done := make(chan error)
			for caller := range callers {
				go func() {
					var err error
					for path, i := "/orders/"+strconv.Itoa(caller), caller; i < b.N && err == nil; i += callers {
						err = lockOnce(b.Context(), session, path)
					}
					done <- err
				}()
			}
			for range callers {
				if err := <-done; err != nil {
					b.Error(err)
				}
			}
		})
	}
}
