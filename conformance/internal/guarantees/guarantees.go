// Package guarantees has the cases that a mutex, an election, a latch and a selector
// must all pass. The sections Locks and Elections include them.
package guarantees

import (
	"fmt"
	"strings"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/internal/names"
)

// Cases returns each case in each of the styles, with names such as "Latch/2-Order".
func Cases(styles ...stage.Style) (cases []stage.Case) {
	for _, c := range []struct {
		name  string
		rule  string
		needs stage.Capability
		run   func(*stage.Env, stage.Style)
	}{
		{"3-ToldFirst/CutOff", stage.RuleToldFirst, stage.QuietMachine, holderIsCutOff},
		{"7-Heal/LongOutage", stage.RuleNewLease, stage.QuietMachine, waiterOutlastsItsLease},
		{"7-Heal/BriefOutages", stage.RuleRideOut, 0, briefOutages},
		{"5-Contexts/BackendDown", stage.RuleContexts, 0, givingUpWhileCutOff},
		{"1-Exclusion", stage.RuleTurns, 0, ownersTakeTurns},
		{"2-Order", stage.RuleOrder, 0, grantsFollowTheLine},
		{"3-ToldFirst/EntryDeleted", stage.RuleToldAfter, stage.CanDelete, holdersEntryIsDeleted},
		{"3-ToldFirst/LeaseExpired", stage.RuleToldAfter, stage.CanExpire, holdersLeaseIsExpired},
		{"4-Fencing", stage.RuleFencing, 0, tokensRise},
		{"5-Contexts/EntryLostBeforeTurn", stage.RuleOwnership, stage.CanDelete, entryIsLostBeforeItsTurn},
		{"6-NothingLeft/Cancel", stage.RuleNothingLeft, 0, cancelledWaitersLeave},
		{"6-NothingLeft/LateJoin", stage.RuleNothingLeft, 0, joinArrivesAfterCancel},
		{"6-NothingLeft/ReleaseInOutage", stage.RuleNothingLeft, 0, releaseOutlastsOutage},
		{"8-Once/ReplyLost", stage.RuleOnce, 0, repliesAreLost},
		{"8-Once/LateRequest", stage.RuleOnce, 0, requestsArriveAfterTheirRetries},
		{"9-Names", stage.RuleNames, 0, pathsAreIndependent},
		{"10-Close", stage.RuleClose, 0, closeFreesEverything},
	} {
		for _, s := range styles {
			cases = append(cases, stage.Case{Name: s.Name + "/" + c.name, Rule: c.rule, Needs: c.needs, Run: func(e *stage.Env) { c.run(e, s) }})
		}
	}
	return cases
}

// ownersTakeTurns leaves exclusion to the ledger. Any other failure is not about that.
func ownersTakeTurns(e *stage.Env, s stage.Style) {
	const owners, rounds = 5, 3
	clients := []*stage.Client{e.Open("a"), e.Open("b"), e.Witness()}
	e.Together(owners, func(owner int) {
		c := clients[owner%len(clients)]
		for round := range rounds {
			k, hold := s.Hold(c, stage.Path, fmt.Sprintf("%s-%d-%d", c.Name, owner, round))
			if owner == 0 && round == 1 {
				clients[1].Reset() // Its owners are joining, waiting or releasing.
			}
			e.Sleep(e.Timeout / 400)
			e.Must(hold.Err(), "the hold of "+k.ID)
			k.Leave()
		}
	})
	e.AwaitLine(stage.Path)
}

func grantsFollowTheLine(e *stage.Env, s stage.Style) {
	a, b := e.Open("a"), e.Witness()
	first, _ := s.Hold(a, stage.Path, "first")
	ids := []string{"first"}
	var waiters []*stage.Contender
	for i, c := range []*stage.Client{b, a, a, b, b, a} {
		ids = append(ids, fmt.Sprintf("%s-%d", c.Name, i))
		waiters = append(waiters, s.Queue(c, stage.Path, ids[i+1]))
	}
	e.RequireLine(stage.Path, ids...)

	// Its successor must not take the gap for its turn.
	waiters[0].Leave()
	e.Settle()
	for _, k := range waiters[1:] {
		k.RequireWaiting()
	}
	first.Leave()
	for i, k := range waiters[1:] {
		k.Await()
		for _, behind := range waiters[i+2:] {
			behind.RequireWaiting()
		}
		k.Leave()
	}

	// A session with several waiters lists the line now and then, which can hide a lost
	// wake-up. Nothing else moves a lone waiter right behind the holder.
	last, _ := s.Hold(a, stage.Path, "last")
	lone := s.Queue(b, stage.Path, "lone")
	e.Settle()
	last.Leave()
	lone.Await()
}

