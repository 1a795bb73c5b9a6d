// Package locks has the cases for Mutex.
package locks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/conformance/internal/guarantees"
	"github.com/coord/coord/conformance/internal/stage"
)

// Cases are the cases of the section, in the order in which they start.
var Cases = slices.Concat(guarantees.Cases(stage.AsMutex), handOffCases, mutexCases, batchCases)

var mutexCases = []stage.Case{
	{Name: "Mutex/3-ToldFirst/SilentDrops", Rule: stage.RuleToldFirst, Needs: stage.QuietMachine, Run: silentDrops},
	{Name: "Mutex/3-ToldFirst/Flooded", Rule: ruleFlooded, Needs: stage.QuietMachine, Run: holderIsFlooded},
	{Name: "Mutex/7-Heal/Renewal", Rule: "a hold outlasts the session timeout, and its Deadline moves on", Needs: stage.QuietMachine, Run: holdIsRenewed},
	{Name: "Mutex/7-Heal/Backoff", Rule: "a session does not flood a server that is down with renewals", Run: renewalsBackOff},
	{Name: "Mutex/10-Close/Goroutines", Rule: stage.RuleClose, Run: closeEndsGoroutines},
	{Name: "Mutex/5-Contexts/Deadlines", Rule: stage.RuleContexts, Run: deadlinesBoundCalls},
	{Name: "Mutex/Reentrancy", Rule: "a context derived from a hold re-enters it, and the last release frees the lock", Run: reentrancy},
	{Name: "Mutex/TryLock", Rule: "TryLock takes a free lock, and otherwise returns ErrLocked and leaves no entry", Run: tryLock},
	{Name: "Mutex/Do", Rule: "Do runs its function under the lock, and reports a loss", Needs: stage.CanDelete, Run: do},
	{Name: "Mutex/Participants", Rule: "Participants and Observe show the holder and then the waiters, with their ids as given", Run: participants},
}

// silentDrops strikes at varied moments between renewals, on ever slower networks.
func silentDrops(e *stage.Env) {
	const trials = 12
	timeout := 2 * e.Timeout // Several round trips of the slowest network fit in it.
	step := min(15*time.Millisecond, timeout/250)
	e.Witness()
	e.Together(trials, func(i int) {
		e.Sleep(time.Duration(trials-i) * e.Timeout / 40) // The slowest networks start first.
		c := e.Open(fmt.Sprint("holder-", i), coord.WithSessionTimeout(timeout))
		stage.LoseToRival(e, stage.AsMutex, c, func(c *stage.Client, hold coord.Hold) {
			c.Delay(time.Duration(i) * step)
			for range 2 { // The second renewal is all on the slow network.
				deadline := hold.Deadline()
				e.Eventually(c.Name+" to renew", func() bool { return hold.Err() != nil || hold.Deadline().After(deadline) })
			}
			e.Sleep(timeout / 5 * time.Duration(i*5%trials) / trials)
			e.Must(hold.Err(), "the hold of "+c.Name+" on a slow network")
			c.Drop(faultproxy.Both)
		})
	})
}

func holdIsRenewed(e *stage.Env) {
	c := e.Open("holder", coord.WithSessionTimeout(e.Timeout*3/2))
	_, hold := stage.AsMutex.Hold(c, stage.Path, "holder")
	rival := stage.AsMutex.Queue(e.Witness(), stage.Path, "rival")
	first := hold.Deadline()
	e.Sleep(c.Timeout() * 9 / 4) // A server may wait for twice the timeout.
	e.Must(hold.Err(), "the hold")
	e.Require(hold.Deadline().After(first.Add(c.Timeout())), "the Deadline has moved by only %v", hold.Deadline().Sub(first))
	rival.RequireWaiting()
}

func renewalsBackOff(e *stage.Env) {
	c := e.Open("holder")
	stage.AsMutex.Hold(c, stage.Path, "holder")
	var renewals atomic.Int64
	c.Tap.Intercept("Renew", func(context.Context) error {
		renewals.Add(1)
		return nil
	})
	began := time.Now()
	c.Refuse()
	e.Sleep(e.Timeout / 2)
	sent, elapsed := renewals.Load(), time.Since(began)
	e.Require(sent <= 20+int64(20*elapsed/min(e.Timeout, 2*time.Second)), "%d renewals were tried in %v", sent, elapsed)
}

