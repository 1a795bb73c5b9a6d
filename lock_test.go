package coord_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
)

func TestHoldKeepsTheCallersValuesButNotItsDeadline(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), requestKey{}, "mine"), time.Second)
		defer cancel()
		hold := lock(t, ctx, open(t, url), "/a")
		time.Sleep(time.Minute)
		wantErr(t, hold.Err(), nil)
		wantEqual(t, "value", hold.Context().Value(requestKey{}), "mine")
		wantErr(t, hold.Release(), nil)
		wantErr(t, hold.Release(), nil)
		wantErr(t, context.Cause(hold.Context()), coord.ErrReleased)
	})
}

func TestOnlyALiveHoldOfTheSameSessionAndPathReenters(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		s := open(t, url)
		outer, other := lock(t, t.Context(), s, "/a"), lock(t, t.Context(), s, "/b")
		wantErr(t, errOf(s.Mutex("/a").TryLock(other.Context())), coord.ErrLocked)
		wantErr(t, errOf(open(t, url).Mutex("/a").TryLock(outer.Context())), coord.ErrLocked)

		inner := lock(t, lock(t, outer.Context(), s, "/c").Context(), s, "/a/")
		wantEqual(t, "token", inner.Token(), outer.Token())
		outer.Release()
		outer.Release()
		wantErr(t, inner.Err(), nil)
		wantErr(t, errOf(s.Mutex("/a").TryLock(context.WithoutCancel(outer.Context()))), coord.ErrLocked)
		inner.Release()
		wantLine(t, s, "/a")
	})
}

func TestDo(t *testing.T) {
	failure := errors.New("the work failed")
	inBubble(t, func(t *testing.T, url string) {
		s := open(t, url)
		m := s.Mutex("/a")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantErr(t, m.Do(ctx, func(ctx context.Context, hold coord.Hold) error {
			wantErr(t, m.Do(ctx, func(context.Context, coord.Hold) error { return failure }), failure)
			<-ctx.Done()
			wantErr(t, hold.Err(), nil)
			return ctx.Err()
		}), context.DeadlineExceeded)
		wantLine(t, s, "/a")

		err := m.Do(t.Context(), func(ctx context.Context, _ coord.Hold) error {
			memory.Expire(s)
			wantErr(t, context.Cause(ctx), coord.ErrLost)
			return failure
		})
		wantErr(t, err, failure)
		wantErr(t, err, coord.ErrLost)

		defer func() {
			wantEqual(t, "panic", recover(), any(failure))
			wantLine(t, s, "/a")
		}()
		_ = m.Do(t.Context(), func(context.Context, coord.Hold) error { panic(failure) })
	})
}

func TestObserveFollowsTheLineThroughALostLease(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		s, observer := open(t, url), open(t, url)
		seen := make(chan string, 10)
		go func() {
			for list, err := range observer.Mutex("/a").Observe(t.Context()) {
				seen <- fmt.Sprint(list, err)
			}
		}()
		wantSlice(t, "at first", drain(seen), "[] <nil>")
		memory.Disconnect(observer)
		lock(t, t.Context(), s, "/a")
		go s.Mutex("/a", coord.WithID("next")).Lock(t.Context()) //nolint:errcheck // It waits until the test ends.
		time.Sleep(time.Hour)
		memory.Reconnect(observer)
		time.Sleep(time.Second)
		host, _ := os.Hostname()
		wantSlice(t, "after the outage", drain(seen), fmt.Sprintf("[{%s:%d 1 true} {next 2 false}] <nil>", host, os.Getpid()))
	})
}

func TestAnElectionNeverReenters(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		s := open(t, url)
		term, err := s.Election("/a").Campaign(t.Context(), "first")
		wantErr(t, err, nil)
		go s.Election("/a").Campaign(term.Context(), "second") //nolint:errcheck // It waits until the test ends.
		synctest.Wait()
		wantErr(t, errOf(s.Mutex("/a").TryLock(term.Context())), coord.ErrLocked)
		wantLine(t, s, "/a", "first", "second")
	})
}
