package contract

import (
	"context"
	"fmt"
	"slices"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

const ruleInDoubt = "a batch with no answer leaves its calls in doubt, and each can then be repeated or undone alone"

var batchFaultCases = []stage.Case{
	{Name: "Batch/Cancel", Rule: ruleInDoubt, Needs: stage.HasBatcher, Run: withRoster(batchIsCancelled)},
	{Name: "Batch/ReplyLost", Rule: ruleInDoubt, Needs: stage.HasBatcher, Run: withRoster(batchLosesItsReply)},
	{Name: "Batch/Late/Retried", Rule: "a join in a late batch makes no entry once it has been tried again", Needs: stage.HasBatcher, Run: withRoster(lateJoins(retryAndLeave))},
	{Name: "Batch/Late/GivenUp", Rule: "a join in a late batch makes no entry once its ID has left", Needs: stage.HasBatcher, Run: withRoster(lateJoins((*roster).giveUp))},
	{Name: "Batch/Late/Leaves", Rule: "a leave in a late batch removes no later entry", Needs: stage.HasBatcher, Run: withRoster(lateLeaves)},
}

// mixedBatch returns two joins, and as many further joins and leaves as the driver allows beside them.
func (r *roster) mixedBatch(l bare) []driver.LineCall {
	old, fresh := somePaths("old", 2), somePaths("new", 4)
	r.must(l, joinsOn(old...)...)
	calls := joinsOn(fresh[:2]...)
	r.e.Require(l.fits(calls), "BatchLimit allows no batch of two joins")
	for _, call := range slices.Concat(r.leavesOn(old...), joinsOn(fresh[2:]...)) {
		if l.fits(append(calls, call)) {
			calls = append(calls, call)
		}
	}
	return calls
}

// applied reports whether the server has made any of the calls.
func (r *roster) applied(calls ...driver.LineCall) bool {
	return slices.ContainsFunc(calls, func(call driver.LineCall) bool { return len(r.list(call.Path)) != len(r.lines[call.Path]) })
}

// batchIsCancelled ends the context of a batch that the server has applied, and keeps the answer back.
func batchIsCancelled(r *roster, l bare) {
	e, calls := r.e, r.mixedBatch(l)
	ctx, cancel := context.WithCancel(e.Ctx)
	defer cancel()
	l.LoseReply(func() bool {
		if ctx.Err() == nil && r.applied(calls...) {
			l.Drop(faultproxy.Replies)
			cancel()
		}
		return false
	})
	var results []driver.LineResult
	var err error
	stage.Receive(e, e.Spawn(func() { results, err = l.Batch(ctx, calls) }), "Batch to return after its context ended")
	e.Require(ctx.Err() != nil, "a batch has taken no effect: %v", err)
	l.Heal()
	r.resolve(l, calls, r.spread(calls, results, err))
}

func batchLosesItsReply(r *roster, l bare) {
	calls := r.mixedBatch(l)
	lost := l.LoseReply(func() bool { return r.applied(calls...) })
	results, err := l.Batch(r.e.Bounded(), calls)
	r.e.Require(r.applied(calls...), "a batch has taken no effect: %v", err)
	stage.Receive(r.e, lost, "the reply to be lost")
	r.resolve(l, calls, r.spread(calls, results, err))
}

// resolve does what the core would after a batch with no answer. The callers of every other join have given up.
func (r *roster) resolve(l bare, calls []driver.LineCall, results []driver.LineResult) {
	for i, call := range calls {
		switch err := results[i].Err; {
		case err == nil:
			r.record(call, results[i].Line)
		case !driverr.InDoubt(err):
			r.requireLine(call.Path, fmt.Sprintf("after a call that is said to have had no effect (%v)", err))
		case call.Leave != nil:
			r.repeatLeave(l, call)
		case i%2 == 0:
			made := r.list(call.Path)
			r.repeatJoin(l, call)
			r.e.Require(len(made) == 0 || sameEntry(made[0], r.head(call.Path)), "the batch made %s, and the next try %s", describe(made), describe(r.lines[call.Path]))
		default:
			r.giveUp(l, call)
		}
	}
}

func (r *roster) repeatJoin(l bare, call driver.LineCall) {
	req := *call.Join
	var line []driver.Entry
	l.retry("Join", func(ctx context.Context) (err error) {
		req.Try++
		line, err = l.Join(ctx, call.Path, req)
		return err
	})
	r.record(call, line)
}

func (r *roster) repeatLeave(l bare, call driver.LineCall) {
	l.retry("Leave", func(ctx context.Context) error {
		return except(l.Leave(ctx, call.Path, *call.Leave), driver.ErrNoEntry)
	})
	r.record(call, nil)
}

// giveUp undoes a join that has had no answer.
func (r *roster) giveUp(l bare, join driver.LineCall) {
	r.repeatLeave(l, leaveOf(join.Path, driver.Entry{ID: join.Join.ID}))
}

func retryAndLeave(r *roster, l bare, join driver.LineCall) {
	r.repeatJoin(l, join)
	r.repeatLeave(l, leaveOf(join.Path, r.head(join.Path)))
}

// strandBatches strands a batch's first request, then another's second, and so on, since a driver may read before it writes.
// It runs overtake before the request arrives. The roster's last check then sees what the request has done.
func (r *roster) strandBatches(l bare, prepare func(paths []string) []driver.LineCall, overtake func(calls []driver.LineCall)) {
	for replies := range maxReplies {
		// The connection may have broken in the round before.
		l.retry("List", func(ctx context.Context) error { return stage.ErrOf(l.List(ctx, stage.Path, 0)) })
		calls := prepare(somePaths(fmt.Sprint("late-", replies), 2))
		if !l.fits(calls) {
			return
		}
		var results []driver.LineResult
		var err error
		deliver := l.strandAfter(replies, func(ctx context.Context) { results, err = l.Batch(ctx, calls) })
		if deliver == nil {
			r.resolve(l, calls, r.spread(calls, results, err))
			return
		}
		r.batched++
		overtake(calls)
		deliver()
		r.e.Settle()
		for _, call := range calls {
			r.requireLine(call.Path, "since the late request")
		}
	}
}

func lateJoins(undo func(r *roster, l bare, join driver.LineCall)) func(*roster, bare) {
	return func(r *roster, l bare) {
		r.strandBatches(l, func(paths []string) []driver.LineCall { return joinsOn(paths...) }, func(calls []driver.LineCall) {
			for _, call := range calls {
				undo(r, l, call)
			}
		})
	}
}

func lateLeaves(r *roster, l bare) {
	prepare := func(paths []string) []driver.LineCall {
		r.must(l, joinsOn(paths...)...)
		return r.leavesOn(paths...)
	}
	r.strandBatches(l, prepare, func(calls []driver.LineCall) {
		for _, call := range calls {
			r.repeatLeave(l, call)
			r.repeatJoin(l, joinsOn(call.Path)[0]) // A driver may give this entry the same key.
		}
	})
}