// tokensRise empties the line between holds, which lets a server forget the path.
func tokensRise(e *stage.Env, s stage.Style) {
	var last uint64
	for i, c := range []*stage.Client{e.Open("a"), e.Witness(), e.Witness()} {
		k, hold := s.Hold(c, stage.Path, fmt.Sprintf("%s-%d", c.Name, i))
		e.Require(hold.Token() > last, "the token %d follows %d", hold.Token(), last)
		last = hold.Token()
		listed := e.AwaitLine(stage.Path, k.ID)[0].Token
		e.Require(listed == last, "the holder has the token %d, but is listed with %d", last, listed)
		if i == 0 {
			e.Must(c.Close(), "Close")
		} else {
			k.Leave()
		}
		e.AwaitLine(stage.Path)
	}
}

// pathsAreIndependent holds many paths at once, which a careless backend takes for each other.
func pathsAreIndependent(e *stage.Env, s stage.Style) {
	paths := []string{"/a/b/c", "/a", "/a/b", "/ab", "/a-", "/A"}
	awaited, namespaces := len(paths), []string{e.Namespace + "x"}
	if s.Name == stage.AsMutex.Name {
		paths = append(paths, "/a b", "/a+b", "/a%20b", "/a%2Fb", "/100%", "/a?b=c&d", "/a#b", "/a@b", "/a:b;c",
			`/a\b`, `/"a"`, "/a.b", "/.a", "/a*", "/замок/鍵", "/\u00e9", "/e\u0301", "/a/lock-0000000001", "/a/0123456789abcdef")
		// As a pattern, or in a lax collation, each of these matches one of the above.
		paths = append(paths, "/a_b", "/a%", "/a?", "/a[b]", "/{a,b}", "/(a)", `/\a`, "/a'--", "/e", "/ЗАМОК/鍵")
		long := "/" + strings.Repeat("x", names.MaxLen-2)
		paths = append(paths, long+"1", long+"2")
		namespaces = append(namespaces, e.Namespace[:len(e.Namespace)-1]+"_")
	}
	holder := e.Open("holder")
	holds := make([]coord.Hold, len(paths))
	for i, p := range paths {
		if i < awaited {
			_, holds[i] = s.Hold(holder, p, p)
			continue
		}
		var err error // A waiter would list the line again, and so get over a wrong answer.
		holds[i], err = holder.Mutex(p, coord.WithID(p)).TryLock(e.Bounded())
		e.Must(err, "locking "+p)
	}
	for i, p := range paths {
		e.RequireLine(p, p)
		e.Must(holds[i].Err(), "the hold on "+p)
	}

	for _, namespace := range namespaces {
		elsewhere := e.OpenOn(e.DirectNetwork("elsewhere"), "elsewhere", coord.WithNamespace(namespace))
		e.Must(stage.ErrOf(elsewhere.Mutex("/a").TryLock(e.Bounded())), "locking /a in the namespace "+namespace)
	}
	_, err := e.Witness().Mutex("/a/").TryLock(e.Bounded())
	e.WantErr(err, coord.ErrLocked, "locking /a/ while /a is held")
}

func closeFreesEverything(e *stage.Env, s stage.Style) {
	const awaited = "/awaited"
	c := e.Open("closing")
	_, hold := s.Hold(c, stage.Path, "holder")
	rival := s.Queue(e.Witness(), stage.Path, "rival")
	s.Hold(e.Witness(), awaited, "other")
	waiter := s.Queue(c, awaited, "waiter")

	e.Must(c.Close(), "Close")
	e.WantErr(hold.Err(), coord.ErrClosed, "the hold after Close")
	e.RequireLine(stage.Path, "rival")
	e.RequireLine(awaited, "other")
	rival.Await()
	stage.Receive(e, waiter.Done, "the waiter to return after Close")
	e.WantErr(waiter.Err, coord.ErrClosed, "waiting during Close")

	late := s.Stand(c, stage.Path, "late")
	stage.Receive(e, late.Done, "a contender on a closed session to return")
	e.WantErr(late.Err, coord.ErrClosed, "contending after Close")
	e.Must(c.Close(), "a second Close")
	c.AwaitHangUp()
}
