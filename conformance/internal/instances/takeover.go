package instances

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/recipes/discovery"
)

const (
	ruleTakeover  = "a later instance takes its id over at once, and the earlier one stops and reports it"
	ruleSuccessor = "a displaced instance never deletes or overwrites its successor's node"
)

var takeoverCases = []stage.Case{
	{Name: "Takeover/Live", Rule: ruleTakeover, Needs: needs, Run: takeOverLive},
	{Name: "Takeover/CutOff", Rule: ruleTakeover, Needs: needs, Run: takeOverCutOff},
	{Name: "Takeover/Expired", Rule: ruleTakeover, Needs: needs, Run: takeOverExpired},
	{Name: "Takeover/EarlierIsBackFirst", Rule: ruleTakeover, Needs: needs, Run: earlierIsBackFirst},
	{Name: "Takeover/AllAtOnce", Rule: ruleTakeover, Needs: needs, Run: takeOverAllAtOnce},
	{Name: "Takeover/WithoutAClaim", Rule: ruleSuccessor, Needs: needs | stage.HasCreationChecker, Run: takeOverWithoutAClaim},
	{Name: "Takeover/DuringClose", Rule: ruleSuccessor, Needs: needs, Run: func(e *stage.Env) {
		takeOverDuring(e, func(g *discovery.Registration) { e.Must(g.Close(), "closing") })
	}},
	{Name: "Takeover/DuringUpdate", Rule: ruleSuccessor, Needs: needs, Run: func(e *stage.Env) {
		takeOverDuring(e, func(g *discovery.Registration) {
			e.WantErr(g.Update(e.Bounded(), instance("a", 9)), discovery.ErrDisplaced, "updating")
		})
	}},
}

// succeed registers the successor "a:2". untouched requires that its node is still the same.
func succeed(e *stage.Env) (untouched func()) {
	g := register(e.Open("new"), "a", 2)
	node := nodeOf(e, "a")
	return func() {
		awaitClaims(e, 1) // The predecessor has done all that it will.
		now := nodeOf(e, "a")
		e.Keep(ruleSuccessor, now.Created == node.Created && now.Version == 0, "the successor's node was %s, and is now %s", node.Data, now.Data)
		requireList(e, "a:2")
		e.Must(g.Err(), "Err of the successor")
	}
}

func takeOverLive(e *stage.Env) {
	c := e.Open("old")
	old := register(c, "a", 1)
	untouched := succeed(e)
	awaitDisplaced(e, old)
	e.WantErr(old.Update(e.Bounded(), instance("a", 9)), discovery.ErrDisplaced, "updating")
	e.Must(old.Close(), "closing")
	c.RequireSameLease()
	e.Must(c.Close(), "closing the session")
	untouched()
}

// takeOverCutOff also shows that the successor does not wait for the old lease to end.
func takeOverCutOff(e *stage.Env) {
	c := e.Open("old", coord.WithSessionTimeout(e.Patience))
	old := register(c, "a", 1)
	c.Refuse()
	untouched := succeed(e)
	c.Heal()
	awaitDisplaced(e, old)
	untouched()
	c.RequireSameLease()
}

func takeOverExpired(e *stage.Env) {
	c := e.OpenMortal("old")
	old := register(c, "a", 1)
	loseLease(c)
	awaitClaims(e, 0)
	untouched := succeed(e)
	c.Heal()
	awaitDisplaced(e, old)
	untouched()
}

// In earlierIsBackFirst the old instance finds its id free, and nothing to say that it was displaced.
func earlierIsBackFirst(e *stage.Env) {
	first, second := e.OpenMortal("old"), e.OpenMortal("new")
	old := register(first, "a", 1)
	first.Refuse()
	successor := register(second, "a", 2)
	loseLease(first, second)
	awaitList(e, "")
	first.Heal()
	awaitList(e, "a:1")
	second.Heal()
	awaitDisplaced(e, old)
	awaitList(e, "a:2")
	e.Must(successor.Err(), "Err of the successor")
}

func takeOverAllAtOnce(e *stage.Env) {
	all := make([]*discovery.Registration, 4)
	clients := make([]*stage.Client, len(all))
	for i := range clients {
		clients[i] = e.Open(fmt.Sprint("server ", i))
	}
	e.Together(len(all), func(i int) {
		g, err := registryOf(clients[i]).Register(e.Bounded(), instance("a", i+1))
		if all[i] = g; !errors.Is(err, discovery.ErrDisplaced) {
			e.Must(err, "registering")
		}
	})
	awaitClaims(e, 1)
	var live []discovery.Instance
	for i, g := range all {
		if g != nil && g.Err() == nil {
			live = append(live, instance("a", i+1))
		}
	}
	e.Require(len(live) == 1, "the registrations that go on are %q", describe(live))
	awaitList(e, describe(live))
}

// takeOverDuring has the successor come between the old instance's read of its node and its write.
// Both nodes are then at version zero.
func takeOverDuring(e *stage.Env, write func(*discovery.Registration)) {
	c := e.Open("old")
	old := register(c, "a", 1)
	var struck atomic.Bool
	sending, send := make(chan struct{}), make(chan struct{})
	c.Tap.Intercept("Transact", func(context.Context) error {
		if !struck.Swap(true) {
			close(sending)
			select {
			case <-send:
			case <-e.Ctx.Done():
			}
		}
		return nil
	})
	written := e.Spawn(func() { write(old) })
	stage.Receive(e, sending, "the old instance to write")
	untouched := succeed(e)
	close(send)
	stage.Receive(e, written, "the old instance's call")
	untouched()
}

// takeOverWithoutAClaim replaces the node as Java does, while the old instance's delete is on its way.
func takeOverWithoutAClaim(e *stage.Env) {
	c, java := e.Open("old"), e.Witness().Nodes()
	old := register(c, "a", 1)
	c.Tap.Before("Transact", func() {
		e.Must(java.Delete(e.Bounded(), servicePath+"/a"), "deleting the node")
		e.Must(stage.ErrOf(java.Create(e.Bounded(), servicePath+"/a", []byte("{}"), coord.Ephemeral)), "making it again")
	})
	e.Must(old.Close(), "closing")
	e.Require(string(nodeOf(e, "a").Data) == "{}", "the successor's node has gone")
}
