package fanout

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/internal/wait"
)

type watch struct {
	ctx context.Context
	end context.CancelCauseFunc
}

func open(ctx context.Context, end context.CancelCauseFunc) *watch { return &watch{ctx, end} }

func TestASharedWatchLingersAfterItsLastUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := Shared[string, *watch]{Linger: time.Second}
		w, first, done := s.Use(t.Context(), "a", open)
		for range 3 {
			done()
			time.Sleep(s.Linger - 1)
			var same *watch
			var again bool
			if same, again, done = s.Use(t.Context(), "a", open); same != w || again || !first {
				t.Fatal("a user within the linger has got another watch")
			}
		}
		_, _, otherDone := s.Use(t.Context(), "a", open)
		otherDone()
		time.Sleep(time.Hour)
		if w.ctx.Err() != nil || !s.Has("a") || s.Has("b") {
			t.Fatal("the watch has ended under a user")
		}
		done()
		time.Sleep(s.Linger)
		if synctest.Wait(); !errors.Is(context.Cause(w.ctx), ErrUnused) || len(s.byKey) > 0 {
			t.Errorf("an unused watch has the cause %v, and %d are kept", context.Cause(w.ctx), len(s.byKey))
		}
	})
}

func TestALateUserNeverGetsAWatchThatHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := Shared[string, *watch]{Linger: time.Second}
		broken, _, doneWithBroken := s.Use(t.Context(), "a", open)
		if broken.end(io.EOF); s.Has("a") {
			t.Error("a watch that has ended counts as running")
		}
		next, first, done := s.Use(t.Context(), "a", open)
		defer done()
		if next == broken || !first {
			t.Fatal("the late user has got the broken watch")
		}
		doneWithBroken()
		time.Sleep(time.Hour)
		if next.ctx.Err() != nil || !s.Has("a") {
			t.Error("the broken watch has taken its successor along")
		}
	})
}

func TestABacklogKeepsTheLastChangeOfEachKey(t *testing.T) {
	var b Backlog[int]
	b.Add(map[string]int{"a": 1, "b": 2})
	b.Add(map[string]int{"a": 3})
	changes, more, err := b.Take()
	if err != nil || !maps.Equal(changes, map[string]int{"a": 3, "b": 2}) || wait.Closed(more) {
		t.Fatalf("took %v with the error %v, and more is %v", changes, err, wait.Closed(more))
	}
	b.Add(map[string]int{"c": 4})
	if later, _, _ := b.Take(); !wait.Closed(more) || len(changes) != 2 || !maps.Equal(later, map[string]int{"c": 4}) {
		t.Errorf("took %v and then %v, and more is %v", changes, later, wait.Closed(more))
	}
}

func TestABacklogThatHasEndedNeverLooksWhole(t *testing.T) {
	var b Backlog[int]
	_, more, _ := b.Take()
	if b.End(io.EOF); !wait.Closed(more) {
		t.Error("the end has not woken the feed")
	}
	b.End(io.ErrClosedPipe)
	b.Add(map[string]int{"a": 1})
	for range 2 {
		if changes, _, err := b.Take(); !errors.Is(err, io.EOF) || changes != nil {
			t.Errorf("took %v with the error %v", changes, err)
		}
	}
}

func TestAListenerFiresOnceAndLeavesEveryTopic(t *testing.T) {
	var deserted []string
	ls := Listeners[string]{Deserted: func(topic string) { deserted = append(deserted, topic) }}
	both, other, removed := ls.Listen("a", "b"), ls.Listen("b"), ls.Listen("a")
	fired := 0
	both.Then = func() { fired++ }
	ls.Remove(removed)
	ls.Publish("a")
	ls.Fire(both)
	if fired != 1 || !wait.Closed(both.Fired) || wait.Closed(other.Fired) || ls.Has("a") || !ls.Has("b") {
		t.Errorf("it has fired %d times, and %v are deserted", fired, deserted)
	}
	ls.PublishAll()
	if fired != 1 || !wait.Closed(other.Fired) || wait.Closed(removed.Fired) || !slices.Equal(deserted, []string{"a", "b"}) {
		t.Errorf("in the end it has fired %d times, and %v are deserted", fired, deserted)
	}
}
