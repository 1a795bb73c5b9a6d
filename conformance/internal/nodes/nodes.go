// Package nodes has the cases for data nodes.
package nodes

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/internal/port"
)

// Cases are the cases of the section, in the order in which they start.
var Cases = slices.Concat(treeCases, watchCases, fenceCases, txnCases, remadeCases, feedCases, lostReplyCases())

var treeCases = []stage.Case{
	{Name: "Versions", Rule: "a node's version counts its sets, and a condition on it is checked", Needs: stage.HasNodes, Run: nodeVersions},
	{Name: "Tree", Rule: "nodes form a tree, with ZooKeeper's errors", Needs: stage.HasNodes, Run: nodeTree},
	{Name: "Sequence", Rule: "a sequential node is numbered by the children ever created under its parent", Needs: stage.HasNodes, Run: nodeSequence},
	{Name: "Names", Rule: "guarantee 9: every legal name is kept as it is", Needs: stage.HasNodes, Run: nodeNames},
	{Name: "BadInput", Rule: "bad input is refused, and harms neither the session nor its holds", Needs: stage.HasNodes, Run: nodeBadInput},
	{Name: "Races", Rule: "writes that race are applied one after the other", Needs: stage.HasNodes, Run: nodeRaces},
	{Name: "BesideLocks", Rule: "locks never change a node or wait for one", Needs: stage.HasNodes, Run: nodesBesideLocks},
}

// A tree is one session's nodes. Its own methods fail the case on an error.
type tree struct {
	coord.Nodes
	e *stage.Env
}

func treeOf(c *stage.Client) tree { return tree{c.Nodes(), c.Env} }

func (t tree) create(path, data string, opts ...coord.CreateOption) string {
	made, err := t.Create(t.e.Bounded(), path, []byte(data), opts...)
	t.e.Must(err, "creating "+path)
	return made
}

func (t tree) set(path, data string, conds ...coord.Condition) int64 {
	version, err := t.Set(t.e.Bounded(), path, []byte(data), conds...)
	t.e.Must(err, "setting "+path)
	return version
}

func (t tree) delete(path string, conds ...coord.Condition) {
	t.e.Must(t.Delete(t.e.Bounded(), path, conds...), "deleting "+path)
}

func (t tree) get(path string) coord.Node {
	node, err := t.Get(t.e.Bounded(), path)
	t.e.Must(err, "getting "+path)
	return node
}

func (t tree) exists(path string) bool {
	exists, err := t.Exists(t.e.Bounded(), path)
	t.e.Must(err, "looking for "+path)
	return exists
}

func (t tree) children(path string) []string {
	children, err := t.Children(t.e.Bounded(), path)
	t.e.Must(err, "listing "+path)
	return children
}

func (t tree) requireNode(path, data string, version int64) coord.Node {
	node := t.get(path)
	t.e.Require(string(node.Data) == data && node.Version == version,
		"%s has %.40q at version %d, want %.40q at version %d", path, node.Data, node.Version, data, version)
	return node
}

func (t tree) requireChildren(path string, want ...string) {
	got := t.children(path)
	t.e.Require(slices.Equal(got, want), "%s has the children %q, want %q", path, got, want)
}

func (t tree) createErr(path string, opts ...coord.CreateOption) error {
	_, err := t.Create(t.e.Bounded(), path, nil, opts...)
	return err
}

func (t tree) setErr(path, data string, conds ...coord.Condition) error {
	_, err := t.Set(t.e.Bounded(), path, []byte(data), conds...)
	return err
}

func nodeVersions(e *stage.Env) {
	t, ctx := treeOf(e.Witness()), e.Bounded()
	t.create("/n", "\x00\xffraw")
	first := t.requireNode("/n", "\x00\xffraw", 0)
	e.Require(!first.Ephemeral && !first.Owned, "a persistent node reads as %+v", first)
	for want := int64(1); want <= 2; want++ {
		got := t.set("/n", "")
		e.Require(got == want, "set number %d returned the version %d", want, got)
	}
	t.create("/n/child", "")
	t.delete("/n/child")
	for _, wrong := range []int64{0, 3, 1<<32 + 2} {
		e.WantErr(t.setErr("/n", "wrong", coord.IfVersion(wrong)), coord.ErrBadVersion, fmt.Sprint("setting at version ", wrong))
		e.WantErr(t.Delete(ctx, "/n", coord.IfVersion(wrong)), coord.ErrBadVersion, fmt.Sprint("deleting at version ", wrong))
	}
	t.set("/n", "right", coord.IfVersion(2))
	e.Require(t.requireNode("/n", "right", 3).Created == first.Created, "setting a node changed its Created")

	t.delete("/n", coord.IfVersion(3))
	t.create("/n", "again")
	e.Require(t.requireNode("/n", "again", 0).Created > first.Created, "a new node's Created is not above the old one's")
}

