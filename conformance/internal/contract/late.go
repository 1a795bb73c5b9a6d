package contract

import (
	"context"
	"errors"
	"fmt"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

const ruleUnanswered = "once a Create or Delete has been answered, an earlier one of that path which was not never takes effect on a later node"

var lateCases = []stage.Case{
	{Name: "Unanswered/Create", Rule: ruleUnanswered, Needs: stage.HasNodes, Run: lateWrite{late: createOwn, undo: deleteOwn, done: driver.ErrExists}.run},
	{Name: "Unanswered/Delete", Rule: ruleUnanswered, Needs: stage.HasNodes, Run: lateWrite{late: deleteOwn, undo: createOwn, done: driver.ErrNoNode, needsNode: true}.run},
	{Name: "Unanswered/Check", Rule: "once a LeaseChecker has deleted its own node, no earlier transaction that checks the node takes effect", Needs: stage.HasLeaseChecker, Run: lateCheckFails},
}

type nodeWrite func(ctx context.Context, tree driver.Nodes, path string) error

func createOwn(ctx context.Context, tree driver.Nodes, path string) error {
	return stage.ErrOf(tree.Create(ctx, path, driver.CreateRequest{Ephemeral: true}))
}

func deleteOwn(ctx context.Context, tree driver.Nodes, path string) error {
	return tree.Delete(ctx, path, driver.Condition{Version: driver.AnyVersion, Owned: true})
}

// A lateWrite is stranded, repeated, and undone. Only then does its request arrive.
type lateWrite struct {
	late, undo nodeWrite
	done       error // what the repeat returns if the first has been applied
	needsNode  bool
}

// run strands a write's first request, then another's second, and so on, since a
// driver may read before it writes.
func (w lateWrite) run(e *stage.Env) {
	l := openBare(e, "writer")
	want := map[string]string{}
	for replies := range maxReplies {
		path := fmt.Sprint("/n", replies)
		if w.needsNode {
			e.Must(w.undo(e.Bounded(), l, path), "Create")
		}
		deliver := l.strandAfter(replies, func(ctx context.Context) { _ = w.late(ctx, l, path) })
		if deliver == nil {
			break
		}
		l.overtakeOrDeliver(deliver, func() { w.overtake(l, path) })
		want[path] = stateOf(e, path)
		deliver()
	}
	requireUnchanged(e, want)
}

func (w lateWrite) overtake(l bare, path string) {
	l.retry("the repeated write", func(ctx context.Context) error { return except(w.late(ctx, l, path), w.done) })
	l.retry("the write that undoes it", func(ctx context.Context) error {
		return except(except(w.undo(ctx, l, path), driver.ErrExists), driver.ErrNoNode)
	})
}

// lateCheckFails strands a write that a hold on a node fences. The hold is then released, and a successor takes the node.
func lateCheckFails(e *stage.Env) {
	l := openBare(e, "writer")
	want := map[string]string{}
	for replies := range maxReplies {
		held, written := fmt.Sprint("/held", replies), fmt.Sprint("/n", replies)
		witnessCreates(e, written)
		e.Must(createOwn(e.Bounded(), l, held), "Create")
		steps := []driver.Step{copyStep(driver.CheckNode, held, ""), copyStep(driver.SetNode, written, "stale")}
		deliver := l.strandAfter(replies, func(ctx context.Context) { _, _ = l.Transact(ctx, steps, nil) })
		if deliver == nil {
			break
		}
		l.overtakeOrDeliver(deliver, func() {
			l.retry("the delete of the held node", func(ctx context.Context) error { return except(deleteOwn(ctx, l, held), driver.ErrNoNode) })
		})
		witnessCreates(e, held)
		want[written] = stateOf(e, written)
		deliver()
	}
	requireUnchanged(e, want)
}

// overtakeOrDeliver runs the writes that follow a stranded one. A driver may answer them only once
// the stranded write has been settled, so that is delivered if they take long.
func (l bare) overtakeOrDeliver(deliver, writes func()) {
	overtaken := l.e.Spawn(writes)
	select {
	case <-overtaken:
	case <-l.e.Within(l.e.Timeout).Done():
		deliver()
		stage.Receive(l.e, overtaken, "the writes that follow one with no answer")
	}
}

// requireUnchanged gives late requests the time to arrive, and then compares the state of each path.
func requireUnchanged(e *stage.Env, want map[string]string) {
	e.Settle()
	for path, before := range want {
		after := stateOf(e, path)
		e.Require(after == before, "%s was %s, and since the late request it is %s", path, before, after)
	}
}

// except drops one kind of error.
func except(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// strandAfter makes a call, strands the request that follows so many replies, and
// gives the call up. It returns nil if the call has needed no such request.
func (l bare) strandAfter(replies int, call func(context.Context)) (deliver func()) {
	e := l.e
	drop := func() { l.Drop(faultproxy.Requests) }
	disarm := l.BeforeReply(replies, drop)
	if replies == 0 {
		drop()
	}
	ctx, giveUp := context.WithCancel(e.Ctx)
	defer giveUp()
	returned := e.Spawn(func() { call(ctx) })
	e.Eventually("the call to send a request or to return", func() bool { return wait.Closed(returned) || l.Held() > 0 })
	disarm()
	if wait.Closed(returned) {
		l.Heal()
		return nil
	}
	deliver = l.StrandNow()
	giveUp()
	stage.Receive(e, returned, "the call to return after its context ended")
	return deliver
}