// closeEndsGoroutines tells the sessions' goroutines from those of other cases by
// a profiler label, which a goroutine passes on to those that it starts. So it
// does without the witness, whose connections a driver may share between cases.
func closeEndsGoroutines(e *stage.Env) {
	networks := []*stage.Network{e.NewNetwork("connected"), e.NewNetwork("cut off")}
	e.Together(len(networks), func(i int) {
		pprof.Do(e.Ctx, pprof.Labels("conformance", e.Namespace), func(context.Context) {
			c := e.OpenOn(networks[i], networks[i].Owner)
			contested := stage.Path + "/" + c.Name
			holder, _ := stage.AsMutex.Hold(c, contested, "holder")
			stage.AsLatch.Stand(c, contested, "waiter")
			var seen stage.Inbox[string]
			observeLine(c, contested, &seen)
			stage.AwaitLast(e, &seen, "holder,waiter")
			if i == 1 {
				c.Drop(faultproxy.Both)
			}
			stage.Receive(e, e.Spawn(func() { _ = c.Close() }), "Close to return")
			e.WantErr(holder.Stop(), coord.ErrLost, "releasing after Close")
			c.AwaitHangUp()
		})
	})
	left, pause := "", e.Timeout/10
	e.Poll(func() bool {
		e.Sleep(pause)
		pause *= 2 // A profile is costly.
		left = labelledGoroutines(e.Namespace)
		return left == ""
	}, func() string { return "these goroutines to end:\n" + left + "\n" })
}

func labelledGoroutines(label string) string {
	var profile bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // A buffer cannot fail.
	stacks := strings.Split(profile.String(), "\n\n")
	return strings.Join(slices.DeleteFunc(stacks, func(stack string) bool { return !strings.Contains(stack, label) }), "\n\n")
}

func deadlinesBoundCalls(e *stage.Env) {
	c := e.Open("hurried")
	ctx, cancel := context.WithCancel(e.Bounded())
	hold, err := c.Mutex(stage.Path).Lock(ctx)
	cancel()
	e.Must(err, "Lock")
	_, err = c.Mutex(stage.Path).Lock(e.Within(e.Timeout / 20))
	e.WantErr(err, context.DeadlineExceeded, "Lock behind a holder")
	e.Must(hold.Err(), "a hold after the context of its Lock has ended")

	calls := map[string]func(context.Context) error{
		"Lock":         func(ctx context.Context) error { return stage.ErrOf(c.Mutex("/free").Lock(ctx)) },
		"TryLock":      func(ctx context.Context) error { return stage.ErrOf(c.Mutex("/free").TryLock(ctx)) },
		"Participants": func(ctx context.Context) error { return stage.ErrOf(c.Mutex(stage.Path).Participants(ctx)) },
		"Leader":       func(ctx context.Context) error { return stage.ErrOf(c.Election(stage.Path).Leader(ctx)) },
	}
	for _, strike := range []func(){func() { c.Drop(faultproxy.Both) }, c.Refuse} {
		strike()
		for name, call := range calls {
			stage.Receive(e, e.Spawn(func() { err = call(e.Within(e.Timeout / 40)) }), name+" to return after its deadline")
			e.WantErr(err, context.DeadlineExceeded, name+" with the backend down")
		}
	}
}

