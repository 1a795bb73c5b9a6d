package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/internal/wait"
)

// An attempt is one switch, up to its commit.
//
// Safety: it writes its number on FROM before it touches TO. That makes the commit of any earlier
// attempt fail, so the copy that is committed is that of the last attempt to have touched TO.
type attempt struct {
	from, to *visitor
	opts     Options
	move     signpost.Move // FROM's departure, with the number of this attempt or of the one that committed
	cargo    *cargo
	target   signpost.Post // as this attempt has claimed it
	manifest *manifest
	source   contents // FROM's, as last copied
	copied   load     // what TO has
	paused   time.Time
	result   Result
}

func (a *attempt) run(caller context.Context) error {
	turn, err := a.from.takeTurn(caller)
	if err != nil {
		return err
	}
	ctx, cancel := core.Both(caller, turn.Context())
	defer cancel()
	if err = a.claimFrom(ctx, turn.Token()); err == nil {
		err = a.prepare(ctx)
	}
	if err == nil {
		err = a.pause(ctx)
	}
	if errors.Is(err, context.Canceled) && turn.Err() != nil && caller.Err() == nil {
		return fmt.Errorf("FROM: %w: the switch lost its session; run it again", driver.ErrUnavailable)
	}
	return err
}

func (a *attempt) claimFrom(ctx context.Context, number uint64) error {
	return a.from.update(ctx, func(p *signpost.Post) error {
		target, err := a.to.read(ctx)
		switch d := &p.Departure; {
		case err != nil:
			return err
		case d.Stage == "" || d.Stage == signpost.Starting:
			return errNotStarted
		case d.Stage == signpost.Aborted:
			return conflictf("the move has been aborted")
		case d.ID != target.Arrival.ID:
			return errOtherTo
		case d.Stage == signpost.Moved:
			a.move = *d
			return errCommitted
		case d.Attempt > number:
			return errOvertaken
		default:
			d.Stage, d.Attempt, d.Spread = signpost.Started, number, a.from.spreads()
			a.move = *d
			return nil
		}
	})
}

// advance takes one side's part of the move from a stage to the next, unless it is no longer this attempt's.
func (a *attempt) advance(m *signpost.Move, from, to signpost.Stage) error {
	if m.ID != a.move.ID || m.Attempt != a.move.Attempt || m.Stage != from && m.Stage != to {
		return errOvertaken
	}
	m.Stage = to
	return nil
}

// prepare does all that can be done before the pause.
func (a *attempt) prepare(ctx context.Context) error {
	if err := a.awaitReady(ctx, a.opts.Progress); err != nil {
		return err
	}
	untold, err := announceAll(ctx, (*visitor).mayOverlap, a.from, a.to)
	if a.result.Untold = untold; err != nil {
		return err
	}
	if err := a.claimTo(ctx); err != nil {
		return err
	}
	noticed := noticeEnds(ctx)
	if err := a.firstCopy(ctx); err != nil {
		return err
	}
	// Safety: after this, a session that has no pass is granted nothing that the pause could miss.
	if err := wait.Sleep(ctx, time.Until(noticed)); err != nil {
		return err
	}
	if err := a.awaitReady(ctx, func(Progress) {}); err != nil { // Those from before the start have a pass by now.
		return err
	}
	source, err := a.from.contents(ctx) // What has changed during the wait must not lengthen the pause.
	if err != nil {
		return err
	}
	return a.copy(ctx, Copying, source)
}

// firstCopy carries on from whatever an earlier attempt has left on TO.
func (a *attempt) firstCopy(ctx context.Context) error {
	a.cargo = &cargo{a.opts, a.to, a.move.Began, map[string]bool{}}
	a.opts.Progress(Progress{Phase: Copying})
	source, target, err := contentsOfBoth(ctx, a.from, a.to)
	if err == nil {
		err = cmp.Or(stragglers(target.users()), target.requireNoneInside())
	}
	if err != nil {
		return err
	}
	a.manifest = manifestIn(target, a.target.Arrival)
	copies, foreign := a.manifest.sortOut(target, source)
	if len(foreign) > 0 {
		return foreignNode(foreign[0])
	}
	a.copied.nodes = copies
	return a.copy(ctx, Copying, source)
}

func (a *attempt) claimTo(ctx context.Context) error {
	err := a.to.update(ctx, func(p *signpost.Post) error {
		arrival := &p.Arrival
		switch {
		case arrival.ID != a.move.ID || arrival.Attempt > a.move.Attempt || arrival.Stage == signpost.Clearing:
			return errOvertaken
		case arrival.Stage == signpost.Live:
			return conflictf("TO is live, and FROM does not know; it may have been restored from a backup")
		case arrival.Stage == signpost.Waiting:
			target, err := a.to.liveContents(ctx)
			if err = cmp.Or(err, stragglers(target.users()), target.requireEmpty()); err != nil {
				return err
			}
			arrival.Listed = true
		}
		arrival.Stage, arrival.Attempt, arrival.Numbering = signpost.Copying, a.move.Attempt, port.Numbering{}
		return nil
	})
	if err == nil {
		a.target, err = a.to.read(ctx)
	}
	return cmp.Or(err, a.advance(&a.target.Arrival, signpost.Copying, signpost.Copying))
}

