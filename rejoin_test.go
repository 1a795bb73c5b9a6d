package coord_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
)

// queueUp has a session wait for /job, and returns the outcome to come.
func queueUp(t *testing.T, s coord.Session) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- errOf(s.Mutex("/job", coord.WithID("waiter")).Lock(t.Context())) }()
	synctest.Wait()
	return outcome
}

func TestTimeInLineIsNotChargedToThePolicy(t *testing.T) {
	for name, policy := range map[string]coord.RetryPolicy{
		"until elapsed": coord.RetryUntilElapsed(time.Minute, time.Second),
		"one time":      coord.RetryOneTime(time.Second),
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, url string) {
				holder, waiter := open(t, url), open(t, url, coord.WithRetryPolicy(policy))
				hold := lock(t, t.Context(), holder, "/job", coord.WithID("holder"))
				outcome := queueUp(t, waiter)
				for range 3 {
					time.Sleep(2 * time.Minute)
					memory.Expire(waiter)
					time.Sleep(5 * time.Second)
					if ended := drain(outcome); len(ended) > 0 {
						t.Fatalf("the waiter gave up: %v", ended[0])
					}
					wantLine(t, holder, "/job", "holder", "waiter")
				}
				wantErr(t, hold.Release(), nil)
				wantErr(t, <-outcome, nil)
			})
		})
	}
}

func TestLeasesLostInQuickSuccessionUseUpThePolicy(t *testing.T) {
	inBubble(t, func(t *testing.T, url string) {
		lock(t, t.Context(), open(t, url), "/job")
		waiter := open(t, url, coord.WithRetryPolicy(coord.RetryOneTime(time.Second)))
		outcome := queueUp(t, waiter)
		for range 2 {
			wantSlice(t, "the wait's outcome", drain(outcome))
			memory.Expire(waiter)
			time.Sleep(5 * time.Second)
		}
		wantErr(t, errors.Join(drain(outcome)...), coord.ErrUnavailable)
	})
}
