package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/internal/wait"
)

// checkWait is how long a session that has just been opened gets to check TO.
const checkWait = 5 * time.Second

// searchPeriod is the time between searches for dead sessions, where each pass costs requests of its own.
const searchPeriod = time.Second

// awaitReady fails unless every session that FROM has now becomes ready, or ends.
func (a *attempt) awaitReady(ctx context.Context, progress func(Progress)) error {
	if err := a.from.outwaitDeadPasses(ctx); err != nil {
		return err
	}
	var newest uint64 // Those that come later would keep a busy fleet from ever being ready.
	for began := time.Now(); ; {
		asked := time.Now()
		passes, err := a.from.passes(ctx, a.move.ID)
		if a.result.Sessions = len(passes); err != nil || len(passes) == 0 {
			return err
		}
		if newest == 0 {
			newest = passes[len(passes)-1].token
		}
		total := len(passes)
		passes = slices.DeleteFunc(passes, func(p pass) bool { return p.Ready || p.token > newest })
		progress(Progress{Checking, total - len(passes), total})
		if len(passes) == 0 || time.Since(began) > checkWait || slices.ContainsFunc(passes, func(p pass) bool { return p.Trouble != troubleUnchecked }) {
			return stragglersAmong(passes, func(p pass) string { return p.Trouble })
		}
		if err := rest(ctx, began, asked); err != nil {
			return err
		}
	}
}

// awaitStopped waits for the passes that FROM has now to go. A lease that takes one later
// sees the pause, and is never used.
func (a *attempt) awaitStopped(ctx context.Context) error {
	passes, err := a.from.passes(ctx, a.move.ID)
	if err != nil {
		return err
	}
	if plain := slices.DeleteFunc(slices.Clone(passes), func(p pass) bool { return !p.Plain }); len(plain) > 0 {
		return stragglersAmong(plain, func(p pass) string { return p.Trouble })
	}
	total := max(len(passes), a.result.Sessions)
	a.result.Sessions = total
	for began, searched := time.Now(), time.Now(); len(passes) > 0; {
		a.opts.Progress(Progress{Stopping, total - len(passes), total})
		asked := time.Now()
		passes, err = a.from.stillThere(ctx, passes)
		if err == nil && len(passes) > 0 {
			err = rest(ctx, began, asked)
		}
		if err == nil && len(passes) > 0 && (!a.from.spreads() || time.Since(searched) > searchPeriod) {
			err = a.from.outwaitDeadPasses(ctx)
			searched = time.Now()
		}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) && err != nil {
			return fmt.Errorf("%w: %w", ctx.Err(), stragglersAmong(passes, func(pass) string { return "it has not stopped" }))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rest paces a wait that polls. It is short at first, when the fleet is about to go on, and
// leaves a slow server more time than a listing has taken.
func rest(ctx context.Context, began, asked time.Time) error {
	return wait.Sleep(ctx, max(min(time.Since(began)/8, 250*time.Millisecond), 2*time.Since(asked), 5*time.Millisecond))
}

// noticeEnds returns when no lease relies any more on a reading of the signposts from before
// now. It allows for a clock that runs a little faster than a session's.
func noticeEnds(ctx context.Context) time.Time {
	return time.Now().Add(signpost.Notice(ctx) * 51 / 50)
}

func stragglersAmong(passes []pass, why func(pass) string) error {
	var found []string
	for _, p := range passes {
		found = append(found, fmt.Sprintf("the session of %.400q (%.100s)", p.Owner, why(p)))
	}
	return stragglers(found)
}
