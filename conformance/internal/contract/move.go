package contract

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/move"
	"github.com/coord/coord/recipes/queue"
)

// MoveCases are those of the section Moves.
var MoveCases = []stage.Case{
	{Name: "Signpost", Rule: "a signpost is written only at its version, gets a new one, and signals that", Needs: stage.HasMover, Run: signpostChanges},
	{Name: "Signpost/Race", Rule: "of several writes at one version of a signpost, one succeeds", Needs: stage.HasMover, Run: signpostRaces},
	{Name: "Signpost/Others", Rule: "a lease finds the signposts around and inside its namespace, and writes those inside", Needs: stage.HasSignpostFinder, Run: signpostsAreFound},
	{Name: "OneCount", Rule: "a Mover's tokens and Created rise across all paths", Needs: stage.HasMover, Run: numbersRiseAcrossPaths},
	{Name: "ReadTree", Rule: "ReadTree has every node with its sequence, and the signposts inside", Needs: stage.HasCopier, Run: treeIsRead},
	{Name: "WriteTree", Rule: "WriteTree and RaiseSequence make nodes that sessions can use", Needs: stage.HasCopier, Run: treeIsWritten},
	{Name: "WriteTree/Stale", Rule: "a copy is written only while the signpost has its version", Needs: stage.HasCopier, Run: staleCopyIsRefused},
	{Name: "Move", Rule: "guarantees 1 and 4: a lock has one holder through a move, and its tokens rise", Needs: stage.HasMover, Run: sessionMoves},
	{Name: "Move/NodeHold", Rule: "a hold on a node fences writes on both sides of a move, and none across it", Needs: stage.HasCopier | stage.FencesByNodes, Run: nodeHoldMoves},
	{Name: "Move/EarlySession", Rule: "guarantee 1: a session from before the start stops the switch", Needs: stage.HasMover, Run: earlySessionStopsSwitch},
	{Name: "Move/Overlap", Rule: "guarantees 1 and 4: the paths of a move are closed to the namespaces that overlap it", Needs: stage.HasSignpostFinder, Run: overlapsAreClosed},
	{Name: "Move/HolderNearby", Rule: "guarantee 1: a holder in an overlapping namespace stops the switch", Needs: stage.HasSignpostFinder, Run: overlappingHoldersStopSwitch},
}

// These are signposts that change nothing for a session.
func blank(n int) []byte { return fmt.Appendf(nil, `{"format":1,"n":%d}`, n) }

func (l bare) signpost() driver.Signpost {
	post, err := l.ReadSignpost(l.e.Bounded())
	l.e.Must(err, "ReadSignpost")
	return post
}

// post writes the signpost, and returns its new version.
func (l bare) post(n int) uint64 {
	l.e.Must(l.WriteSignpost(l.e.Bounded(), driver.Signpost{Data: blank(n), Version: l.signpost().Version}), "WriteSignpost")
	return l.signpost().Version
}

func signpostChanges(e *stage.Env) {
	a, b := openBare(e, "a"), openBare(e, "b")
	e.Require(b.signpost().Version == 0, "a new namespace has a signpost")
	for n, stale := 0, []uint64{0}; n < 3; n++ {
		changed, err := b.WatchSignpost(e.Bounded())
		e.Must(err, "WatchSignpost")
		version := a.post(n)
		stage.Receive(e, changed, "the signpost's signal")
		for _, old := range stale {
			e.WantErr(b.WriteSignpost(e.Bounded(), driver.Signpost{Data: blank(-1), Version: old}), driver.ErrBadVersion, "a write at an earlier version")
		}
		got := b.signpost()
		e.Require(bytes.Equal(got.Data, blank(n)) && !slices.Contains(stale, got.Version), "after the versions %v the signpost is %q at %d", stale, got.Data, got.Version)
		stale = append(stale, version)
	}
	a.closeLease(e.Bounded())
	e.Require(b.signpost().Version != 0, "the signpost has gone with its writer's lease")
	if b.Facts().Has(port.HasNodes) {
		children, err := b.Children(e.Bounded(), "/")
		e.Require(err == nil && len(children) == 0, "the signpost shows as the nodes %q, with the error %v", children, err)
	}
}

func signpostRaces(e *stage.Env) {
	rivals := []bare{openBare(e, "a"), openBare(e, "b"), openBare(e, "c")}
	for round := range 5 {
		var winners atomic.Int32
		version := rivals[0].signpost().Version
		e.Together(len(rivals), func(i int) {
			err := rivals[i].WriteSignpost(e.Bounded(), driver.Signpost{Data: blank(10*round + i), Version: version})
			if e.Must(except(err, driver.ErrBadVersion), "WriteSignpost"); err == nil {
				winners.Add(1)
			}
		})
		e.Require(winners.Load() == 1, "%d writes at one version have succeeded", winners.Load())
	}
}

