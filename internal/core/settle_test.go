package core_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
)

func TestEachHoldIsWatchedInTime(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var watches atomic.Int64
		session := openEmpty(t, &watches)
		for i := range 1000 {
			if _, err := session.Acquire(t.Context(), core.Claim{Path: fmt.Sprint("/order", i), Kind: driver.Lock}); err != nil {
				t.Fatal(err)
			}
		}
		began := time.Now()
		for _, step := range []struct {
			after time.Duration
			want  int64
		}{{49 * time.Millisecond, 0}, {50 * time.Millisecond, 256}, {150 * time.Millisecond, 266}, {time.Second, 1000}} {
			time.Sleep(step.after - time.Since(began))
			if synctest.Wait(); watches.Load() != step.want {
				t.Errorf("after %v, %d holds are watched, not %d", step.after, watches.Load(), step.want)
			}
		}
	})
}

func TestAStreamOfHoldsCostsFewWatches(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const locks = 10_000
		var watches atomic.Int64
		session := openEmpty(t, &watches)
		var callers sync.WaitGroup
		for i := range locks {
			callers.Go(func() {
				h, err := session.Acquire(t.Context(), core.Claim{Path: fmt.Sprint("/order", i), Kind: driver.Lock})
				if err != nil {
					t.Error(err)
					return
				}
				time.Sleep(200 * time.Millisecond)
				_ = h.Release()
			})
			time.Sleep(time.Second / 5000)
		}
		if callers.Wait(); watches.Load() > locks/20 {
			t.Errorf("%d holds of 200 ms cost %d watches", locks, watches.Load())
		}
	})
}