// copy makes TO's nodes equal to FROM's.
func (a *attempt) copy(ctx context.Context, phase Phase, source contents) error {
	l, unfit := a.cargo.pack(source)
	if err := cmp.Or(source.requireNoneInside(), unfit); err != nil {
		return err
	}
	p := newPlan(a.copied.nodes, l.nodes)
	a.copied, a.source = l, source
	return a.manifest.carryOut(ctx, p, a.target.Version, func(done, total int) { a.opts.Progress(Progress{phase, done, total}) })
}

// catchUp copies what has changed, from a FROM that nobody uses any more.
func (a *attempt) catchUp(ctx context.Context) error {
	a.opts.Progress(Progress{Phase: CatchingUp})
	var intact errgroup.Group
	intact.Go(func() error {
		target, err := a.to.contents(ctx)
		if err != nil {
			return err
		}
		return cmp.Or(stragglers(target.users()), a.manifest.requireIntact(target, a.copied.nodes))
	})
	source, err := a.from.liveContents(ctx)
	for _, line := range source.bystanders {
		if a.cargo.hadLines[line.Path] { // Safety: those who left this line for the pause would hold on TO, beside its leader.
			source.lines = append(source.lines, line)
		}
	}
	if err = cmp.Or(err, stragglers(source.users()), intact.Wait()); err != nil {
		return err
	}
	return a.copyUntilSettled(ctx, source)
}

// maxReadings bounds those of one catching up. Only a client that is still at work needs so many.
const maxReadings = 8

// copyUntilSettled copies until two readings of FROM agree. A reading need not show one moment,
// and a write that was sent long ago can still land, so one alone might have half a transaction.
func (a *attempt) copyUntilSettled(ctx context.Context, source contents) error {
	for readings := 1; ; readings++ {
		changed, found := source.changeSince(a.source)
		if !found {
			return a.copy(ctx, CatchingUp, source)
		}
		if readings == maxReadings {
			return stragglers([]string{fmt.Sprintf("a client that goes on writing %q on FROM", changed)})
		}
		var next contents
		var reading errgroup.Group
		reading.Go(func() (err error) {
			next, err = a.from.contents(ctx)
			return err
		})
		if err := cmp.Or(a.copy(ctx, CatchingUp, source), reading.Wait()); err != nil {
			return err
		}
		source = next
	}
}

// seal tells TO that the copy is whole, and then takes the manifest away.
func (a *attempt) seal(ctx context.Context, numbering port.Numbering) error {
	seal := signpost.Seal{Mark: numbering.Mark, Sum: sumOf(a.copied.nodes)}
	err := a.to.update(ctx, func(p *signpost.Post) error {
		p.Arrival.Numbering, p.Arrival.Seal = numbering, seal
		return a.advance(&p.Arrival, signpost.Copying, signpost.Prepared)
	})
	if err != nil {
		return err
	}
	post, err := a.to.read(ctx)
	if err = cmp.Or(err, a.advance(&post.Arrival, signpost.Prepared, signpost.Prepared)); err != nil {
		return err
	}
	return a.manifest.discard(ctx, post.Version)
}

// pause stops the fleet, finishes the copy and commits.
func (a *attempt) pause(caller context.Context) (err error) {
	ctx, cancel := context.WithTimeout(caller, a.opts.MaxPause)
	defer cancel()
	defer func() {
		if errors.Is(err, context.DeadlineExceeded) && caller.Err() == nil {
			err = fmt.Errorf("the fleet was paused for the longest that is allowed, %v: %w", a.opts.MaxPause, err)
		}
	}()

	a.opts.Progress(Progress{Phase: Stopping})
	a.paused = time.Now()
	var old port.Numbering
	err = a.from.update(ctx, func(p *signpost.Post) error {
		old = p.Numbering
		return a.advance(&p.Departure, signpost.Started, signpost.Stopping)
	})
	if err != nil {
		return err
	}
	if err := a.awaitStopped(ctx); err != nil {
		return err
	}
	if err := a.catchUp(ctx); err != nil {
		return err
	}
	a.result.Nodes, a.result.Behind = max(len(a.copied.nodes)-1, 0), a.copied.behind

	a.opts.Progress(Progress{Phase: Committing})
	numbering, err := a.number(ctx, old)
	if err != nil {
		return err
	}
	if err := a.seal(ctx, numbering); err != nil {
		return err
	}
	err = a.from.update(ctx, func(p *signpost.Post) error { return a.advance(&p.Departure, signpost.Stopping, signpost.Moved) })
	if errors.Is(err, core.ErrUnknownOutcome) {
		return fmt.Errorf("the commit got no answer, so the fleet may be on either side; switch again: %w", err)
	}
	return err
}

// number returns a numbering for TO that is above all of FROM's numbers.
func (a *attempt) number(ctx context.Context, old port.Numbering) (port.Numbering, error) {
	last, err := a.from.drawToken(ctx)
	if err != nil {
		return port.Numbering{}, err
	}
	n := port.Numbering{Base: max(old.Raise(last), a.target.Numbering.Base)}
	for path, node := range a.copied.nodes {
		if path != "/" {
			n.Offset = max(n.Offset, old.Node(node.Node).Version+1)
		}
	}
	if n.Base >= signpost.Limit || n.Offset >= signpost.Limit {
		return n, conflictf("FROM's tokens or versions have passed 2^53")
	}
	n.Mark, err = a.to.drawToken(ctx)
	return n, err
}