func nodeTree(e *stage.Env) {
	t, ctx := treeOf(e.Witness()), e.Bounded()
	e.Require(t.exists("/"), "the root of a new namespace does not exist")
	t.requireChildren("/")
	_, getErr := t.Get(ctx, "/a")
	_, listErr := t.Children(ctx, "/a")
	for call, err := range map[string]error{
		"Get": getErr, "Children": listErr, "Set": t.setErr("/a", ""), "Delete": t.Delete(ctx, "/a"), "DeleteTree": t.DeleteTree(ctx, "/a"),
	} {
		e.WantErr(err, coord.ErrNoNode, call+" of a missing node")
	}
	e.WantErr(t.createErr("/a/b"), coord.ErrNoParent, "creating under a missing node")

	t.create("/a/b/c", "leaf", coord.CreateParents, coord.Ephemeral)
	e.Require(!t.requireNode("/a/b", "", 0).Ephemeral, "a parent made for an ephemeral node is ephemeral")
	e.WantErr(t.createErr("/a/b", coord.CreateParents), coord.ErrExists, "creating a node twice")
	e.WantErr(t.createErr("/a/b/c/d"), coord.ErrEphemeralParent, "creating under an ephemeral node")
	e.WantErr(t.createErr("/a/b/c/d/e", coord.CreateParents), coord.ErrEphemeralParent, "creating a parent under an ephemeral node")
	e.WantErr(t.Delete(ctx, "/a/b"), coord.ErrNotEmpty, "deleting a parent")

	// In a flat store, these sort around the keys under /a/b.
	for _, name := range []string{"b0", "b.", "B", "b-", "bb"} {
		t.create("/a/"+name, "")
	}
	t.requireChildren("/a", "B", "b", "b-", "b.", "b0", "bb")
	e.WantErr(t.DeleteTree(ctx, "/a/b", coord.IfVersion(1)), coord.ErrBadVersion, "deleting a tree at the wrong version")
	t.requireChildren("/a/b", "c")
	e.Must(t.DeleteTree(ctx, "/a/b", coord.IfVersion(0)), "deleting a tree")
	t.requireChildren("/a", "B", "b-", "b.", "b0", "bb")
	t.requireChildren("/", "a")

	elsewhere := treeOf(e.OpenOn(e.DirectNetwork("elsewhere"), "elsewhere", coord.WithNamespace(e.Namespace+"x")))
	elsewhere.requireChildren("/")
}

func nodeSequence(e *stage.Env) {
	t := treeOf(e.Witness())
	next := func(path, want string, opts ...coord.CreateOption) {
		got := t.create(path, want, append(opts, coord.Sequential)...)
		e.Require(got == want, "a sequential create made %s, want %s", got, want)
		t.requireNode(got, want, 0)
	}
	next("/q/a-", "/q/a-0000000000", coord.CreateParents)
	next("/q/b", "/q/b0000000001", coord.Ephemeral)
	t.create("/q/plain", "")
	e.WantErr(t.createErr("/q/plain"), coord.ErrExists, "creating a node twice")
	t.create("/q/plain/grandchild", "")
	t.delete("/q/b0000000001")
	next("/q/", "/q/0000000003")
	e.Must(t.DeleteTree(e.Bounded(), "/q"), "deleting the parent")
	next("/q/a-", "/q/a-0000000000", coord.CreateParents)
}

func nodeNames(e *stage.Env) {
	t := treeOf(e.Witness())
	odd := []string{
		"a b", "a+b", "100%", "%2F", "%20", "what?x=1&recurse", "#1", "me@host:1", `back\slash`, `"'<>*;`, "...", ".hidden",
		"_coordinator", "db_coord_lock", "db_coord_1.lock", "zookeeper", "lock-0000000000", "694d77aa9e38260f", "Ünïcödé", "e\u0301", "é", "ключ", "名前",
	}
	// As a pattern, or in a lax collation, each of these matches one of the above.
	lookalikes := []string{"a_b", "a%", "a*", "a?b", "a.b", "a[+]b", "A B", "e"}
	all := slices.Concat(odd, lookalikes)
	for _, name := range all {
		path := "/odd/" + name
		e.Require(t.create(path+"/", name, coord.CreateParents) == path, "creating %q returned another path", path)
		t.create(path+"/"+name, "")
	}
	t.requireChildren("/odd", slices.Sorted(slices.Values(all))...)
	for _, name := range lookalikes {
		path := "/odd/" + name
		t.requireNode(path, name, 0)
		t.requireChildren(path, name)
		t.set(path, "")
		t.delete(path + "/" + name)
		t.delete(path)
	}
	for _, name := range odd {
		t.requireNode("/odd/"+name, name, 0)
		t.requireChildren("/odd/"+name, name)
	}

	longest := strings.Repeat("/"+strings.Repeat("é", 15)+"%", 32)
	t.create(longest, "deep", coord.CreateParents)
	t.set(longest, "deeper")
	t.requireNode(longest, "deeper", 1)
	t.delete(longest)
}

