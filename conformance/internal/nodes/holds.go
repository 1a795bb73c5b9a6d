package nodes

import (
	"fmt"
	"strings"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/recipes/group"
	"github.com/coord/coord/recipes/presence"
	"github.com/coord/coord/recipes/queue"
)

const ruleNodeFence = "a write under a hold on a node is applied only while that very node exists"

// HoldCases are those of the section NodeHolds.
var HoldCases = func() (cases []stage.Case) {
	add := func(name string, needs stage.Capability, run func(*stage.Env)) {
		cases = append(cases, stage.Case{Name: name, Rule: ruleNodeFence, Needs: needs | stage.FencesByNodes, Run: run})
	}
	for _, k := range []holdKind{item, stay, membership} {
		add(k.name+"/Writes", 0, k.fencesEachWrite)
		add(k.name+"/Successor", 0, k.yieldsToSuccessor)
	}
	add("DeletedMidWrite", 0, item.deletedMidWrite)
	add("ReplacedMidWrite", stage.HasCreationChecker, item.replacedMidWrite)
	add("Expired", stage.CanExpire, item.expiredBeforeWrite)
	add("OwnNode", 0, holdFencesItsOwnNode)
	add("Combine", 0, combinedHoldsFence)
	add("Largest", 0, largestUnderNodes)
	return cases
}()

// A holdKind is one way to get a hold on a node.
type holdKind struct {
	name, path string
	// take returns the hold, and a function that ends it for good.
	take func(c *stage.Client) (hold coord.Hold, end func() error)
}

var (
	item = holdKind{"Item", "/q-locks/queue-0000000000", func(c *stage.Client) (coord.Hold, func() error) {
		q, err := queue.NewFIFO(c.Session, "/q")
		c.Env.Must(err, "making a queue")
		if !treeOf(c).exists("/q") {
			c.Env.Must(q.Put(c.Env.Bounded(), []byte("item")), "putting an item")
		}
		taken, err := q.Take(c.Env.Bounded())
		c.Env.Must(err, c.Name+" taking the item")
		return taken, taken.Release
	}}
	stay = holdKind{"Presence", "/p", func(c *stage.Client) (coord.Hold, func() error) { return keep(c, "/p") }}

	membership = holdKind{"Member", "/g/m", func(c *stage.Client) (coord.Hold, func() error) {
		g, err := group.New(c.Session, "/g")
		c.Env.Must(err, "making a group")
		member, err := g.Join(c.Env.Bounded(), "m", nil)
		c.Env.Must(err, c.Name+" joining the group")
		c.Env.Cleanup(func() { _ = member.Close() })
		hold, err := member.Await(c.Env.Bounded())
		c.Env.Must(err, "awaiting the membership")
		return hold, member.Close
	}}
)

func keep(c *stage.Client, path string) (hold coord.Hold, end func() error) {
	node, err := presence.Keep(c.Env.Bounded(), c.Session, path, nil)
	c.Env.Must(err, c.Name+" keeping "+path)
	c.Env.Cleanup(func() { _ = node.Close() })
	hold, err = node.Await(c.Env.Bounded())
	c.Env.Must(err, "awaiting "+path)
	return hold, node.Close
}

// openDeaf returns a session that does not hear of its nodes' deletion. Only the server can then stop its writes.
func openDeaf(e *stage.Env, name string) *stage.Client {
	c := e.Open(name)
	c.Tap.Intercept("WatchNode", stage.Hang)
	return c
}

// replace deletes the node as an operator would. A successor then takes it, and writes under it.
func (k holdKind) replace(e *stage.Env) {
	t := treeOf(e.Witness())
	t.delete(k.path)
	hold, _ := k.take(e.Witness())
	t.set("/n", "successor", coord.IfHeld(hold))
}

// requireFenced tries each kind of write under a hold that has ended.
func (t tree) requireFenced(hold coord.Hold) {
	e, fence := t.e, coord.IfHeld(hold)
	var txn coord.Txn
	txn.Set("/n", []byte("stale"))
	e.WantErr(t.setErr("/n", "stale", fence), coord.ErrLost, "an earlier holder's Set")
	e.WantErr(t.Delete(e.Bounded(), "/n", fence), coord.ErrLost, "an earlier holder's Delete")
	e.WantErr(stage.ErrOf(t.CreateIfHeld(e.Bounded(), hold, "/n/stale", nil)), coord.ErrLost, "an earlier holder's Create")
	e.WantErr(t.transactErr(txn, fence), coord.ErrLost, "an earlier holder's transaction")
}

func (k holdKind) fencesEachWrite(e *stage.Env) {
	c := e.Open("holder")
	t := treeOf(c)
	hold, end := k.take(c)
	fence := coord.IfHeld(hold)
	made, err := t.CreateIfHeld(e.Bounded(), hold, "/n/a/b", nil, coord.CreateParents)
	e.Require(err == nil && made == "/n/a/b", "a fenced Create has made %q, with the error %v", made, err)
	e.Must(t.DeleteTree(e.Bounded(), "/n/a", fence), "a fenced DeleteTree")
	version := t.set("/n", "holder", fence, coord.IfUnchanged(t.get("/n")))
	e.Require(version == 1, "a fenced Set has returned the version %d, want 1", version)
	e.WantErr(t.setErr("/n", "", fence, coord.IfVersion(0)), coord.ErrBadVersion, "a fenced write at the wrong version")
	e.WantErr(t.setErr("/missing", "", fence), coord.ErrNoNode, "a fenced write to a missing node")

	var txn coord.Txn
	txn.Create("/new", nil)
	txn.Set("/n", []byte("both"), fence)
	results := t.transact(txn)
	e.Require(fmt.Sprint(results) == "[{/new 0} {/n 2}]", "a fenced transaction has returned %v", results)
	t.requireStepError(txn, 0, coord.ErrExists, "a fenced transaction whose first step cannot be applied")
	e.Must(hold.Err(), "the hold, after writes that failed")

	// The session owns the node again, but not by that hold.
	e.Must(end(), "ending the hold")
	next, _ := k.take(c)
	t.set("/n", "successor", coord.IfHeld(next))
	t.requireFenced(hold)
	t.requireNode("/n", "successor", 3)
}

