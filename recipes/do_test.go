package recipes_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/multilock"
	"github.com/coord/coord/recipes/semaphore"
)

type work = func(context.Context, coord.Hold) error

// A doer is a lock that has a Do, and the lines in which its hold has entries.
type doer struct {
	session coord.Session
	do      func(context.Context, work) error
	lines   []string
}

func (d doer) wantEntries(t *testing.T, want bool) {
	t.Helper()
	for _, line := range d.lines {
		if entries := must(d.session.Mutex(line).Participants(t.Context())); len(entries) > 0 != want {
			t.Errorf("%s has the entries %v", line, entries)
		}
	}
}

// withEachDo includes the mutex, since the others promise to do as it does.
func withEachDo(t *testing.T, test func(*testing.T, doer)) {
	for name, newDoer := range map[string]func(coord.Session) doer{
		"mutex": func(s coord.Session) doer { return doer{s, s.Mutex("/a").Do, []string{"/a"}} },
		"multi-lock": func(s coord.Session) doer {
			return doer{s, must(multilock.New(s, []string{"/a", "/b"})).Do, []string{"/a", "/b"}}
		},
		"semaphore": func(s coord.Session) doer {
			permits := must(semaphore.New(s, "/a", 4))
			return doer{s, func(ctx context.Context, fn work) error { return permits.Do(ctx, 3, fn) }, []string{"/a/leases"}}
		},
	} {
		t.Run(name, func(t *testing.T) { inBubble(t, func(t *testing.T, s coord.Session) { test(t, newDoer(s)) }) })
	}
}

var errWork = errors.New("the work failed")

func TestDoReleasesHoweverTheWorkEnds(t *testing.T) {
	withEachDo(t, func(t *testing.T, d doer) {
		for _, result := range []error{nil, errWork} {
			err := d.do(t.Context(), func(context.Context, coord.Hold) error {
				d.wantEntries(t, true)
				return result
			})
			wantErr(t, "the result", err, result)
			d.wantEntries(t, false)
		}
		wantErr(t, "an early release", d.do(t.Context(), func(_ context.Context, hold coord.Hold) error { return hold.Release() }), nil)
		wantErr(t, "no function", d.do(t.Context(), nil), coord.ErrInvalid)

		defer func() {
			recovered, _ := recover().(error)
			wantErr(t, "the panic", recovered, errWork)
			d.wantEntries(t, false)
		}()
		_ = d.do(t.Context(), func(context.Context, coord.Hold) error { panic(errWork) })
	})
}

func TestDoReportsALossOnce(t *testing.T) {
	withEachDo(t, func(t *testing.T, d doer) {
		err := d.do(t.Context(), func(ctx context.Context, _ coord.Hold) error {
			line := d.lines[len(d.lines)-1]
			entries := must(d.session.Mutex(line).Participants(ctx))
			wantErr(t, "evicting", d.session.Evict(t.Context(), line, entries[len(entries)-1].Token), nil)
			<-ctx.Done()
			return errWork
		})
		wantErr(t, "the work's error", err, errWork)
		wantErr(t, "the loss of one entry", err, coord.ErrLost)
		d.wantEntries(t, false)

		for _, result := range []func(context.Context) error{context.Cause, func(context.Context) error { return nil }} {
			err = d.do(t.Context(), func(ctx context.Context, _ coord.Hold) error {
				memory.Expire(d.session)
				<-ctx.Done()
				return result(ctx)
			})
			if !errors.Is(err, coord.ErrLost) || strings.Count(err.Error(), coord.ErrLost.Error()) != 1 {
				t.Errorf("the loss of the lease gives %v", err)
			}
		}
	})
}

func TestDoEndsWithItsContext(t *testing.T) {
	withEachDo(t, func(t *testing.T, d doer) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		err := d.do(ctx, func(working context.Context, hold coord.Hold) error {
			wantErr(t, "a rival", d.do(ctx, func(context.Context, coord.Hold) error { return errWork }), context.DeadlineExceeded)
			<-working.Done()
			wantErr(t, "the hold", hold.Err(), nil)
			memory.Disconnect(d.session)
			return working.Err()
		})
		wantErr(t, "the result", err, context.DeadlineExceeded)
		if took := time.Since(start); took != time.Second {
			t.Errorf("Do took %v, so it waited for the server to confirm the release", took)
		}
		memory.Reconnect(d.session)
		time.Sleep(time.Minute)
		synctest.Wait()
		d.wantEntries(t, false)
	})
}
