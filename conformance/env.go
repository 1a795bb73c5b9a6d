package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"
)

// maxTimeline is how many of a case's last events its failure shows.
const maxTimeline = 150

// An env is one run of one case. Its methods may be called from the case's
// goroutine and from those that spawn starts. The first failure ends them all.
type env struct {
	h         Harness
	namespace string
	// timeout is the session timeout to ask for where a case waits for expiry.
	timeout time.Duration
	// patience bounds every wait. Only a broken backend uses it up.
	patience time.Duration
	// ctx ends when the case has failed or returned.
	ctx    context.Context
	cancel context.CancelFunc
	// witness returns a session that no fault strikes.
	witness func() *client

	began   time.Time
	workers sync.WaitGroup
	ledger  ledger

	mu       sync.Mutex
	failure  string
	timeline []string
	cleanups []func()
	calls    map[*pendingCall]struct{}
}

// check runs the case, and returns the rule that broke with the timeline.
func (c testCase) check(h Harness) error {
	e := &env{
		h:         h,
		namespace: h.Config.Namespace + "/conformance-" + strings.ToLower(rand.Text()[:12]),
		timeout:   h.timeout(),
		patience:  20 * h.timeout(),
		began:     time.Now(),
		calls:     map[*pendingCall]struct{}{},
	}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.witness = e.lazyClient("witness")

	e.spawn(func() {
		defer e.cancel()
		c.run(e)
	})
	select {
	case <-e.ctx.Done():
	case <-time.After(3 * e.patience):
		e.errorf("the case has not finished after %v", 3*e.patience)
	}
	e.tidy()

	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failure == "" {
		return nil
	}
	return fmt.Errorf("broken rule: %s\n%s\ntimeline in %s:\n%s", c.rule, e.failure, e.namespace, strings.Join(e.timeline, "\n"))
}

// tidy runs the clean-ups, last first, and waits for the case's goroutines. What
// hangs is reported and left behind.
func (e *env) tidy() {
	limit, cancel := context.WithTimeout(context.Background(), e.patience)
	defer cancel()
	finish := func(f func()) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			defer e.catch("clean-up")
			f()
		}()
		select {
		case <-done:
		case <-limit.Done():
			e.errorf("the case's sessions and calls have not ended after %v", e.patience)
		}
	}
	drain := func() {
		for f := e.nextCleanup(); f != nil; f = e.nextCleanup() {
			finish(f)
		}
	}
	drain()
	finish(e.workers.Wait)
	drain() // A goroutine may have opened something while it was being stopped.
}

// cleanup runs f when the case has ended.
func (e *env) cleanup(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.cleanups = append(e.cleanups, f)
}

func (e *env) nextCleanup() (f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if last := len(e.cleanups) - 1; last >= 0 {
		f, e.cleanups = e.cleanups[last], e.cleanups[:last]
	}
	return f
}

// spawn runs f on a goroutine of the case, which must end with e.ctx or with its
// session. The channel is closed when f has returned.
func (e *env) spawn(f func()) <-chan struct{} {
	done := make(chan struct{})
	e.workers.Go(func() {
		defer e.catch("the case")
		f()
		close(done)
	})
	return done
}

// together runs f(0) to f(n-1) at once, and waits for them.
func (e *env) together(n int, f func(i int)) {
	done := make([]<-chan struct{}, n)
	for i := range done {
		done[i] = e.spawn(func() { f(i) })
	}
	for _, finished := range done {
		select {
		case <-finished:
		case <-e.ctx.Done():
			runtime.Goexit()
		}
	}
}

// catch, when deferred, turns a panic into the case's failure.
func (e *env) catch(where string) {
	if r := recover(); r != nil {
		e.panicked(where, r)
	}
}

func (e *env) panicked(where string, value any) {
	e.errorf("%s panicked: %v\n%s", where, value, debug.Stack())
}

// logf adds to the timeline, which stops at the first failure.
func (e *env) logf(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failure != "" {
		return
	}
	if len(e.timeline) == maxTimeline {
		e.timeline = slices.Replace(e.timeline, 0, 2, "       ...")
	}
	e.timeline = append(e.timeline, fmt.Sprintf("%9.3fs  %s", time.Since(e.began).Seconds(), line))
}

// errorf fails the case. Unlike the methods below, it suits any goroutine.
func (e *env) errorf(format string, args ...any) {
	failure := fmt.Sprintf(format, args...)
	e.logf("FAILED")
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failure == "" {
		e.failure = failure + e.overdueCalls()
	}
	e.cancel()
}

// fatalf fails the case and ends the goroutine. Once the case is over, calls are
// expected to fail, and it only ends the goroutine.
func (e *env) fatalf(format string, args ...any) {
	if e.ctx.Err() == nil {
		e.errorf(format, args...)
	}
	runtime.Goexit()
}

// require is fatalf unless ok.
func (e *env) require(ok bool, format string, args ...any) {
	if !ok {
		e.fatalf(format, args...)
	}
}

// must requires that the action named by what has succeeded.
func (e *env) must(err error, what string) { e.require(err == nil, "%s: %v", what, err) }

// wantErr requires that the action named by what has failed with want.
func (e *env) wantErr(err, want error, what string) {
	e.require(errors.Is(err, want), "%s: got the error %v, want %v", what, err, want)
}

// bounded returns a context for a call that should not block for long.
func (e *env) bounded() context.Context { return e.within(e.patience) }

// within returns a context that ends after d.
func (e *env) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(e.ctx, d)
	context.AfterFunc(ctx, cancel)
	return ctx
}

// receive returns the next value from a channel. what completes "waiting for".
func receive[T any](e *env, from <-chan T, what string) (value T) {
	select {
	case value = <-from:
	case <-e.ctx.Done():
		runtime.Goexit()
	case <-time.After(e.patience):
		e.fatalf("still waiting for %s after %v", what, e.patience)
	}
	return value
}

// eventually polls until holds reports true. what completes "waiting for".
func (e *env) eventually(what string, holds func() bool) {
	e.poll(holds, func() string { return what })
}

func (e *env) poll(holds func() bool, what func() string) {
	start := time.Now()
	for pause := 10 * time.Millisecond; !holds(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Since(start) > e.patience {
			e.fatalf("still waiting for %s after %v", what(), e.patience)
		}
		e.sleep(pause)
	}
}

// sleep lets time pass. It is for a fault's duration, and for giving something
// wrong the time to happen; what should happen is waited for instead.
func (e *env) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-e.ctx.Done():
		runtime.Goexit()
	}
}

// settle gives something wrong the time to happen.
func (e *env) settle() { e.sleep(e.timeout / 10) }

// operate runs one of the harness's functions.
func (e *env) operate(what string, action func(context.Context) error) {
	e.logf("operator: %s", what)
	var err error
	receive(e, e.spawn(func() { err = action(e.bounded()) }), "the harness to "+what)
	e.must(err, "the harness could not "+what)
	e.logf("operator: done")
}
