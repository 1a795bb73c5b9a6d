package recipes_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/barrier"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/recipes/counter"
	"github.com/coord/coord/recipes/group"
	"github.com/coord/coord/recipes/multilock"
	"github.com/coord/coord/recipes/presence"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/recipes/rwlock"
	"github.com/coord/coord/recipes/semaphore"
	"github.com/coord/coord/recipes/value"
)

// The conformance suite has the cases that depend on a backend. These do not.

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errOf[T any](_ T, err error) error { return err }

func wantErr(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got the error %v, want %v", what, err, want)
	}
}

// inBubble runs a test on a fake clock, which also fails it if a goroutine is left.
func inBubble(t *testing.T, test func(t *testing.T, s coord.Session), opts ...coord.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := must(coord.Open(t.Context(), memory.NewURL(), opts...))
		defer s.Close()
		test(t, s)
	})
}

func TestBadSessionOrPath(t *testing.T) {
	inBubble(t, func(t *testing.T, good coord.Session) {
		check := func(s coord.Session, path string) {
			for name, err := range map[string]error{
				"rwlock":    errOf(rwlock.New(s, path)),
				"semaphore": errOf(semaphore.New(s, path, 1)),
				"multilock": errOf(multilock.New(s, []string{"/a", path})),
				"revoke":    errOf(revoke.Request(t.Context(), s, path)),
				"counter":   errOf(counter.New[int64](s, path)),
				"value":     errOf(value.New(s, path)),
				"presence":  errOf(presence.Keep(t.Context(), s, path, nil)),
				"FIFO":      errOf(queue.NewFIFO(s, path)),
				"priority":  errOf(queue.NewPriority(s, path)),
				"delay":     errOf(queue.NewDelay(s, "/q", queue.WithLockPath(path))),
				"barrier":   errOf(barrier.New(s, path)),
				"double":    errOf(barrier.NewDouble(s, path, 1)),
				"group":     errOf(group.New(s, path)),
			} {
				wantErr(t, fmt.Sprintf("%s at %.20q", name, path), err, coord.ErrInvalid)
			}
		}
		check(nil, "/a")
		for _, path := range []string{"", "/", "relative", "/a//b", "/" + strings.Repeat("x", 2000)} {
			check(good, path)
		}
	})
}

func TestBadArguments(t *testing.T) {
	inBubble(t, func(t *testing.T, s coord.Session) {
		ctx, deepest := t.Context(), strings.Repeat("/a", 32)
		jobs := must(queue.NewFIFO(s, "/q"))
		wantErr(t, "the largest item", jobs.Put(ctx, make([]byte, queue.MaxItemSize)), nil)
		item := must(jobs.Take(ctx))
		for what, err := range map[string]error{
			"no paths":              errOf(multilock.New(s, nil)),
			"a negative size":       errOf(semaphore.New(s, "/s", -1)),
			"too many at once":      errOf(must(semaphore.New(s, "/s", 1<<30)).Acquire(ctx, 1<<30)),
			"no room for permits":   errOf(semaphore.New(s, deepest, 1)),
			"no room for members":   errOf(barrier.NewDouble(s, deepest, 1)),
			"no room for items":     errOf(queue.NewFIFO(s, deepest, queue.WithLockPath("/locks"))),
			"locks among items":     errOf(queue.NewFIFO(s, "/q", queue.WithLockPath("/q/"))),
			"a nil queue option":    errOf(queue.NewFIFO(s, "/q", nil)),
			"a far due time":        must(queue.NewDelay(s, "/d")).Put(ctx, nil, time.Unix(1<<40, 0)),
			"a nil cache option":    errOf(cache.Open(ctx, s, "/c", nil)),
			"a negative depth":      errOf(cache.Open(ctx, s, "/c", cache.WithDepth(-1))),
			"a bad cache path":      errOf(cache.Open(ctx, s, "c")),
			"too much member data":  errOf(must(group.New(s, "/g")).Join(ctx, "m", make([]byte, coord.MaxDataSize+1))),
			"a nil hold":            revoke.Await(ctx, nil),
			"a nil item as a guard": errOf(s.Nodes().Set(ctx, "/q", nil, coord.IfHeld((*queue.Item)(nil)))),
			"combining a nil item":  errOf(coord.Combine(item, (*queue.Item)(nil))),
			"revoking a nil item":   revoke.Await(ctx, (*queue.Item)(nil)),
			"revoking an item":      revoke.Await(ctx, item),
		} {
			wantErr(t, what, err, coord.ErrInvalid)
		}
	})
}

