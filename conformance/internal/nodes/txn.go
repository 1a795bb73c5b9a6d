package nodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
)

const ruleAllOrNone = "a transaction is applied whole or not at all"

var txnCases = []stage.Case{
	{Name: "Txn/Steps", Rule: "each step of a transaction sees what those before it did", Needs: stage.HasTransactor, Run: txnSteps},
	{Name: "Txn/Failures", Rule: ruleAllOrNone + ", and its error names the step", Needs: stage.HasTransactor, Run: txnFailures},
	{Name: "Txn/Largest", Rule: "a transaction of the stated size works", Needs: stage.HasTransactor, Run: txnLargest},
	{Name: "Txn/Races", Rule: ruleAllOrNone + ", also among rivals", Needs: stage.HasTransactor, Run: txnRaces},
	{Name: "Txn/Fence", Rule: ruleFenced, Needs: stage.HasTransactor | stage.CanDelete, Run: txnFence},
	{Name: "Txn/LostReply", Rule: ruleWrittenOnce, Needs: stage.HasTransactor, Run: txnLosesReply},
}

func (t tree) transact(txn coord.Txn, conds ...coord.Condition) []coord.TxnResult {
	results, err := t.Transact(t.e.Bounded(), txn, conds...)
	t.e.Must(err, "a transaction")
	return results
}

func (t tree) transactErr(txn coord.Txn, conds ...coord.Condition) error {
	return stage.ErrOf(t.Transact(t.e.Bounded(), txn, conds...))
}

func (t tree) requireStepError(txn coord.Txn, index int, want error, what string) {
	err := t.transactErr(txn)
	t.e.WantErr(err, want, what)
	at, ok := errors.AsType[*coord.TxnError](err)
	t.e.Require(ok && at.Index == index, "the error does not name step %d: %v", index, err)
}

func txnSteps(e *stage.Env) {
	c := e.Open("writer")
	t := treeOf(c)
	var first coord.Txn // It is the namespace's first write.
	first.Create("/old", nil)
	first.Create("/old/child", nil)
	first.Create("/kept", []byte("a"))
	first.Create("/checked", nil)
	t.transact(first)

	var txn coord.Txn
	txn.Check("/checked", coord.IfVersion(0))
	txn.Create("/new", []byte("b"))
	txn.Create("/new/n-", []byte("c"), coord.Sequential)
	txn.Create("/new/mine", nil, coord.Ephemeral)
	txn.Create("/new/", nil, coord.Sequential)
	txn.Set("/kept", []byte("d"), coord.IfVersion(0))
	txn.Delete("/old/child")
	txn.Delete("/old", coord.IfVersion(0))
	got, want := t.transact(txn), []coord.TxnResult{
		{Path: "/checked"}, {Path: "/new"}, {Path: "/new/n-0000000000"}, {Path: "/new/mine"}, {Path: "/new/0000000002"},
		{Path: "/kept", Version: 1}, {Path: "/old/child"}, {Path: "/old"},
	}
	e.Require(slices.Equal(got, want), "the results are %v, want %v", got, want)
	e.Require(t.get("/new/mine").Owned, "an ephemeral node is not its maker's")
	e.Must(c.Close(), "closing the writer")

	t = treeOf(e.Witness())
	t.requireChildren("/", "checked", "kept", "new")
	t.requireChildren("/new", "0000000002", "n-0000000000")
	t.requireNode("/new/n-0000000000", "c", 0)
	t.requireNode("/kept", "d", 1)
	t.requireNode("/checked", "", 0)
	made := t.create("/new/", "", coord.Sequential)
	e.Require(made == "/new/0000000003", "the sequence went on with %s", made)
}

func txnFailures(e *stage.Env) {
	t := treeOf(e.Witness())
	t.create("/n/child", "", coord.CreateParents)
	t.create("/set", "")
	t.create("/deleted", "")
	for _, last := range []struct {
		add  func(*coord.Txn)
		want error
	}{
		{func(txn *coord.Txn) { txn.Create("/n", nil) }, coord.ErrExists},
		{func(txn *coord.Txn) { txn.Create("/deleted/child", nil) }, coord.ErrNoParent},
		{func(txn *coord.Txn) { txn.Create("/made/child", nil) }, coord.ErrEphemeralParent},
		{func(txn *coord.Txn) { txn.Set("/missing", nil) }, coord.ErrNoNode},
		{func(txn *coord.Txn) { txn.Set("/n", nil, coord.IfVersion(1)) }, coord.ErrBadVersion},
		{func(txn *coord.Txn) { txn.Delete("/n") }, coord.ErrNotEmpty},
		{func(txn *coord.Txn) { txn.Delete("/n/child", coord.IfVersion(1)) }, coord.ErrBadVersion},
		{func(txn *coord.Txn) { txn.Check("/missing") }, coord.ErrNoNode},
		{func(txn *coord.Txn) { txn.Check("/n", coord.IfVersion(1)) }, coord.ErrBadVersion},
	} {
		var txn coord.Txn
		txn.Create("/made", nil, coord.Ephemeral)
		txn.Set("/set", []byte("partly"))
		txn.Delete("/deleted")
		last.add(&txn)
		t.requireStepError(txn, 3, last.want, "a transaction whose last step cannot be applied")
		t.requireChildren("/", "deleted", "n", "set")
	}
	t.requireNode("/set", "", 0)
}