func nodeBadInput(e *stage.Env) {
	c := e.Open("writer")
	t := treeOf(c)
	hold, err := c.Mutex("/lock").Lock(e.Bounded())
	e.Must(err, "locking")
	largest := strings.Repeat("\xff", coord.MaxDataSize)
	t.create("/n", largest)
	t.set("/n", largest, coord.IfHeld(hold))

	_, err = t.Create(e.Bounded(), "/m", []byte(largest+"x"))
	e.WantErr(err, coord.ErrInvalid, "creating with a value over the limit")
	e.WantErr(t.setErr("/n", largest+"x"), coord.ErrInvalid, "setting a value over the limit")
	for path, named := range map[string]string{
		"/a\x00": "U+0000", "/a\n/b": `"a\n"`, "/😀": "U+1F600", "/a/../b": `".."`, "/a//b": "empty", "/_coord/a": `"_coord"`,
	} {
		err := t.createErr(path, coord.CreateParents)
		e.Require(errors.Is(err, coord.ErrInvalid) && strings.Contains(err.Error(), named), "creating %q: got %v, want an error that names %s", path, err, named)
	}
	e.WantErr(t.DeleteTree(e.Bounded(), "/"), coord.ErrInvalid, "deleting the root")
	e.WantErr(treeOf(e.Witness()).setErr("/n", "", coord.IfHeld(hold)), coord.ErrInvalid, "writing under another session's hold")

	t.requireNode("/n", largest, 1)
	e.Require(!t.exists("/m") && !t.exists("/a"), "a refused create made a node")
	e.Must(hold.Release(), "releasing the hold")
}

func nodeRaces(e *stage.Env) {
	const writers, rounds = 4, 4
	trees := []tree{treeOf(e.Witness()), treeOf(e.Open("rival"))}
	trees[0].create("/count", "0")
	e.Together(writers, func(i int) {
		t := trees[i%2]
		for done := 0; done < rounds; {
			node := t.get("/count")
			count, _ := strconv.Atoi(string(node.Data))
			if err := t.setErr("/count", strconv.Itoa(count+1), coord.IfVersion(node.Version)); !errors.Is(err, coord.ErrBadVersion) {
				e.Must(err, "counting")
				t.create("/queue/items/", "", coord.Sequential, coord.CreateParents)
				done++
			}
		}
	})
	trees[0].requireNode("/count", strconv.Itoa(writers*rounds), writers*rounds)
	items := make([]string, writers*rounds)
	for i := range items {
		items[i] = fmt.Sprintf("%010d", i)
	}
	trees[0].requireChildren("/queue/items", items...)

	for i := range 2 * rounds {
		parent := fmt.Sprint("/parent", i)
		trees[0].create(parent, "")
		var errs [2]error
		e.Together(2, func(i int) {
			if i == 0 {
				errs[i] = trees[i].Delete(e.Bounded(), parent)
			} else {
				errs[i] = trees[i].createErr(parent + "/child")
			}
		})
		e.Require(errs[0] == nil && errors.Is(errs[1], coord.ErrNoParent) || errs[1] == nil && errors.Is(errs[0], coord.ErrNotEmpty),
			"deleting a node gave %v, while creating its child gave %v", errs[0], errs[1])
	}
}

func nodesBesideLocks(e *stage.Env) {
	c, other := e.Open("holder"), e.Witness()
	t := treeOf(other)
	t.create("/jobs", "")
	// Curator's locks wait for some of these.
	children := []string{".x", "0", "0000000000", "config", "x-lock-0000000000"}
	for i, name := range children {
		t.create("/jobs/"+name, name, []coord.CreateOption{0, coord.Ephemeral}[i%2])
	}
	t.create("/jobs/.x/deep", "", coord.Ephemeral)
	// With native locks, the key at the path itself is the stock clients' lock.
	native := c.Tap.Has(port.HasNativeLocker)
	before := t.get("/jobs")
	untouched := func() {
		t.requireChildren("/jobs", children...)
		for _, name := range children {
			t.requireNode("/jobs/"+name, name, 0)
		}
		after := t.get("/jobs")
		e.Require(bytes.Equal(after.Data, before.Data) && after.Version == 0 && after.Created == before.Created && !after.Ephemeral,
			"the locked node was %+v, and is %+v", before, after)
	}

	hold, err := c.Mutex("/jobs", coord.WithID("holder")).TryLock(e.Bounded())
	if native && errors.Is(err, coord.ErrRefused) {
		untouched()
		return
	}
	e.Must(err, "locking a path that has nodes")
	e.RequireLine("/jobs", "holder")
	untouched()
	t.create("/jobs/later", "", coord.Ephemeral)
	t.delete("/jobs/later")
	e.Must(hold.Release(), "releasing")
	untouched()

	hold, err = c.Mutex("/jobs", coord.WithID("holder")).TryLock(e.Bounded())
	e.Must(err, "locking again")
	if err := t.DeleteTree(e.Bounded(), "/jobs"); !errors.Is(err, coord.ErrNotEmpty) {
		e.Must(err, "deleting the nodes at a locked path")
	}
	e.RequireLine("/jobs", "holder")
	e.Must(hold.Release(), "releasing once the nodes have been deleted")
}
