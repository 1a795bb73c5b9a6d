package main

import (
	"context"
	"log"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
)

func TestEachTickRunsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		url, start := memory.NewURL(), time.Now()
		running, stop := context.WithCancel(t.Context())
		var (
			replicas sync.WaitGroup
			mu       sync.Mutex
			ticks    []int
			logged   strings.Builder
		)
		logger := log.New(&logged, "", 0)
		join := func(skew time.Duration) coord.Session {
			session, err := coord.Open(running, url)
			if err != nil {
				t.Fatal(err)
			}
			r := replica{session, func() time.Time { return time.Now().Add(skew) }, logger}
			replicas.Go(func() {
				defer session.Close()
				err := r.schedule(running, func(_ context.Context, tick time.Time, _ uint64) {
					mu.Lock()
					defer mu.Unlock()
					ticks = append(ticks, int(tick.Sub(start)/interval))
				})
				if err != nil {
					t.Error(err)
				}
			})
			synctest.Wait()
			return session
		}
		until := func(tick float64) { time.Sleep(time.Until(start.Add(time.Duration(tick * float64(interval))))) }

		fast, slow := join(0), join(-interval/2)
		until(2.25) // The successor's clock has yet to reach tick 2, which has run.
		memory.Expire(fast)
		until(4.75)
		memory.Disconnect(slow)
		until(7.75)
		memory.Reconnect(slow)
		until(9.75)
		stop()
		replicas.Wait()

		if want := []int{0, 1, 2, 3, 4, 7, 8, 9}; !slices.Equal(ticks, want) {
			t.Errorf("ran ticks %v, want %v", ticks, want)
		}
		if got, want := logged.String(), "nobody ran the last 2 ticks\n"; got != want {
			t.Errorf("logged %q, want %q", got, want)
		}
	})
}
