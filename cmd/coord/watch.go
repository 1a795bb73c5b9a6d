package main

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
)

// tellingOfRebuffs is for the commands that ride out denials and refusals.
var tellingOfRebuffs = coord.WithHook(func(_ context.Context, e coord.Event) {
	if e.Kind == coord.EventTurnedAway {
		warn(fmt.Errorf("%w; trying again", e.Err))
	}
})

// A listing is what a command shows about a path: once, or with --watch whenever it has changed.
type listing[T any] struct {
	read      func(ctx context.Context, s coord.Session, path string) (T, error)
	watch     func(ctx context.Context, s coord.Session, path string) iter.Seq2[T, error]
	printText func(path string, state T) error
	printJSON func(state T) error
}

// serve gives a command the listing's flags, and makes it show the listing.
func (l listing[T]) serve(a *app, cmd *cobra.Command) {
	watch := cmd.Flags().Bool("watch", false, "show them again when they have changed, until interrupted")
	asJSON := cmd.Flags().Bool("json", false, "print one line of JSON for each listing")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		path := pathIn(args)
		show := func(state T) error {
			switch {
			case *asJSON:
				return l.printJSON(state)
			case *watch:
				fmt.Println("--", time.Now().Format(time.DateTime))
			}
			return l.printText(path, state)
		}
		if *watch {
			return a.withSession(func(ctx context.Context, s coord.Session) error {
				return follow(ctx, s, func(ctx context.Context) iter.Seq2[T, error] { return l.watch(ctx, s, path) }, show)
			}, retryForever, tellingOfRebuffs)
		}
		return a.withSession(func(ctx context.Context, s coord.Session) error {
			state, err := l.read(ctx, s, path)
			if err != nil {
				return err
			}
			return show(state)
		})
	}
}

// follow shows each state of something until ctx ends. That end is a success
// only if the last state shown can be trusted.
func follow[T any](ctx context.Context, s coord.Session, watch func(context.Context) iter.Seq2[T, error], show func(T) error) error {
	// During an outage the last state may be stale, so the user must hear of it.
	defer inBackground(ctx, func(ctx context.Context) {
		for state := range s.States(ctx) {
			if state != coord.Connected {
				notef("the session is %v", state)
			}
		}
	})()
	// A watch that ends is no longer held up, so its trouble is read first.
	task := core.Of(s).Task(core.Of(s).Trial())
	watching, stop := context.WithCancelCause(task.Adopt(context.WithoutCancel(ctx)))
	defer stop(nil)
	defer context.AfterFunc(ctx, func() {
		_, rebuff := task.Trouble()
		stop(rebuff)
	})()
	shown := false
	for state, err := range watch(watching) {
		if err == nil {
			err = show(state)
		}
		if err != nil {
			return err
		}
		shown = true
		task.GotGoing()
	}
	if rebuff := context.Cause(watching); core.IsRebuff(rebuff) {
		return rebuff
	}
	if !shown || !healthy(s.State()) {
		return fmt.Errorf("no server answers: %w", ctx.Err())
	}
	return nil
}

// inBackground runs f until stop, which cancels its context and waits for it.
func inBackground(ctx context.Context, f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { f(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
