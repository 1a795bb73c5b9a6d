package coord_test

import (
	"context"
	"iter"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
)

func firstErr[T any](seq iter.Seq2[T, error]) error {
	for _, err := range seq {
		return err
	}
	return nil
}

func lead(ctx context.Context, _ coord.Hold) { <-ctx.Done() }

func lineCalls(ctx context.Context, s coord.Session, path string) map[string]error {
	m, e := s.Mutex(path), s.Election(path)
	return map[string]error{
		"Lock":                  errOf(m.Lock(ctx)),
		"TryLock":               errOf(m.TryLock(ctx)),
		"Do":                    m.Do(ctx, func(context.Context, coord.Hold) error { return nil }),
		"Mutex.Participants":    errOf(m.Participants(ctx)),
		"Mutex.Observe":         firstErr(m.Observe(ctx)),
		"Campaign":              errOf(e.Campaign(ctx, "id")),
		"Leader":                errOf(e.Leader(ctx)),
		"Election.Participants": errOf(e.Participants(ctx)),
		"Election.Observe":      firstErr(e.Observe(ctx)),
		"NewLeaderLatch":        errOf(coord.NewLeaderLatch(s, path, coord.LatchConfig{})),
		"NewLeaderSelector":     errOf(coord.NewLeaderSelector(s, path, coord.SelectorConfig{Lead: lead})),
	}
}

func everyCall(ctx context.Context, s coord.Session, path string) map[string]error {
	n := s.Nodes()
	calls := map[string]error{
		"Create":        errOf(n.Create(ctx, path, nil)),
		"Set":           errOf(n.Set(ctx, path, nil)),
		"Delete":        n.Delete(ctx, path),
		"DeleteTree":    n.DeleteTree(ctx, path),
		"Get":           errOf(n.Get(ctx, path)),
		"Exists":        errOf(n.Exists(ctx, path)),
		"Children":      errOf(n.Children(ctx, path)),
		"Watch":         firstErr(n.Watch(ctx, path)),
		"WatchChildren": firstErr(n.WatchChildren(ctx, path)),
	}
	maps.Copy(calls, lineCalls(ctx, s, path))
	return calls
}

func wantAllErr(t *testing.T, calls map[string]error, target error, words ...string) {
	t.Helper()
	for call, err := range calls {
		t.Log(call)
		wantErr(t, err, target, words...)
	}
}

// With the store out of reach, a call that needed it would take time.
func TestBadArgumentsAreRefusedWithoutAServer(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		ctx, s, start := t.Context(), open(t, url), time.Now()
		memory.Disconnect(s)
		for path, want := range map[string]string{
			"":                               "path",
			"jobs":                           "slash",
			"/a//b":                          "empty segment",
			"/a\x00":                         "U+0000",
			"/" + strings.Repeat("x", 1<<20): "the limit is 1024",
			strings.Repeat("/x", 33):         "the limit is 32",
		} {
			calls := everyCall(ctx, s, path)
			wantAllErr(t, calls, coord.ErrInvalid, want)
			for call, err := range calls {
				if len(err.Error()) > 200 {
					t.Errorf("%s's error has %d bytes", call, len(err.Error()))
				}
			}
		}
		wantAllErr(t, lineCalls(ctx, s, "/"), coord.ErrInvalid, "root")

		id := strings.Repeat("x", 1025)
		wantAllErr(t, map[string]error{
			"Lock":     errOf(s.Mutex("/a", coord.WithID(id)).Lock(ctx)),
			"Campaign": errOf(s.Election("/a").Campaign(ctx, id)),
			"latch":    errOf(coord.NewLeaderLatch(s, "/a", coord.LatchConfig{ID: id})),
			"selector": errOf(coord.NewLeaderSelector(s, "/a", coord.SelectorConfig{ID: id, Lead: lead})),
		}, coord.ErrInvalid, "id has 1025 bytes, the limit is 1024")
		wantAllErr(t, map[string]error{
			"lock option":     errOf(s.Mutex("/a", nil).Lock(ctx)),
			"election option": errOf(s.Election("/a", nil).Leader(ctx)),
			"function":        s.Mutex("/a").Do(ctx, nil),
			"session":         errOf(coord.NewLeaderLatch(nil, "/a", coord.LatchConfig{})),
			"Lead":            errOf(coord.NewLeaderSelector(s, "/a", coord.SelectorConfig{})),
			"condition":       s.Nodes().Delete(ctx, "/a", nil),
			"hold":            s.Nodes().Delete(ctx, "/a", coord.IfHeld(nil)),
		}, coord.ErrInvalid, "nil")
		wantErr(t, s.Nodes().Delete(ctx, "/a", coord.IfVersion(-1)), coord.ErrInvalid, "negative")
		wantErr(t, s.Nodes().Delete(ctx, "/a", coord.IfVersion(1), coord.IfVersion(2)), coord.ErrInvalid, "both")
		wantErr(t, errOf(s.Nodes().Create(ctx, "/a", nil, 1<<9)), coord.ErrInvalid, "option")
		wantErr(t, errOf(s.Nodes().Set(ctx, "/a", make([]byte, coord.MaxDataSize+1))), coord.ErrInvalid, "262144")
		wantEqual(t, "time taken", time.Since(start), 0)
	})
}

func TestEveryCallOnAClosedSessionSaysSo(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		s := open(t, url)
		wantErr(t, s.Close(), nil)
		wantAllErr(t, everyCall(t.Context(), s, "/a"), coord.ErrClosed)
	})
}

func TestIDsComeBackAsGiven(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		s := open(t, url)
		for _, id := range []string{"", " a\x00\xff\n", strings.Repeat("é", 512)} {
			hold := lock(t, t.Context(), s, "/a/", coord.WithID(id))
			wantLine(t, s, "/a", id)
			hold.Release()
		}
	})
}