// txnHolds is how many holds can fence one transaction.
const txnHolds = 4

func txnLargest(e *stage.Env) {
	c := e.Open("writer")
	var fences []coord.Condition
	for i := range txnHolds {
		hold, err := c.Mutex(fmt.Sprint("/lock", i)).Lock(e.Bounded())
		e.Must(err, "taking a lock")
		fences = append(fences, coord.IfHeld(hold))
	}
	treeOf(c).transactLargest(fences)
}

// transactLargest uses the steps that cost a flat store most.
func (t tree) transactLargest(fences []coord.Condition) {
	const steps = 12
	var parents, children, deletes coord.Txn
	data := strings.Repeat("\xff", coord.MaxDataSize/steps)
	for i := range steps {
		parent := fmt.Sprint("/", strings.Repeat("p", 200), i)
		parents.Create(parent, []byte("parent"))
		children.Create(parent+"/child", []byte(data), coord.Ephemeral)
		deletes.Delete(parent + "/child")
	}
	t.transact(parents)
	for _, result := range t.transact(children, fences...)[steps-1:] {
		t.requireNode(result.Path, data, 0)
	}
	t.transact(deletes, fences...)
}

// txnRaces moves units between two accounts, and logs each move.
func txnRaces(e *stage.Env) {
	const movers, each = 4, 3
	trees := []tree{treeOf(e.Witness()), treeOf(e.Open("rival"))}
	trees[0].create("/from", "0")
	trees[0].create("/to", "0")
	trees[0].create("/log", "")
	e.Together(movers, func(i int) {
		t := trees[i%2]
		for moved := 0; moved < each; {
			var txn coord.Txn
			txn.Create("/log/", nil, coord.Sequential)
			for path, change := range map[string]int{"/from": -1, "/to": 1} {
				node := t.get(path)
				balance, _ := strconv.Atoi(string(node.Data))
				txn.Set(path, []byte(strconv.Itoa(balance+change)), coord.IfVersion(node.Version))
			}
			if err := t.transactErr(txn); !errors.Is(err, coord.ErrBadVersion) {
				e.Must(err, "a move")
				moved++
			}
		}
	})
	trees[0].requireNode("/from", strconv.Itoa(-movers*each), movers*each)
	trees[0].requireNode("/to", strconv.Itoa(movers*each), movers*each)
	log := trees[0].children("/log")
	e.Require(len(log) == movers*each, "%d moves left the log %q", movers*each, log)
}

func txnFence(e *stage.Env) {
	c := e.Open("holder", coord.WithSessionTimeout(10*e.Timeout))
	t, hold := treeOf(c), nodeLock(c)
	t.create("/n", "")
	e.Must(stage.ErrOf(t.CreateIfHeld(e.Bounded(), hold, "/a/b", nil, coord.CreateParents)), "a fenced create")
	e.WantErr(stage.ErrOf(t.CreateIfHeld(e.Bounded(), hold, "/a/b", nil)), coord.ErrExists, "the same create again")
	var check coord.Txn
	check.Check("/n", coord.IfHeld(hold))
	t.transact(check)

	lease := c.Tap.Tapped()
	line, err := lease.List(e.Bounded(), "/lock", 1)
	e.Require(err == nil && len(line) == 1, "listing the lock gave %v and %v", line, err)
	restore := c.Tap.Intercept("Transact", func(context.Context) error {
		e.DeleteEntry("/lock", hold.Token())
		nodeSuccessor(e)
		return nil
	})
	e.WantErr(stage.ErrOf(t.CreateIfHeld(e.Bounded(), hold, "/stale", nil)), coord.ErrLost, "a paused holder's create")
	restore()

	for _, action := range []driver.Action{driver.SetNode, driver.DeleteNode, driver.CheckNode} {
		steps := []driver.Step{{Action: action, Path: "/n", Version: driver.AnyVersion}}
		_, err := lease.Transact(e.Bounded(), steps, []driver.Guard{{Path: "/lock", Entry: line[0]}})
		e.WantErr(err, driver.ErrNoEntry, "the driver's Transact with a guard that has left")
	}
	t.requireNode("/n", "successor", 1)
	e.Require(!t.exists("/stale"), "a paused holder has made a node")
}

func txnLosesReply(e *stage.Env) {
	t, c := treeOf(e.Witness()), e.Open("writer")
	t.create("/n", "")
	var txn coord.Txn
	txn.Set("/n", nil)
	txn.Create("/n/", []byte("once"), coord.Sequential)
	withoutReply(c, func() error { return treeOf(c).transactErr(txn) }, func() bool { return t.get("/n").Version > 0 })
	t.requireNode("/n", "", 1)
	t.requireChildren("/n", "0000000000")
}