func signpostsAreFound(e *stage.Env) {
	outer, inner := openBare(e, "outer"), openBareIn(e, "inner", e.Namespace+"/inner", e.Patience)
	e.Require(inner.Namespace() == outer.Namespace()+"/inner", "the namespace %q is inside %q", inner.Namespace(), outer.Namespace())
	versions := []uint64{outer.post(0), inner.post(1), 0, 0}
	e.Must(outer.WriteSignpostAt(e.Bounded(), signpost.NotePath, driver.Signpost{Data: blank(2)}), "WriteSignpostAt")
	e.WantErr(outer.WriteSignpostAt(e.Bounded(), "/inner", driver.Signpost{Data: blank(-1)}), driver.ErrBadVersion, "a write at an earlier version")

	namespaces := []string{outer.Namespace(), inner.Namespace(), outer.Namespace() + signpost.NotePath, outer.Namespace() + "/none"}
	for _, finder := range []driver.SignpostFinder{outer, inner} {
		found, err := finder.FindSignposts(e.Bounded(), namespaces)
		e.Require(err == nil && len(found) == len(namespaces), "FindSignposts has returned %+v, with the error %v", found, err)
		versions[2] = max(found[2].Version, 1)
		for i, f := range found {
			e.Require(f.Denial == nil && f.Version == versions[i] && (f.Version == 0 || bytes.Equal(f.Data, blank(i))), "the signpost of %q is %+v", namespaces[i], f)
		}
	}
}

func numbersRiseAcrossPaths(e *stage.Env) {
	sessions := []*stage.Client{e.Open("a"), e.Open("b")}
	var last uint64
	rises := func(what string, next uint64) {
		e.Require(next > last, "%s is %d, after %d on another path", what, next, last)
		last = next
	}
	hasNodes := sessions[0].Tap.Has(port.HasNodes)
	for i, name := range []string{"a", "a", "a", "b", "a", "c"} {
		s := sessions[i%2]
		hold, err := s.Mutex("/" + name).Lock(e.Bounded())
		e.Must(err, "Lock")
		rises("a token", hold.Token())
		if e.Must(hold.Release(), "Release"); hasNodes {
			path, err := s.Nodes().Create(e.Bounded(), fmt.Sprint("/node", i), nil)
			e.Must(err, "Create")
			node, err := s.Nodes().Get(e.Bounded(), path)
			e.Must(err, "Get")
			rises("a node's Created", node.Created)
		}
	}
}

func (l bare) tree() driver.Tree {
	tree, err := l.ReadTree(l.e.Bounded())
	l.e.Must(err, "ReadTree")
	return tree
}

func treeIsRead(e *stage.Env) {
	l, nodes := openBare(e, "a"), e.Witness().Nodes()
	e.Require(slices.Equal(slices.Collect(maps.Keys(l.tree().Nodes)), []string{"/"}), "a new namespace has more or less than its root")
	l.post(1)
	witnessCreates(e, "/dir")
	e.Must(stage.ErrOf(nodes.Set(e.Bounded(), "/dir", []byte("data"))), "setting a node")
	for i := range 3 {
		made, err := nodes.Create(e.Bounded(), "/dir/n", nil, coord.Sequential, coord.Ephemeral)
		if e.Must(err, "creating a child"); i > 0 {
			e.Must(nodes.Delete(e.Bounded(), made), "deleting it")
		}
	}
	inner := openBareIn(e, "inner", e.Namespace+"/dir/inner", e.Patience)
	before := l.tree()
	inner.post(2)

	for path, stored := range before.Nodes {
		node, err := l.Get(e.Bounded(), path)
		e.Require(err == nil && fmt.Sprint(node) == fmt.Sprint(stored.Node), "ReadTree has %+v at %s, and Get %+v with the error %v", stored, path, node, err)
	}
	e.Require(len(before.Nodes) == 3 && before.Nodes["/dir"].Sequence == 3 && len(before.Signposts) == 0, "ReadTree has returned %+v", before)
	signposts := l.tree().Signposts
	e.Require(len(signposts) == 1 && bytes.Equal(signposts["/dir/inner"], blank(2)), "the signposts inside are %q", signposts)
}

func copyStep(action driver.Action, path, data string) driver.Step {
	return driver.Step{Action: action, Path: path, Data: []byte(data), Version: driver.AnyVersion}
}

