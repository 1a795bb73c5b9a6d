package main

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
)

func TestSuccessorStartsWhenTheJobInHandEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		url, start := memory.NewURL(), time.Now()
		events := make(chan string, 100)
		replica := func(name string, life time.Duration) {
			running, stop := context.WithTimeout(t.Context(), life)
			defer stop()
			session, err := coord.Open(running, url)
			if err != nil {
				t.Error(err)
				return
			}
			defer session.Close()
			err = serve(running, session, func(ctx context.Context) {
				began := time.Since(start)
				work(ctx)
				events <- name + " " + began.String() + " to " + time.Since(start).String()
			})
			if err != nil {
				t.Error(err)
			}
		}

		go replica("a", 1500*time.Millisecond)
		synctest.Wait()
		replica("b", 2500*time.Millisecond)

		got := make([]string, len(events))
		for i := range got {
			got[i] = <-events
		}
		if want := []string{"a 0s to 1s", "a 1s to 2s", "b 2s to 3s"}; !slices.Equal(got, want) {
			t.Errorf("jobs ran %q, want %q", got, want)
		}
	})
}
