// Package schedules has the cases for recipes/schedule.
package schedules

import (
	"context"
	"sync"
	"time"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/conformance/internal/stage"
)

const (
	ruleOnce  = "a tick that has been recorded as finished never runs again, and none is left out"
	ruleAgain = "a tick whose runner loses its hold midway is run again, and the record is fenced against that runner"
)

// Cases are the cases of the section, in the order in which they start.
var Cases = []stage.Case{
	{Name: "RandomFaults", Rule: ruleOnce, Needs: stage.HasNodes, Run: randomFaults},
	{Name: "RunnerCutOff", Rule: ruleAgain, Needs: stage.HasNodes, Run: runnerCutOff},
	{Name: "RunnerPaused", Rule: ruleAgain, Needs: stage.HasNodes | stage.CanDelete, Run: runnerPaused},
	{Name: "ClaimantStuck", Rule: "any replica runs the ticks that those ranked before it leave", Needs: stage.HasNodes, Run: claimantStuck},
	{Name: "GracefulStop", Rule: "a job that is running at a stop finishes, and is recorded", Needs: stage.HasNodes, Run: gracefulStop},
	{Name: "LostReply/Start", Rule: ruleOnce, Needs: stage.HasNodes, Run: lostReply(true)},
	{Name: "LostReply/Finish", Rule: ruleOnce, Needs: stage.HasNodes, Run: lostReply(false)},
	{Name: "TwoSchedules", Rule: "a second schedule at a path takes no tick until the first has stopped", Needs: stage.HasNodes, Run: twoSchedules},
	{Name: "SharesTheMutex", Rule: "a job and the mutex at its schedule's path exclude each other", Needs: stage.HasNodes, Run: sharesTheMutex},
	{Name: "RecordRemade", Rule: "a record that was deleted and made again is not overwritten unread", Needs: stage.HasNodes, Run: recordRemade},
}

// A gate keeps the first job that comes to it until it is opened.
type gate struct {
	e       *stage.Env
	reached chan run
	open    chan struct{}
	once    sync.Once
}

func newGate(e *stage.Env) *gate {
	return &gate{e: e, reached: make(chan run, 1), open: make(chan struct{})}
}

func (g *gate) pass(r run) {
	g.once.Do(func() {
		g.reached <- r
		select {
		case <-g.open:
		case <-g.e.Ctx.Done():
		}
	})
}

func (g *gate) await() run { return stage.Receive(g.e, g.reached, "a job to start") }

func gracefulStop(e *stage.Env) {
	f, g := newFleet(e), newGate(e)
	a := f.start(e.Open("a"), 0, g.pass)
	first := g.await()
	f.start(e.Open("b"), -400*time.Millisecond, nil)
	a.cancel()
	e.Settle()
	e.Must(first.hold.Err(), "the hold of a job that is running at a stop")
	close(g.open)
	a.stop()
	f.awaitRuns(4)
	f.requireRepeats(0)
}

func runnerCutOff(e *stage.Env) {
	f, g, a := newFleet(e), newGate(e), e.OpenMortal("a")
	f.start(a, 0, g.pass)
	first := g.await()
	f.start(e.Open("b"), 0, nil)
	a.Drop(faultproxy.Both)
	e.AwaitLoss(first.hold, "the hold of the job that is cut off")
	f.awaitRuns(3)
	a.Heal()
	close(g.open)
	a.AwaitAnswer()
	f.awaitRuns(3)
	repeated, _ := f.repeated()
	e.Require(len(repeated) > 0 && repeated[0].tick.Equal(first.tick), "the tick of %v has not run again", first.tick)
}

// runnerPaused holds the record of a tick's end back until a successor is running that tick.
func runnerPaused(e *stage.Env) {
	f, a := newFleet(e), e.Open("a")
	paused, successor := newGate(e), newGate(e)
	f.start(a, 0, func(r run) { a.Tap.Before("Set", func() { paused.pass(r) }) })
	old := paused.await()
	f.start(e.Open("b"), 0, successor.pass)
	a.Drop(faultproxy.Replies) // If it heard of its loss, it would not send the write.
	e.DeleteEntry(path, old.hold.Token())
	e.DeleteEntry(lockPath, e.Line(lockPath)[0].Token)
	again := successor.await()
	e.Require(again.tick.Equal(old.tick), "the successor runs the tick of %v, want %v", again.tick, old.tick)
	close(paused.open)
	e.Settle()
	a.Heal()
	e.Eventually("a to be in line again", func() bool { return len(e.Line(lockPath)) == 2 })
	e.Require(f.recordHasRunning(), "the old runner has written the record")
	close(successor.open)
	f.awaitRuns(3)
	f.requireRepeats(1)
}

// lostReply loses the answer to the write that starts a tick, or to the one that ends it.
func lostReply(start bool) func(*stage.Env) {
	return func(e *stage.Env) {
		f, a := newFleet(e), e.Open("a")
		losses, sets := make(chan (<-chan struct{}), 1), 0
		e.Witness()
		a.Tap.Intercept("Set", func(context.Context) error {
			if sets++; start && sets == 1 || !start && sets == 2 {
				losses <- a.LoseReply(func() bool { return f.recordHasRunning() == start })
			}
			return nil
		})
		r := f.start(a, 0, nil)
		stage.Receive(e, stage.Receive(e, losses, "the write"), "the reply to be lost")
		f.awaitRuns(3)
		r.stop()
		f.requireRepeats(0)
		a.RequireSameLease()
		e.AwaitLine(lockPath)
	}
}