// startWaits blocks a call of each recipe, and returns their errors to come.
func startWaits(ctx context.Context, s coord.Session) map[string]chan error {
	must(s.Mutex("/y").Lock(ctx))
	sem := must(semaphore.New(s, "/sem", 2))
	held := must(sem.Acquire(ctx, 1))
	must(s.Nodes().Create(ctx, "/barrier", nil))
	members := must(group.New(s, "/group"))
	must(members.Join(ctx, "taken", nil))

	waits := map[string]chan error{}
	for name, wait := range map[string]func() error{
		"rwlock":    func() error { return errOf(must(rwlock.New(s, "/y")).Reader().Lock(ctx)) },
		"multilock": func() error { return errOf(must(multilock.New(s, []string{"/x", "/y"})).Lock(ctx)) },
		"semaphore": func() error { return errOf(sem.Acquire(ctx, 2)) },
		"revoke":    func() error { return revoke.Await(ctx, held) },
		"queue":     func() error { return errOf(must(queue.NewFIFO(s, "/queue")).Take(ctx)) },
		"barrier":   func() error { return must(barrier.New(s, "/barrier")).Wait(ctx) },
		"double":    func() error { return errOf(must(barrier.NewDouble(s, "/double", 2)).Enter(ctx)) },
		"group":     func() error { return errOf(members.Join(ctx, "taken", nil)) },
	} {
		result := make(chan error, 1)
		waits[name] = result
		go func() { result <- wait() }()
	}
	time.Sleep(time.Second)
	return waits
}

// wantEnded requires that every wait has ended, with no time passing.
func wantEnded(t *testing.T, waits map[string]chan error, want error) {
	t.Helper()
	synctest.Wait()
	for name, result := range waits {
		select {
		case err := <-result:
			wantErr(t, name, err, want)
		default:
			t.Errorf("%s still waits", name)
		}
	}
}

func TestContextEndsEveryWaitWhileCutOff(t *testing.T) {
	inBubble(t, func(t *testing.T, s coord.Session) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		waits := startWaits(ctx, s)
		memory.Disconnect(s)
		wantErr(t, "cache", errOf(cache.Open(ctx, s, "/")), context.DeadlineExceeded)
		wantEnded(t, waits, context.DeadlineExceeded)
	})
}

func TestCloseEndsEveryWait(t *testing.T) {
	inBubble(t, func(t *testing.T, s coord.Session) {
		ctx := context.Background()
		waits, all := startWaits(ctx, s), must(cache.Open(ctx, s, "/"))
		wantErr(t, "Close", s.Close(), nil)
		wantEnded(t, waits, coord.ErrClosed)
		wantErr(t, "Snapshot", errOf(all.Snapshot()), coord.ErrClosed)
		var last error
		for _, last = range all.Events(ctx) {
		}
		wantErr(t, "Events", last, coord.ErrClosed)
	})
}

func TestOnlyAMemberOutlastsTheRetryPolicy(t *testing.T) {
	inBubble(t, func(t *testing.T, s coord.Session) {
		member := must(must(group.New(s, "/g")).Join(t.Context(), "m", nil))
		waits := startWaits(t.Context(), s)
		memory.Disconnect(s)
		time.Sleep(10 * time.Minute)
		for _, name := range []string{"rwlock", "multilock", "semaphore", "double"} {
			wantEnded(t, map[string]chan error{name: waits[name]}, coord.ErrUnavailable)
		}
		memory.Reconnect(s)
		wantErr(t, "the member's return", errOf(member.Await(t.Context())), nil)
	}, coord.WithRetryPolicy(coord.RetryOneTime(time.Second)))
}

func TestLongQueueKeepsItsOrder(t *testing.T) {
	inBubble(t, func(t *testing.T, s coord.Session) {
		const length = 320
		ctx, jobs := t.Context(), must(queue.NewFIFO(s, "/q"))
		for i := range length {
			wantErr(t, "Put", jobs.Put(ctx, fmt.Append(nil, i)), nil)
		}
		for i := range length {
			item := must(jobs.Take(ctx))
			if string(item.Data) != fmt.Sprint(i) {
				t.Fatalf("item %d is %s", i, item.Data)
			}
			wantErr(t, "Ack", item.Ack(ctx), nil)
		}
	})
}

func TestSlowCacheReaderGetsMergedChanges(t *testing.T) {
	inBubble(t, func(t *testing.T, s coord.Session) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		must(s.Nodes().Create(ctx, "/c", []byte("0")))
		c := must(cache.Open(ctx, s, "/c"))
		defer c.Close()
		var got []string
		for event, err := range c.Events(ctx) {
			got = append(got, fmt.Sprintf("%v %s>%s %v", event.Kind, event.Old.Data, event.Node.Data, err))
			clear(event.Node.Data) // It is the reader's own copy.
			for i := 1; i <= 3 && event.Kind == cache.Initialized; i++ {
				must(s.Nodes().Set(ctx, "/c", fmt.Append(nil, i)))
				child := must(s.Nodes().Create(ctx, "/c/brief", nil))
				time.Sleep(time.Second)
				wantErr(t, "Get while the reader stalls", errOf(c.Get(child)), nil)
				wantErr(t, "Delete", s.Nodes().Delete(ctx, child), nil)
				time.Sleep(time.Second)
			}
		}
		if got, want := strings.Join(got, ", "), "created >0 <nil>, initialized > <nil>, changed 0>3 <nil>"; got != want {
			t.Errorf("got the events %q, want %q", got, want)
		}
	})
}
