// Package workers gives each of a driver's goroutines an owner and an end.
package workers

import (
	"cmp"
	"context"
	"sync"
)

// A Group owns the goroutines of a connection or a lease. None starts after Stop, and none outlives Close.
type Group struct {
	ctx      context.Context
	cancel   context.CancelFunc
	stopping sync.RWMutex // keeps Go apart from Stop
	running  sync.WaitGroup
}

// New returns a group, and the context that tells its goroutines to end.
func New() (*Group, context.Context) {
	ctx, cancel := context.WithCancel(context.Background())
	return &Group{ctx: ctx, cancel: cancel}, ctx
}

// Go starts a goroutine. It reports false, and starts nothing, if the group has been stopped.
func (g *Group) Go(work func()) bool {
	g.stopping.RLock()
	defer g.stopping.RUnlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Go(work)
	return true
}

// Stop ends the group's context.
func (g *Group) Stop() {
	g.stopping.Lock()
	defer g.stopping.Unlock()
	g.cancel()
}

// Close stops the group, and waits for its goroutines.
func (g *Group) Close() {
	g.Stop()
	g.running.Wait()
}

// Beside starts work that shares a round trip with its caller's. The caller must call result,
// which waits for the work.
func Beside(work func() error) (result func() error) {
	done := make(chan error, 1)
	go func() { done <- work() }()
	return sync.OnceValue(func() error { return <-done })
}

// Each calls work for every item, with up to atOnce calls under way. It waits for all of them,
// and returns the error of the first item that has one.
func Each[T any](items []T, atOnce int, work func(i int, item T) error) error {
	var calls sync.WaitGroup
	slots, errs := make(chan struct{}, atOnce), make([]error, len(items))
	for i, item := range items {
		slots <- struct{}{}
		calls.Go(func() {
			errs[i] = work(i, item)
			<-slots
		})
	}
	calls.Wait()
	return cmp.Or(errs...)
}
