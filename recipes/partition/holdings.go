package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/wait"
)

const (
	// restartPause keeps an Own that returns at once from loading the server.
	restartPause = time.Second
	// looksPerTimeout is how many of its holds a worker checks for an eviction in one session timeout.
	looksPerTimeout = 30
)

// holdings are the partitions of one stay, each with a goroutine that owns it or waits to.
type holdings struct {
	w      *worker
	run    context.Context // Run's
	ctx    context.Context // ends with the stay, or at the first failure
	cancel context.CancelFunc
	giveUp map[int]context.CancelFunc
	owners sync.WaitGroup
	looks  *time.Ticker

	mu      sync.Mutex
	failure error
}

func newHoldings(run, ctx context.Context, w *worker) *holdings {
	h := &holdings{w: w, run: run, looks: time.NewTicker(w.Session.Timeout() / looksPerTimeout)}
	h.ctx, h.cancel = context.WithCancel(ctx)
	return h
}

// keepOnly starts on the partitions that are new, and tells the rest to stop. It waits
// for none: one that comes back while it is still stopping queues for its own lock.
func (h *holdings) keepOnly(partitions []int) {
	kept := make(map[int]context.CancelFunc, len(partitions))
	for _, n := range partitions {
		if kept[n] = h.giveUp[n]; kept[n] == nil {
			var ctx context.Context
			ctx, kept[n] = context.WithCancel(h.ctx)
			h.owners.Go(func() { h.keep(ctx, n) })
		}
	}
	for n, giveUp := range h.giveUp {
		if kept[n] == nil {
			giveUp()
		}
	}
	h.giveUp = kept
}

// keep owns a partition, under one hold after another, until ctx ends.
func (h *holdings) keep(ctx context.Context, partition int) {
	lock := h.w.lock(partition)
	rider := h.w.task.DecisiveRider(lock.Path)
	defer rider.Stop()
	mutex := lock.Session.Mutex(lock.Path, coord.WithID(h.w.ID), core.LockOption(func(c *core.Claim) { c.Rider = rider }))
	ctx = lock.Label(ctx, "partition")
	for ctx.Err() == nil {
		hold, err := mutex.Lock(ctx)
		switch {
		case err == nil:
			core.Ration(hold, h.looks.C)
			h.own(ctx, partition, hold)
			_ = wait.Sleep(ctx, restartPause)
		case ctx.Err() != nil || passing(err):
			_ = wait.Sleep(ctx, retryPause)
		case !rider.RideOut(ctx, err):
			h.fail(err)
		}
	}
}

// own calls Own, and releases the hold however that ends.
func (h *holdings) own(ctx context.Context, partition int, hold coord.Hold) {
	defer h.w.LetGo(h.run, hold)
	if ctx.Err() != nil || hold.Err() != nil {
		return
	}
	ctx, cancel := core.Both(hold.Context(), ctx)
	defer cancel()
	returned := false
	defer func() {
		// Left alone, a panic here would end the process with all its other holds in place.
		if r := recover(); !returned {
			h.fail(&panicError{partition, cmp.Or[any](r, "runtime.Goexit"), debug.Stack()})
		}
	}()
	h.w.Own(ctx, partition, hold)
	returned = true
}

// A panicError carries a panic from Own's goroutine to Run's.
type panicError struct {
	partition int
	value     any
	stack     []byte
}

func (p *panicError) Error() string {
	return fmt.Sprintf("%v, in Own of partition %d\n\n%s", p.value, p.partition, p.stack)
}

// fail tells every partition to stop. It keeps the first error, but never drops a panic for one.
func (h *holdings) fail(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failure == nil || isPanic(err) && !isPanic(h.failure) {
		h.failure = err
	}
	h.cancel()
}

func isPanic(err error) bool {
	_, is := errors.AsType[*panicError](err)
	return is
}

// wait returns the failure, if any, once every hold is released.
func (h *holdings) wait() error {
	h.owners.Wait()
	h.looks.Stop()
	h.cancel()
	return h.failure
}
