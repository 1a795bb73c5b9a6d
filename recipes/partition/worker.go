package partition

import (
	"context"
	"errors"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/recipes/internal/recipe"
)

// retryPause paces what is tried again after the retry policy has given up, or to no effect.
const retryPause = 100 * time.Millisecond

// A worker is one call of Run. It has one stay after another, each for as long as it holds its node.
type worker struct {
	fleet
	Config
	known plan // the last that it has seen, with which it restores a deleted one
	// task is on trial until the worker has had all that it needs of the server, or is waiting its turn.
	task     *core.Task
	absences absences
}

func (w *worker) node() recipe.Site { return w.workers().Child(coord.EscapeSegment(w.ID)) }

func (w *worker) run(ctx context.Context) error {
	rider := w.task.Rider(w.Path)
	for returning := false; ctx.Err() == nil; _ = wait.Sleep(ctx, retryPause) {
		hold, err := w.arrive(ctx)
		switch {
		case err == nil:
			rider.Progress()
			if err := w.stay(ctx, hold, returning); err != nil {
				return err
			}
			returning = true
		case ctx.Err() == nil && !passing(err) && !rider.RideOut(ctx, err):
			return err
		}
	}
	return nil
}

// arrive makes the worker's node, once no other has its id.
func (w *worker) arrive(ctx context.Context) (coord.Hold, error) {
	for ; ; _ = wait.Sleep(ctx, retryPause) {
		// A worker that will be refused must neither wait for its id nor seem to be back.
		data, err := w.plan.Get(ctx)
		if err == nil {
			_, err = w.read(data)
		}
		if err != nil {
			return nil, err
		}
		hold, err := w.node().Hold(w.node().Label(ctx, "member"), nil)
		if err == nil {
			return hold, nil
		}
		if errors.Is(err, coord.ErrExists) {
			err = w.awaitID(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (w *worker) awaitID(ctx context.Context) error {
	node, err := w.Nodes().Get(ctx, w.node().Path)
	if err != nil {
		return recipe.Ignore(err, coord.ErrNoNode)
	}
	w.task.GotGoing() // A standby may wait here for months.
	w.Core().Log().Warn("coord: a worker waits for its id, which is in use", "path", w.Path, "id", w.ID)
	return w.node().AwaitGone(w.task.Adopt(ctx), node.Created)
}

// read parses a stored plan, and accepts it.
func (w *worker) read(data []byte) (plan, error) {
	p, err := parsePlan(data)
	if err != nil {
		return plan{}, err
	}
	return w.accept(p)
}

// accept returns the plan to go by, given the stored one. It refuses another count.
func (w *worker) accept(stored plan) (plan, error) {
	switch {
	case !stored.written():
		w.known.Count = w.Count
	case stored.Count != w.Count:
		return plan{}, recipe.Invalid("Config.Count is %d, but the path has %d partitions", w.Count, stored.Count)
	default:
		w.known = stored
	}
	return w.known, nil
}

// passing reports whether an error comes of an outage or a lost lease.
func passing(err error) bool {
	return !errors.Is(err, coord.ErrClosed) &&
		(errors.Is(err, coord.ErrUnavailable) || errors.Is(err, coord.ErrUnknownOutcome) || errors.Is(err, coord.ErrLost))
}
