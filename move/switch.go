package move

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coord/coord/internal/signpost"
)

// A Phase is a part of a switch.
type Phase string

// The phases, in order. The fleet is paused from Stopping on.
const (
	// Checking waits for any other command, and for the sessions to be ready.
	Checking Phase = "checking"
	// Copying copies the nodes while the fleet is at work, and lasts until every session knows of the switch.
	Copying Phase = "copying"
	// Stopping waits for the sessions to close their leases.
	Stopping Phase = "stopping"
	// CatchingUp copies what has changed since.
	CatchingUp Phase = "catching up"
	// Committing sends the fleet on to TO.
	Committing Phase = "committing"
)

// Progress is how far a phase has come, in sessions or in writes. Total is zero if it is not known.
type Progress struct {
	Phase       Phase
	Done, Total int
}

// A Result says what a switch has done. If an earlier one had committed, only Untold may be set.
type Result struct {
	// Pause is the time from asking the sessions to stop until TO was live.
	Pause time.Duration
	// Sessions and Nodes count those that have moved.
	Sessions, Nodes int
	// Behind has the nodes whose sequences were left alone.
	Behind []string
	// Untold names the namespaces around FROM and TO in which the account may not leave a note.
	// Their sessions do not learn of the move until Switch is called again with an account that may.
	Untold []string
}

// Switch pauses the fleet, copies the nodes, and sends the fleet on to TO. It returns nil
// once TO is live, also if it was already. It waits for any other switch to end first. Before the
// pause it gives every session about ten seconds to learn of the switch, and copies meanwhile.
//
// A session that is not ready, or any other client that has an entry or an ephemeral node,
// makes it fail with a *[StragglerError]. After any failure before its commit, the fleet
// goes on working on FROM. If this process dies, that takes FROM's session timeout.
func (m *Move) Switch(ctx context.Context, opts Options) (Result, error) {
	opts, err := opts.complete()
	if err != nil {
		return Result{}, err
	}
	from, to, closeBoth, err := m.visitors(ctx)
	if err != nil {
		return Result{}, err
	}
	defer closeBoth()
	opts.Progress(Progress{Phase: Checking})
	target, err := to.open(ctx)
	if err != nil {
		return Result{}, err
	}
	if hasArrived(from, target.Arrival) {
		return announceAgain(ctx, from, to, target.Arrival.ID)
	}
	if _, err = from.open(ctx); err != nil {
		return Result{}, err
	}
	a := &attempt{from: from, to: to, opts: opts}
	switch err := a.run(ctx); {
	case err == nil, errors.Is(err, errCommitted):
	case a.move.Attempt == 0, errors.Is(err, errOvertaken):
		return Result{}, err
	default:
		return Result{}, fmt.Errorf("%w (any namespace that overlaps FROM is refused its paths, until a switch succeeds or the move is aborted)", err)
	}
	if err := to.update(ctx, func(p *signpost.Post) error { return p.GoLive(a.move) }); err != nil {
		return Result{}, fmt.Errorf("the switch is committed, but TO has yet to hear of it; keep FROM up, and switch again: %w", err)
	}
	if a.paused.IsZero() {
		return announceAgain(ctx, from, to, a.move.ID)
	}
	a.result.Pause = time.Since(a.paused)
	return a.result, nil
}

// fromWait is how long FROM gets to answer once it may have been shut down.
const fromWait = 3 * time.Second

// announceAgain leaves the notes of a finished move, which the switch's own account may not have been able to.
func announceAgain(ctx context.Context, from, to *visitor, id string) (result Result, err error) {
	sides := []*visitor{from, to}
	if from.session == nil {
		asking, cancel := context.WithTimeout(ctx, fromWait)
		defer cancel()
		if post, err := from.open(asking); err != nil || post.Departure.ID != id {
			sides = sides[1:]
		}
	}
	result.Untold, err = announceAll(ctx, nil, sides...)
	return result, err
}

// errCommitted ends an attempt whose work an earlier one has done.
var errCommitted = errors.New("committed already")
