package workers

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestNoGoroutineOutlivesClose(t *testing.T) {
	for range 200 {
		g, ctx := New()
		var started, ended atomic.Int32
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				if g.Go(func() { <-ctx.Done(); ended.Add(1) }) {
					started.Add(1)
				}
			})
		}
		g.Close()
		byClose := ended.Load()
		if callers.Wait(); byClose != started.Load() {
			t.Fatalf("%d of %d goroutines had ended", byClose, started.Load())
		}
	}
}

func TestAStoppedGroupStartsNothing(t *testing.T) {
	g, ctx := New()
	g.Stop()
	if ctx.Err() == nil || g.Go(func() { t.Error("it has run") }) {
		t.Error("the group is still open")
	}
	g.Close()
}

func TestBesideSharesItsCallersTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		result := Beside(func() error { time.Sleep(2 * time.Second); return io.EOF })
		time.Sleep(time.Second)
		if err := result(); !errors.Is(err, io.EOF) || time.Since(began) != 2*time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestEachGoesOnAfterAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		var calls atomic.Int32
		err := Each([]error{nil, io.EOF, nil, io.ErrClosedPipe, nil}, 2, func(_ int, err error) error {
			calls.Add(1)
			time.Sleep(time.Second)
			return err
		})
		if !errors.Is(err, io.EOF) || calls.Load() != 5 || time.Since(began) != 3*time.Second {
			t.Errorf("got %v from %d calls after %v", err, calls.Load(), time.Since(began))
		}
	})
}
