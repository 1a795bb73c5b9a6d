package coord

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// A RetryPolicy decides whether an operation is tried again after the backend
// was unavailable or the lease was lost. It governs callers' operations only:
// renewal, reconnection, watches and clean-up go on until the session is closed.
//
// The policies here have the arithmetic of Apache Curator's.
type RetryPolicy interface {
	// Next is given the number of retries so far, the time since the first
	// attempt and the last error. Operations call it concurrently.
	Next(retries int, elapsed time.Duration, err error) (sleep time.Duration, ok bool)
}

// RetryOneTime retries once.
func RetryOneTime(sleep time.Duration) RetryPolicy { return RetryNTimes(1, sleep) }

// RetryNTimes retries n times, which makes n+1 attempts.
func RetryNTimes(n int, sleep time.Duration) RetryPolicy {
	return steady{retries: n, within: math.MaxInt64, sleep: sleep}
}

// RetryForever retries until the operation's context ends. The sleep must be above zero.
func RetryForever(sleep time.Duration) RetryPolicy {
	return RetryNTimes(math.MaxInt, sleep)
}

// RetryUntilElapsed retries while less than limit has passed since the first attempt.
func RetryUntilElapsed(limit, sleep time.Duration) RetryPolicy {
	return steady{retries: math.MaxInt, within: limit, sleep: sleep}
}

// ExponentialBackoff retries n times, or 29 if n is more. Before the i-th retry
// it sleeps for base times a random whole number from 1 to 2^i-1.
func ExponentialBackoff(base time.Duration, n int) RetryPolicy {
	return BoundedExponentialBackoff(base, math.MaxInt32*time.Millisecond, n)
}

// BoundedExponentialBackoff is [ExponentialBackoff] with no sleep above ceiling.
func BoundedExponentialBackoff(base, ceiling time.Duration, n int) RetryPolicy {
	return exponential{base: base, ceiling: ceiling, retries: min(n, 29)}
}

type steady struct {
	retries       int
	within, sleep time.Duration
}

func (p steady) Next(retries int, elapsed time.Duration, _ error) (time.Duration, bool) {
	if retries >= p.retries || elapsed >= p.within {
		return 0, false
	}
	return p.sleep, true
}

type exponential struct {
	base, ceiling time.Duration
	retries       int
}

func (p exponential) Next(retries int, _ time.Duration, _ error) (time.Duration, bool) {
	if retries >= p.retries {
		return 0, false
	}
	factor := max(1, rand.Int64N(2<<max(retries, 0)))
	if p.base > p.ceiling/time.Duration(factor) {
		return p.ceiling, true
	}
	return p.base * time.Duration(factor), true
}

// checkPolicy refuses a policy of ours that was given bad arguments.
func checkPolicy(policy RetryPolicy) error {
	var retries int
	var shortest time.Duration
	switch p := policy.(type) {
	case nil:
		return errors.New("the retry policy is nil")
	case steady:
		if p == RetryForever(0) {
			return errors.New("the retry policy would retry for ever with no sleep")
		}
		retries, shortest = p.retries, min(p.within, p.sleep)
	case exponential:
		retries, shortest = p.retries, min(p.base, p.ceiling)
	}
	if retries < 0 {
		return fmt.Errorf("the retry policy has the negative count %d", retries)
	}
	if shortest < 0 {
		return fmt.Errorf("the retry policy has the negative duration %v", shortest)
	}
	return nil
}