func (k holdKind) yieldsToSuccessor(e *stage.Env) {
	c := openDeaf(e, "holder")
	t := treeOf(c)
	hold, _ := k.take(c)
	t.create("/n", "")
	k.replace(e)
	e.Must(hold.Err(), "the hold that has heard nothing")
	t.requireFenced(hold)
	e.AwaitLoss(hold, "a hold whose write was turned away")
	t.requireNode("/n", "successor", 1)
	t.requireChildren("/n")
	e.Require(t.exists(k.path), "the earlier holder has removed its successor's node")
}

// midWrite strikes once the client has done all that it can to check its hold.
func (k holdKind) midWrite(e *stage.Env, strike func()) tree {
	c := openDeaf(e, "holder")
	t := treeOf(c)
	hold, _ := k.take(c)
	t.create("/n", "")
	c.Tap.Before("Transact", strike)
	e.WantErr(t.setErr("/n", "stale", coord.IfHeld(hold)), coord.ErrLost, "a paused holder's Set")
	return t
}

func (k holdKind) deletedMidWrite(e *stage.Env) {
	k.midWrite(e, func() { treeOf(e.Witness()).delete(k.path) }).requireNode("/n", "", 0)
}

func (k holdKind) replacedMidWrite(e *stage.Env) {
	k.midWrite(e, func() { k.replace(e) }).requireNode("/n", "successor", 1)
}

// expiredBeforeWrite sends a write straight to the driver, as a process would that was frozen just before it.
func (k holdKind) expiredBeforeWrite(e *stage.Env) {
	c := e.Open("holder")
	t, lease := treeOf(c), c.Tap.Tapped()
	hold, _ := k.take(c)
	t.create("/n", "")
	check := driver.Step{Action: driver.CheckNode, Path: k.path, Version: driver.AnyVersion}
	if c.Tap.Has(port.HasCreationChecker) {
		check.Created = hold.Token()
	}
	c.Expire()
	next, _ := k.take(e.Witness())
	treeOf(e.Witness()).set("/n", "successor", coord.IfHeld(next))
	t.requireFenced(hold)
	set := driver.Step{Action: driver.SetNode, Path: "/n", Data: []byte("stale"), Version: driver.AnyVersion}
	_, err := lease.Transact(e.Within(5*e.Timeout), []driver.Step{check, set}, nil)
	e.Require(err != nil, "the driver reports a fenced write of an expired lease as applied")
	t.requireNode("/n", "successor", 1)
}

func holdFencesItsOwnNode(e *stage.Env) {
	c := openDeaf(e, "holder")
	t := treeOf(c)
	t.create("/n", "")
	hold, _ := keep(c, "/p")
	fence := coord.IfHeld(hold)
	t.set("/p", "own", fence)
	t.set("/p", "own", fence, coord.IfUnchanged(t.get("/p")))
	e.WantErr(t.setErr("/p", "", fence, coord.IfVersion(0)), coord.ErrBadVersion, "a write to the held node at the wrong version")
	e.WantErr(stage.ErrOf(t.CreateIfHeld(e.Bounded(), hold, "/p", nil)), coord.ErrExists, "creating the held node")
	e.Must(hold.Err(), "the hold, after writes that failed")
	stay.replace(e)
	e.WantErr(t.setErr("/p", "stale", fence), coord.ErrLost, "a write to the successor's node")
	t.requireNode("/p", "", 0)

	other, _ := keep(c, "/other")
	treeOf(e.Witness()).delete("/other")
	e.WantErr(stage.ErrOf(t.CreateIfHeld(e.Bounded(), other, "/other", []byte("stale"))), coord.ErrLost, "creating a held node that has gone")
}

func combinedHoldsFence(e *stage.Env) {
	c := openDeaf(e, "holder")
	t := treeOf(c)
	t.create("/n", "")
	lock := nodeLock(c)
	taken, _ := item.take(c)
	kept, _ := stay.take(c)
	all, err := coord.Combine(lock, taken, kept)
	e.Must(err, "combining a lock, an item and a presence")
	t.set("/n", "holder", coord.IfHeld(all))
	stay.replace(e)
	t.requireFenced(all)
	t.requireNode("/n", "successor", 2)

	e.Must(taken.Release(), "releasing the item")
	e.Require(all.Err() != nil, "the combined hold outlasts one of its parts")
	_ = all.Release() // It may have heard by now that the presence was lost.
	e.WantErr(lock.Err(), coord.ErrReleased, "the lock, after the release of the combined hold")
}

func largestUnderNodes(e *stage.Env) {
	c := e.Open("writer")
	var fences []coord.Condition
	for i := range txnHolds {
		hold, _ := keep(c, fmt.Sprint("/", strings.Repeat("h", 200), i))
		fences = append(fences, coord.IfHeld(hold))
	}
	t := treeOf(c)
	t.transactLargest(fences)
	e.WantErr(t.setErr("/n", "", append(fences, coord.IfHeld(nodeLock(c)))...), coord.ErrInvalid, "a write under too many holds")
}
