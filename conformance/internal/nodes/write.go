package nodes

import (
	"context"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
)

const (
	ruleFenced      = "a fenced write is applied only while its hold owns the lock"
	ruleWrittenOnce = "guarantee 8: no write happens twice, and none that happened is reported as failed"
)

var fenceCases = []stage.Case{
	{Name: "Fence/Released", Rule: ruleFenced, Needs: stage.HasNodes, Run: nodeFenceReleased},
	{Name: "Fence/PausedSet", Rule: ruleFenced, Needs: stage.HasNodes | stage.CanDelete, Run: nodeFencePaused("Set")},
	{Name: "Fence/PausedDelete", Rule: ruleFenced, Needs: stage.HasNodes | stage.CanDelete, Run: nodeFencePaused("Delete")},
	{Name: "Fence/Expired", Rule: ruleFenced, Needs: stage.HasNodes | stage.CanExpire, Run: nodeFenceExpired},
}

func lostReplyCases() (cases []stage.Case) {
	create := func(path string, opts ...coord.CreateOption) func(tree, coord.Hold) error {
		return func(t tree, _ coord.Hold) error { return t.createErr(path, opts...) }
	}
	set := func(conds ...coord.Condition) func(tree, coord.Hold) error {
		return func(t tree, _ coord.Hold) error { return t.setErr("/n", "", conds...) }
	}
	for _, w := range []nodeWrite{
		{name: "Create", write: create("/n/child"), children: []string{"child"}},
		{name: "CreateEphemeral", write: create("/n/child", coord.Ephemeral), children: []string{"child"}},
		{name: "CreateSequential", write: create("/n/", coord.Sequential), children: []string{"0000000000"}},
		{name: "CreateEphemeralSequential", write: create("/n/", coord.Ephemeral, coord.Sequential), children: []string{"0000000000"}},
		{name: "Set", write: set(), version: 1},
		{name: "CompareAndSet", write: set(coord.IfVersion(0)), version: 1},
		{name: "FencedSet", version: 1, write: func(t tree, hold coord.Hold) error { return t.setErr("/n", "", coord.IfHeld(hold)) }},
	} {
		cases = append(cases, stage.Case{Name: "LostReply/" + w.name, Rule: ruleWrittenOnce, Needs: stage.HasNodes, Run: w.loseReply})
	}
	return append(cases, stage.Case{Name: "LostReply/Delete", Rule: ruleWrittenOnce, Needs: stage.HasNodes, Run: nodeDeleteLosesReply})
}

// A nodeWrite is a write to /n or under it, and what it leaves when applied once.
type nodeWrite struct {
	name     string
	write    func(t tree, hold coord.Hold) error
	version  int64
	children []string
}

func (w nodeWrite) loseReply(e *stage.Env) {
	t, c := treeOf(e.Witness()), e.Open("writer")
	t.create("/n", "")
	hold := nodeLock(c)
	withoutReply(c, func() error { return w.write(treeOf(c), hold) }, func() bool {
		return t.get("/n").Version > 0 || len(t.children("/n")) > 0
	})
	t.requireNode("/n", "", w.version)
	t.requireChildren("/n", w.children...)
}

func nodeDeleteLosesReply(e *stage.Env) {
	t, c := treeOf(e.Witness()), e.Open("writer")
	t.create("/n", "old")
	withoutReply(c, func() error { return c.Nodes().Delete(e.Bounded(), "/n") }, func() bool {
		// A second delete would find something to remove.
		if t.createErr("/n") == nil {
			return true
		}
		node, err := e.Witness().Nodes().Get(e.Bounded(), "/n") // The delete may come between the two.
		return err == nil && len(node.Data) == 0
	})
	t.requireNode("/n", "", 0)
}

// withoutReply makes a write whose reply is lost once it is applied, and returns
// when the session works again.
func withoutReply(c *stage.Client, write func() error, applied func() bool) {
	lost := c.LoseReply(applied)
	if err := write(); err != nil {
		c.Env.WantErr(err, coord.ErrUnknownOutcome, "a write that was applied")
	}
	stage.Receive(c.Env, lost, "the reply to be lost")
	treeOf(c).exists("/n")
	c.Env.Settle()
}

