package main

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

// endingSignals interrupt coord, unless there is a child to pass them to.
var endingSignals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}

// catch sends signals to a.signals for the rest of the process's life. One that
// is ignored, as under nohup, stays so for the child too.
func (a *app) catch(signals []os.Signal) {
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(a.signals, sig)
		}
	}
}

// interruptibly runs f with a context that an ending signal cancels, and then
// returns that signal. Later signals wait in a.signals.
func (a *app) interruptibly(f func(context.Context) error) error {
	a.catch(endingSignals)
	ctx, cancel := context.WithCancel(context.Background())
	var listener sync.WaitGroup
	var interruption error
	listener.Go(func() {
		defer cancel()
		for interruption == nil {
			select {
			case <-ctx.Done():
				return
			case sig := <-a.signals:
				if slices.Contains(endingSignals, sig) {
					interruption = signalError(sig.(syscall.Signal))
				}
			}
		}
	})
	err := f(ctx)
	cancel()
	listener.Wait()
	if interruption != nil {
		return interruption
	}
	return err
}