func reentrancy(e *stage.Env) {
	c := e.Open("owner")
	m := c.Mutex(stage.Path, coord.WithID("owner"))
	outer, err := m.Lock(e.Bounded())
	e.Must(err, "Lock")
	c.Granted("owner", stage.Path, outer)
	rival := stage.AsMutex.Queue(e.Witness(), stage.Path, "rival")

	inner, err := c.Mutex(stage.Path).TryLock(outer.Context())
	e.Must(err, "re-entering")
	e.Require(inner.Token() == outer.Token(), "re-entry has the token %d, want %d", inner.Token(), outer.Token())
	e.WantErr(stage.ErrOf(m.TryLock(e.Bounded())), coord.ErrLocked, "TryLock on the same Mutex with another context")
	e.WantErr(stage.ErrOf(e.Witness().Mutex(stage.Path).TryLock(outer.Context())), coord.ErrLocked, "TryLock on another session with the hold's context")

	for range 2 { // It is counted once.
		e.Must(outer.Release(), "releasing the outer hold")
	}
	e.WantErr(outer.Err(), coord.ErrReleased, "the outer hold")
	e.Must(inner.Err(), "the inner hold")
	e.RequireLine(stage.Path, "owner", "rival")
	rival.RequireWaiting()
	e.Must(inner.Release(), "releasing the inner hold")
	rival.Await()
}

func tryLock(e *stage.Env) {
	c := e.Open("trier")
	m := c.Mutex(stage.Path, coord.WithID("trier"))
	holder, _ := stage.AsMutex.Hold(e.Witness(), stage.Path, "holder")
	e.WantErr(stage.ErrOf(m.TryLock(e.Bounded())), coord.ErrLocked, "TryLock behind a holder")
	e.AwaitLine(stage.Path, "holder")
	holder.Leave()
	e.AwaitLine(stage.Path)

	hold, err := m.TryLock(e.Bounded())
	e.Must(err, "TryLock on a free lock")
	c.Granted("trier", stage.Path, hold)
	e.RequireLine(stage.Path, "trier")
	e.WantErr(stage.ErrOf(e.Witness().Mutex(stage.Path).TryLock(e.Bounded())), coord.ErrLocked, "TryLock behind a TryLock")
}

func do(e *stage.Env) {
	m := e.Witness().Mutex(stage.Path, coord.WithID("doer"))
	failure := errors.New("the function's own error")
	e.WantErr(m.Do(e.Bounded(), func(context.Context, coord.Hold) error {
		e.RequireLine(stage.Path, "doer")
		return failure
	}), failure, "Do")
	e.AwaitLine(stage.Path)

	e.WantErr(m.Do(e.Ctx, func(ctx context.Context, hold coord.Hold) error {
		e.DeleteEntry(stage.Path, hold.Token())
		stage.Receive(e, ctx.Done(), "the function's context to end")
		return nil
	}), coord.ErrLost, "Do whose entry was deleted")
}

func participants(e *stage.Env) {
	c := e.Open("observer")
	var seen stage.Inbox[string]
	observeLine(c, stage.Path, &seen)
	stage.AwaitLast(e, &seen, "")

	ids := []string{"höst 1:80/%?#@\"\n\x00\xff", "", strings.Repeat("x", 1024)}
	contenders := make([]*stage.Contender, len(ids))
	for i, id := range ids {
		contenders[i] = stage.AsMutex.Queue(e.Witness(), stage.Path, id)
	}
	stage.AwaitLast(e, &seen, strings.Join(ids, ","))
	listed := e.AwaitLine(stage.Path, ids...)
	for i, p := range listed {
		e.Require(p.Holding == (i == 0), "participant %d has Holding = %v", i, p.Holding)
	}

	// Changes during an outage are caught up with.
	c.Refuse()
	for i, k := range contenders[:2] {
		token := k.Await().Token()
		e.Require(token == listed[i].Token, "participant %d was listed with the token %d, and holds with %d", i, listed[i].Token, token)
		k.Leave()
	}
	c.Heal()
	stage.AwaitLast(e, &seen, ids[2])
	stage.Drain(contenders[2])
	stage.AwaitLast(e, &seen, "")
}

// observeLine reports each line that c observes, as ids with commas between.
func observeLine(c *stage.Client, path string, seen *stage.Inbox[string]) {
	c.Env.Spawn(func() {
		for line, err := range c.Mutex(path).Observe(c.Env.Ctx) {
			if err != nil {
				seen.Add(fmt.Sprint("error: ", err))
			} else {
				seen.Add(strings.Join(stage.IDsOf(line), ","))
			}
		}
	})
}
