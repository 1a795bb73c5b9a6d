package coord_test

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
)

const ms = time.Millisecond

func TestPoliciesStopWhereCuratorsDo(t *testing.T) {
	for name, c := range map[string]struct {
		policy  coord.RetryPolicy
		retries int
	}{
		"one time":            {coord.RetryOneTime(ms), 1},
		"no times":            {coord.RetryNTimes(0, ms), 0},
		"three times":         {coord.RetryNTimes(3, ms), 3},
		"forever":             {coord.RetryForever(ms), 1000},
		"until a whole sleep": {coord.RetryUntilElapsed(300*ms, 100*ms), 3},
		"until mid-sleep":     {coord.RetryUntilElapsed(301*ms, 100*ms), 4},
		"exponential":         {coord.ExponentialBackoff(ms, 5), 5},
		"exponential, capped": {coord.ExponentialBackoff(ms, 50), 29},
		"bounded, capped":     {coord.BoundedExponentialBackoff(ms, time.Second, 50), 29},
	} {
		retries := 0
		for elapsed := time.Duration(0); retries < 1000; retries++ {
			sleep, ok := c.policy.Next(retries, elapsed, coord.ErrUnavailable)
			if !ok {
				break
			}
			elapsed += sleep
		}
		wantEqual(t, name, retries, c.retries)
	}
}

// sleeps counts each sleep that a policy gives in 4,000 draws.
func sleeps(policy coord.RetryPolicy, retries int) map[time.Duration]int {
	counts := map[time.Duration]int{}
	for range 4000 {
		sleep, _ := policy.Next(retries, 0, coord.ErrUnavailable)
		counts[sleep]++
	}
	return counts
}

func TestPoliciesSleepAsCuratorsDo(t *testing.T) {
	plain, bounded := coord.ExponentialBackoff(100*ms, 29), coord.BoundedExponentialBackoff(100*ms, 250*ms, 29)
	for name, c := range map[string]struct {
		policy  coord.RetryPolicy
		retries int
		want    []time.Duration
	}{
		"steady":         {coord.RetryNTimes(9, 7*ms), 8, []time.Duration{7 * ms}},
		"first":          {plain, 0, []time.Duration{100 * ms}},
		"second":         {plain, 1, []time.Duration{100 * ms, 200 * ms, 300 * ms}},
		"third":          {plain, 2, []time.Duration{100 * ms, 200 * ms, 300 * ms, 400 * ms, 500 * ms, 600 * ms, 700 * ms}},
		"bounded":        {bounded, 2, []time.Duration{100 * ms, 200 * ms, 250 * ms}},
		"with huge base": {coord.ExponentialBackoff(math.MaxInt64/2, 29), 28, []time.Duration{math.MaxInt32 * ms}},
	} {
		wantSlice(t, name, slices.Sorted(maps.Keys(sleeps(c.policy, c.retries))), c.want...)
	}
	// Zero counts as one, so the base has two chances in four. The bounds are nine deviations out.
	if n := sleeps(plain, 1)[100*ms]; n < 1700 || n > 2300 {
		t.Errorf("the second sleep was the base in %d of 4000 draws, want about half", n)
	}
}

type policyFunc func(int, time.Duration, error) (time.Duration, bool)

func (f policyFunc) Next(retries int, elapsed time.Duration, err error) (time.Duration, bool) {
	return f(retries, elapsed, err)
}

func TestPolicyIsAskedAfterEachFailedAttempt(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		var asked []time.Duration
		s := open(t, url+"?connect_timeout=1s", coord.WithRetryPolicy(policyFunc(
			func(retries int, elapsed time.Duration, err error) (time.Duration, bool) {
				wantEqual(t, "retries", retries, len(asked))
				wantErr(t, err, coord.ErrUnavailable)
				asked = append(asked, elapsed)
				return 100 * ms, retries < 2
			})))
		wantErr(t, errOf(s.Nodes().Get(t.Context(), "/a")), coord.ErrNoNode)
		memory.Disconnect(s)
		_, err := s.Mutex("/a").Lock(t.Context())
		wantErr(t, err, coord.ErrUnavailable, `lock "/a"`)
		wantEqual(t, "taken for the caller's deadline", errors.Is(err, context.DeadlineExceeded), false)
		wantSlice(t, "elapsed", asked, 1000*ms, 2100*ms, 3200*ms)
	})
}

func TestRetriesEndWithTheContextOrTheSession(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		s, start := open(t, url, coord.WithRetryPolicy(coord.RetryForever(time.Hour))), time.Now()
		memory.Disconnect(s)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		wantErr(t, errOf(s.Mutex("/a").Lock(ctx)), context.DeadlineExceeded)
		time.AfterFunc(time.Minute, func() { s.Close() })
		wantErr(t, errOf(s.Nodes().Get(t.Context(), "/a")), coord.ErrClosed)
		wantEqual(t, "time taken", time.Since(start), 2*time.Minute)
	})
}

func TestCleanUpAndReconnectionIgnoreThePolicy(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		s := open(t, url, coord.WithRetryPolicy(coord.RetryNTimes(0, 0)))
		hold := lock(t, t.Context(), s, "/a")
		for _, outage := range []time.Duration{5 * time.Second, time.Minute} {
			memory.Disconnect(s)
			wantErr(t, hold.Release(), nil)
			time.Sleep(outage)
			memory.Reconnect(s)
			time.Sleep(time.Second)
			wantEqual(t, "state", s.State(), coord.Reconnected)
			wantLine(t, s, "/a")
		}
	})
}
