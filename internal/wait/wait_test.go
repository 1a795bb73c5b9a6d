package wait

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		began := time.Now()
		if err := Sleep(ctx, time.Second); err != nil || time.Since(began) != time.Second {
			t.Errorf("a short sleep gave %v after %v", err, time.Since(began))
		}
		if err := Sleep(ctx, time.Hour); !errors.Is(err, context.DeadlineExceeded) || time.Since(began) != 3*time.Second {
			t.Errorf("a long sleep gave %v after %v", err, time.Since(began))
		}
		if Sleep(ctx, 0) == nil {
			t.Error("a sleep of no time has hidden the end of its context")
		}
	})
}

func TestForPrefersWhatHasHappened(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	signal, fire := NewSignal()
	if err := For(ended, signal); !errors.Is(err, context.Canceled) {
		t.Errorf("an open channel gave %v", err)
	}
	for range 100 {
		fire()
		if err := For(ended, signal); err != nil {
			t.Fatalf("a closed channel gave %v", err)
		}
	}
}

func TestSlotsLetInOnlyTheirNumber(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		slots := make(Slots, 2)
		if err := errors.Join(slots.Take(ctx), slots.Take(ctx)); err != nil {
			t.Fatal(err)
		}
		if slots.Take(ctx) == nil {
			t.Error("a third caller has got one of two slots")
		}
		slots.Free()
		if err := slots.Take(t.Context()); err != nil {
			t.Errorf("a free slot gave %v", err)
		}
	})
}

func TestBellKeepsOneRing(t *testing.T) {
	bell := make(Bell, 1)
	bell.Ring()
	bell.Ring()
	if len(bell) != 1 {
		t.Errorf("it has %d rings", len(bell))
	}
}

func TestAnnounceWakesOnlyThoseWhoCameBefore(t *testing.T) {
	var changes Changes
	changes.Announce()
	a, b := changes.Next(), changes.Next()
	if Closed(a) {
		t.Error("an earlier change has woken a waiter")
	}
	changes.Announce()
	if !Closed(a) || !Closed(b) || Closed(changes.Next()) {
		t.Error("a change has not woken exactly the two waiters")
	}
}