func treeIsWritten(e *stage.Env) {
	l, nodes := openBare(e, "a"), e.Witness().Nodes()
	version := l.post(1)
	write := func(steps ...driver.Step) { e.Must(l.WriteTree(e.Bounded(), version, steps), "WriteTree") }
	write(copyStep(driver.CreateNode, "/dir", ""))
	var full []driver.Step
	for i := range 24 {
		full = append(full, copyStep(driver.CreateNode, fmt.Sprint("/dir/", i), strings.Repeat("x", coord.MaxDataSize/24)))
	}
	write(full...)
	write(copyStep(driver.SetNode, "/dir/0", "set"), copyStep(driver.DeleteNode, "/dir/1", ""))

	children, err := nodes.Children(e.Bounded(), "/dir")
	e.Require(err == nil && len(children) == 23 && !slices.Contains(children, "1"), "the copy has the children %q, with the error %v", children, err)
	node, err := nodes.Get(e.Bounded(), "/dir/0")
	e.Require(err == nil && string(node.Data) == "set" && !node.Ephemeral, "the node that was set is %.100v, with the error %v", node, err)

	const sequence = 3000
	for reached := l.tree().Nodes["/dir"].Sequence; reached < sequence; {
		next, err := l.RaiseSequence(e.Bounded(), version, "/dir", sequence)
		e.Require(err == nil && next > reached, "RaiseSequence has gone from %d to %d, with the error %v", reached, next, err)
		reached = next
	}
	made, err := nodes.Create(e.Bounded(), "/dir/n", nil, coord.Sequential)
	e.Require(err == nil && made == "/dir/n0000003000", "after RaiseSequence came %s, with the error %v", made, err)
}

func staleCopyIsRefused(e *stage.Env) {
	l := openBare(e, "a")
	witnessCreates(e, "/kept")
	stale := l.post(1)
	openBare(e, "b").post(2)
	before := fmt.Sprint(l.tree())
	for _, step := range []driver.Step{copyStep(driver.CreateNode, "/new", ""), copyStep(driver.SetNode, "/kept", "stale"), copyStep(driver.DeleteNode, "/kept", "")} {
		e.WantErr(l.WriteTree(e.Bounded(), stale, []driver.Step{step}), driver.ErrBadVersion, "a stale WriteTree")
	}
	e.WantErr(stage.ErrOf(l.RaiseSequence(e.Bounded(), stale, "/kept", 5)), driver.ErrBadVersion, "a stale RaiseSequence")
	after := fmt.Sprint(l.tree())
	e.Require(after == before, "stale writes have turned %s into %s", before, after)
}

// newMove returns one between two namespaces of the backend.
func newMove(e *stage.Env) *move.Move {
	side := func(name string) move.Side {
		return move.Side{Driver: stage.NewTap(e, name, e.NewNetwork(name)), Namespace: e.Namespace + "/" + name, SessionTimeout: e.Patience}
	}
	return move.New(side("from"), side("to"))
}

// atShortNotice is the context of a move's sessions and commands, so that a switch waits less.
func atShortNotice(e *stage.Env) context.Context {
	return signpost.WithNotice(e.Bounded(), min(e.Timeout/2, time.Second))
}

func openForMove(e *stage.Env, d driver.Driver, opts ...coord.Option) coord.Session {
	session, err := coord.OpenDriver(atShortNotice(e), d, opts...)
	e.Must(err, "opening a session")
	e.Cleanup(func() { _ = session.Close() })
	return session
}

// openPlain opens a session at a path of the case's namespace.
func openPlain(e *stage.Env, path string) coord.Session {
	name := "plain" + path
	return openForMove(e, stage.NewTap(e, name, e.NewNetwork(name)), coord.WithNamespace(e.Namespace+path), coord.WithSessionTimeout(e.Patience))
}

func earlySessionStopsSwitch(e *stage.Env) {
	m, early := newMove(e), openPlain(e, "/from")
	e.Must(m.Start(e.Bounded(), move.Options{}), "Start")
	if _, err := m.Switch(atShortNotice(e), move.Options{}); err == nil { // It was too slow to take a pass.
		e.WantErr(stage.ErrOf(early.Mutex(stage.Path).Lock(e.Bounded())), coord.ErrMoved, "locking on FROM after the switch")
	} else {
		_, stopped := errors.AsType[*move.StragglerError](err)
		e.Require(stopped, "Switch: %v", err)
	}
}

func overlapsAreClosed(e *stage.Env) {
	m, around := newMove(e), openPlain(e, "")
	inside := []coord.Session{openPlain(e, "/from/sub"), openPlain(e, "/to/sub")}
	e.Must(m.Start(e.Bounded(), move.Options{}), "Start")
	e.Must(stage.ErrOf(m.Switch(atShortNotice(e), move.Options{})), "Switch")
	for i, side := range []string{"/from", "/to"} {
		e.WantErr(stage.ErrOf(inside[i].Mutex(stage.Path).Lock(e.Bounded())), coord.ErrMoved, "locking from inside "+side)
		e.WantErr(stage.ErrOf(around.Mutex(side+stage.Path).Lock(e.Bounded())), coord.ErrMoved, "locking from around "+side)
	}
	e.Must(stage.ErrOf(around.Mutex(stage.Path).Lock(e.Bounded())), "locking a path that has not moved")
}