func nodeLock(c *stage.Client) coord.Hold {
	hold, err := c.Mutex("/lock").Lock(c.Env.Bounded())
	c.Env.Must(err, c.Name+" taking the lock")
	return hold
}

// nodeSuccessor takes the lock, and writes under it.
func nodeSuccessor(e *stage.Env) {
	treeOf(e.Witness()).set("/n", "successor", coord.IfHeld(nodeLock(e.Witness())))
}

// staleWrites returns a function that sends fenced writes for the present holder
// straight to the driver, as if they had been on their way ever since.
func staleWrites(c *stage.Client) func() (setErr, deleteErr error) {
	e, lease := c.Env, c.Tap.Tapped()
	line, err := lease.List(e.Bounded(), "/lock", 1)
	e.Require(err == nil && len(line) == 1, "listing the lock gave %v and %v", line, err)
	cond := driver.Condition{Version: driver.AnyVersion, Guards: []driver.Guard{{Path: "/lock", Entry: line[0]}}}
	return func() (setErr, deleteErr error) {
		_, setErr = lease.Set(e.Within(5*e.Timeout), "/n", []byte("stale"), cond)
		return setErr, lease.Delete(e.Within(5*e.Timeout), "/n", cond)
	}
}

func nodeFenceReleased(e *stage.Env) {
	c := e.Open("holder")
	t, hold := treeOf(c), nodeLock(c)
	fence := coord.IfHeld(hold)
	t.create("/n/a/b", "", coord.CreateParents)
	e.Must(t.DeleteTree(e.Bounded(), "/n/a", fence), "a fenced DeleteTree")
	t.set("/n", "holder", fence, coord.IfVersion(0))
	e.WantErr(t.setErr("/n", "", fence, coord.IfVersion(0)), coord.ErrBadVersion, "a fenced write at the wrong version")
	e.WantErr(t.setErr("/missing", "", fence), coord.ErrNoNode, "a fenced write to a missing node")
	send := staleWrites(c)
	e.Must(hold.Release(), "releasing after writes that failed")

	// The lease owns the lock again, but not by that entry.
	t.set("/n", "successor", coord.IfHeld(nodeLock(c)))
	e.WantErr(t.setErr("/n", "stale", fence), coord.ErrLost, "a write under a released hold")
	setErr, deleteErr := send()
	e.WantErr(setErr, driver.ErrNoEntry, "the driver's Set with a guard that has left")
	e.WantErr(deleteErr, driver.ErrNoEntry, "the driver's Delete with a guard that has left")
	t.requireNode("/n", "successor", 2)
}

// nodeFencePaused holds a write back, once the client has checked its hold, until
// a successor has written.
func nodeFencePaused(method string) func(*stage.Env) {
	return func(e *stage.Env) {
		c := e.Open("holder", coord.WithSessionTimeout(10*e.Timeout))
		t, hold := treeOf(c), nodeLock(c)
		t.create("/n", "")
		c.Tap.Intercept(method, func(context.Context) error {
			e.DeleteEntry("/lock", hold.Token())
			nodeSuccessor(e)
			return nil
		})
		if method == "Set" {
			e.WantErr(t.setErr("/n", "stale", coord.IfHeld(hold)), coord.ErrLost, "a paused holder's Set")
		} else {
			e.WantErr(t.Delete(e.Bounded(), "/n", coord.IfHeld(hold)), coord.ErrLost, "a paused holder's Delete")
		}
		t.requireNode("/n", "successor", 1)
	}
}

func nodeFenceExpired(e *stage.Env) {
	c := e.Open("holder")
	t, hold := treeOf(c), nodeLock(c)
	t.create("/n", "")
	send := staleWrites(c)
	c.Expire()
	nodeSuccessor(e)
	e.WantErr(t.setErr("/n", "stale", coord.IfHeld(hold)), coord.ErrLost, "a write under an expired hold")
	setErr, deleteErr := send()
	e.Require(setErr != nil && deleteErr != nil, "the driver reports a fenced write of an expired lease as applied")
	t.requireNode("/n", "successor", 1)
}
