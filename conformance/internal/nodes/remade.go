package nodes

import (
	"errors"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
)

const ruleUnchanged = "a write with IfUnchanged never reaches a later node of its path"

var remadeCases = []stage.Case{
	{Name: "Remade/Before", Rule: ruleUnchanged, Needs: stage.HasNodes, Run: remadeBefore},
	{Name: "Remade/BeforeTxn", Rule: ruleUnchanged, Needs: stage.HasTransactor, Run: remadeBeforeTxn},
	{Name: "Remade/MidWrite", Rule: ruleUnchanged, Needs: stage.HasCreationChecker, Run: remadeMidWrite},
	{Name: "Remade/MidTxn", Rule: ruleUnchanged, Needs: stage.HasCreationChecker | stage.HasTransactor, Run: remadeMidTxn},
}

// remake replaces /n with a new node, which is at version zero again.
func (t tree) remake() {
	t.delete("/n")
	t.create("/n", "new")
}

func remadeBefore(e *stage.Env) {
	t := treeOf(e.Witness())
	t.create("/n", "old")
	old := coord.IfUnchanged(t.get("/n"))
	t.remake()
	e.WantErr(t.setErr("/n", "stale", old), coord.ErrBadVersion, "setting a node that was made again")
	e.WantErr(t.Delete(e.Bounded(), "/n", old), coord.ErrBadVersion, "deleting a node that was made again")
	e.WantErr(t.DeleteTree(e.Bounded(), "/n", old), coord.ErrBadVersion, "deleting a tree that was made again")
	e.WantErr(t.setErr("/n", "stale", coord.IfUnchanged(coord.Node{})), coord.ErrBadVersion, "setting a node that was never read")
	t.requireNode("/n", "new", 0)

	read := coord.IfUnchanged(t.get("/n"))
	t.set("/n", "newer", read)
	e.WantErr(t.setErr("/n", "stale", read), coord.ErrBadVersion, "setting a node that has been set")
	t.delete("/n", coord.IfUnchanged(t.get("/n")))
	e.WantErr(t.setErr("/n", "stale", read), coord.ErrNoNode, "setting a node that has gone")
}

// stepsOnANode are the steps of a transaction that take conditions.
var stepsOnANode = map[string]func(*coord.Txn, coord.Condition){
	"set":    func(txn *coord.Txn, cond coord.Condition) { txn.Set("/n", []byte("written"), cond) },
	"delete": func(txn *coord.Txn, cond coord.Condition) { txn.Delete("/n", cond) },
	"check":  func(txn *coord.Txn, cond coord.Condition) { txn.Check("/n", cond) },
}

// requireRefusedSteps tries each of those after a step that can be applied. It calls strike once it has read /n.
func requireRefusedSteps(t tree, strike func()) {
	t.create("/other", "")
	for name, add := range stepsOnANode {
		t.create("/n", "old")
		var txn coord.Txn
		txn.Set("/other", []byte("written"), coord.IfUnchanged(t.get("/other")))
		add(&txn, coord.IfUnchanged(t.get("/n")))
		strike()
		_, err := t.Transact(t.e.Bounded(), txn)
		t.e.WantErr(err, coord.ErrBadVersion, "a step to "+name+" a node that was made again")
		at, ok := errors.AsType[*coord.TxnError](err)
		t.e.Require(ok && at.Index == 1, "the error %q does not name step 1", err)
		t.requireNode("/n", "new", 0)
		t.requireNode("/other", "", 0)

		txn = coord.Txn{}
		txn.Delete("/n", coord.IfUnchanged(t.get("/n")))
		t.e.Must(stage.ErrOf(t.Transact(t.e.Bounded(), txn)), "a step to delete a node that is unchanged")
	}
}

func remadeBeforeTxn(e *stage.Env) {
	t := treeOf(e.Witness())
	requireRefusedSteps(t, t.remake)
}

// remadeMidWrite strikes after all that the core could read.
func remadeMidWrite(e *stage.Env) {
	c, operator := e.Open("writer"), treeOf(e.Witness())
	t := treeOf(c)
	t.create("/n", "old")
	c.Tap.Before("Set", operator.remake)
	e.WantErr(t.setErr("/n", "stale", coord.IfUnchanged(t.get("/n"))), coord.ErrBadVersion, "setting a node that was made again")
	c.Tap.Before("Delete", operator.remake)
	e.WantErr(t.Delete(e.Bounded(), "/n", coord.IfUnchanged(t.get("/n"))), coord.ErrBadVersion, "deleting a node that was made again")
	t.requireNode("/n", "new", 0)
}

func remadeMidTxn(e *stage.Env) {
	c := e.Open("writer")
	requireRefusedSteps(treeOf(c), func() { c.Tap.Before("Transact", treeOf(e.Witness()).remake) })
}