func overlappingHoldersStopSwitch(e *stage.Env) {
	m, around := newMove(e), openPlain(e, "")
	e.Must(stage.ErrOf(openPlain(e, "/from/sub").Mutex("/a").Lock(e.Bounded())), "locking from inside")
	for _, path := range []string{"/from/b", "/from", "/fromage/c"} { // Only the first of these moves.
		e.Must(stage.ErrOf(around.Mutex(path).Lock(e.Bounded())), "locking from around")
	}
	e.Must(m.Start(e.Bounded(), move.Options{}), "Start")
	_, err := m.Switch(atShortNotice(e), move.Options{})
	stopped, ok := errors.AsType[*move.StragglerError](err)
	e.Require(ok, "Switch has the error %v, want stragglers", err)
	text := stopped.Error()
	e.Require(strings.Contains(text, `"/sub/a"`) && strings.Contains(text, `"/b"`) && !strings.Contains(text, `/c"`), "the stragglers are %s", text)
}

func sessionMoves(e *stage.Env) {
	m := newMove(e)
	e.Must(m.Start(e.Bounded(), move.Options{}), "Start")
	session := openForMove(e, m.Driver())
	first, err := session.Mutex(stage.Path).Lock(e.Bounded())
	e.Must(err, "Lock")

	var switchErr error
	switched := e.Spawn(func() { switchErr = stage.ErrOf(m.Switch(atShortNotice(e), move.Options{})) })
	stage.Receive(e, first.Context().Done(), "the switch to end the hold")
	e.Settle()
	status, err := m.Status(e.Bounded())
	e.Require(err == nil && status.Stage == move.Paused, "with a holder at work the stage is %q, with the error %v", status.Stage, err)
	e.WantErr(first.Release(), coord.ErrLost, "Release")
	stage.Receive(e, switched, "the switch")
	e.Must(switchErr, "Switch")
	e.Must(session.Mutex(stage.Path).Do(e.Bounded(), func(_ context.Context, second coord.Hold) error {
		e.Require(second.Token() > first.Token(), "the token %d follows %d", second.Token(), first.Token())
		return nil
	}), "locking after the move")
}

func nodeHoldMoves(e *stage.Env) {
	m := newMove(e)
	e.Must(m.Start(e.Bounded(), move.Options{}), "Start")
	session := openForMove(e, m.Driver())
	nodes := session.Nodes()
	q, err := queue.NewFIFO(session, "/q")
	e.Must(err, "making a queue")
	e.Must(q.Put(e.Bounded(), nil), "putting an item")
	first, err := q.Take(e.Bounded())
	e.Must(err, "taking the item on FROM")
	e.Must(stage.ErrOf(nodes.CreateIfHeld(e.Bounded(), first, "/n", []byte("first"))), "a fenced write on FROM")

	var switchErr error
	switched := e.Spawn(func() { switchErr = stage.ErrOf(m.Switch(atShortNotice(e), move.Options{})) })
	e.AwaitLoss(first, "the item's hold, for the switch")
	e.WantErr(first.Release(), coord.ErrLost, "Release")
	stage.Receive(e, switched, "the switch")
	e.Must(switchErr, "Switch")

	second, err := q.Take(e.Bounded())
	e.Must(err, "taking the item on TO")
	e.WantErr(stage.ErrOf(nodes.Set(e.Bounded(), "/n", []byte("stale"), coord.IfHeld(first))), coord.ErrLost, "a write under the hold from FROM")
	copied, err := nodes.Get(e.Bounded(), "/n")
	e.Require(err == nil && string(copied.Data) == "first", "the copy has %q, with the error %v", copied.Data, err)
	version, err := nodes.Set(e.Bounded(), "/n", []byte("second"), coord.IfHeld(second), coord.IfUnchanged(copied))
	e.Require(err == nil && version == copied.Version+1, "a fenced write on TO has gone from version %d to %d, with the error %v", copied.Version, version, err)
	e.Must(nodes.Delete(e.Bounded(), "/q-locks/queue-0000000000"), "deleting the item's lock")
	e.WantErr(stage.ErrOf(nodes.Set(e.Bounded(), "/n", []byte("stale"), coord.IfHeld(second))), coord.ErrLost, "a write on TO whose hold's node has gone")
}
