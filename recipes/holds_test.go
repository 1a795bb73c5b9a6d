package recipes_test

import (
	"context"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/recipes/counter"
	"github.com/coord/coord/recipes/group"
	"github.com/coord/coord/recipes/multilock"
	"github.com/coord/coord/recipes/presence"
	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/recipes/rwlock"
)

func TestAMultiLockOfReadWriteLocks(t *testing.T) {
	inBubble(t, func(t *testing.T, s coord.Session) {
		ctx := t.Context()
		hold := must(must(multilock.NewReadWrite(s, []string{"/read", "/both"}, []string{"/both/", "/written"})).Lock(ctx))
		for path, want := range map[string]error{"/read": nil, "/both": coord.ErrLocked, "/written": coord.ErrLocked} {
			lock := must(rwlock.New(s, path))
			wantErr(t, "writing "+path, errOf(lock.Writer().TryLock(ctx)), coord.ErrLocked)
			wantErr(t, "reading "+path, errOf(lock.Reader().TryLock(ctx)), want)
		}
		wantErr(t, "releasing", hold.Release(), nil)
		wantErr(t, "writing afterwards", errOf(must(multilock.NewReadWrite(s, nil, []string{"/both", "/written"})).Lock(ctx)), nil)
		wantErr(t, "no paths", errOf(multilock.NewReadWrite(s, nil, nil)), coord.ErrInvalid)
	})
}

func TestCombine(t *testing.T) {
	inBubble(t, func(t *testing.T, s coord.Session) {
		ctx := t.Context()
		a, b := must(s.Mutex("/a").Lock(ctx)), must(s.Mutex("/b").Lock(ctx))
		both := must(coord.Combine(b, a))
		if both.Token() != b.Token() {
			t.Errorf("the token is %d, want %d", both.Token(), b.Token())
		}
		wantErr(t, "releasing one", a.Release(), nil)
		wantErr(t, "the whole", both.Err(), coord.ErrReleased)
		wantErr(t, "releasing the whole", both.Release(), nil)
		wantErr(t, "the other", b.Err(), coord.ErrReleased)

		wantErr(t, "no holds", errOf(coord.Combine()), coord.ErrInvalid)
		wantErr(t, "a nil hold", errOf(coord.Combine(a, nil)), coord.ErrInvalid)
	})
}

func TestACombinedHoldEndsWithItsNode(t *testing.T) {
	inBubble(t, func(t *testing.T, s coord.Session) {
		ctx := t.Context()
		node := must(presence.Keep(ctx, s, "/node", nil))
		defer node.Close()
		lock := must(s.Mutex("/lock").Lock(ctx))
		both := must(coord.Combine(must(node.Await(ctx)), lock))
		wantErr(t, "re-entering the lock", must(s.Mutex("/lock").TryLock(both.Context())).Release(), nil)
		wantErr(t, "deleting the node", s.Nodes().Delete(ctx, "/node"), nil)
		wantErr(t, "awaiting a revocation", revoke.Await(ctx, both), coord.ErrLost)
		wantErr(t, "the whole", both.Err(), coord.ErrLost)
		wantErr(t, "the lock", lock.Err(), nil)
		wantErr(t, "releasing the whole", both.Release(), coord.ErrLost)
		wantErr(t, "the lock, afterwards", lock.Err(), coord.ErrReleased)
	})
}

func TestPresencesAndMembersSayWhenTheyEnd(t *testing.T) {
	type lasting interface {
		Await(context.Context) (coord.Hold, error)
		Done() <-chan struct{}
		Err() error
		Close() error
	}
	inBubble(t, func(t *testing.T, s coord.Session) {
		ctx, g := t.Context(), must(group.New(s, "/g"))
		closed := []lasting{must(presence.Keep(ctx, s, "/a", nil)), must(g.Join(ctx, "a", nil))}
		orphaned := []lasting{must(presence.Keep(ctx, s, "/b", nil)), must(g.Join(ctx, "b", nil))}
		memory.Expire(s)
		for _, l := range closed {
			must(l.Await(ctx))
			wantErr(t, "after a lost lease", l.Err(), nil)
			wantErr(t, "closing", l.Close(), nil)
			<-l.Done()
			wantErr(t, "after its Close", l.Err(), coord.ErrClosed)
		}
		wantErr(t, "closing the session", s.Close(), nil)
		for _, l := range orphaned {
			<-l.Done()
			wantErr(t, "after the session's Close", l.Err(), coord.ErrClosed)
		}
	})
}

func TestAFencedCounter(t *testing.T) {
	inBubble(t, func(t *testing.T, s coord.Session) {
		ctx, hold := t.Context(), must(s.Mutex("/lock").Lock(t.Context()))
		used, unused := must(counter.New[int64](s, "/c/used")), must(counter.New[int64](s, "/c/unused"))
		for range 2 { // The first makes the node.
			must(used.IfHeld(hold).Add(ctx, 1))
		}
		wantErr(t, "releasing", hold.Release(), nil)
		wantErr(t, "changing a counter", errOf(used.IfHeld(hold).Add(ctx, 1)), coord.ErrLost)
		wantErr(t, "making a counter", errOf(unused.IfHeld(hold).Init(ctx, 1)), coord.ErrLost)
		wantErr(t, "a nil hold", used.IfHeld(nil).Set(ctx, 0), coord.ErrInvalid)
		if a, b := must(used.Add(ctx, 1)), must(unused.Get(ctx)); a != 3 || b != 0 {
			t.Errorf("the counters are %d and %d, want 3 and 0", a, b)
		}
	})
}
