package conformance

import (
	"fmt"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
)

// The cases here take a hold or a place away. The ledger checks, at the very
// moment of each grant, that the holder before has been told.

func holderIsCutOff(e *env, s style) {
	faults := []func(*client, coord.Hold){
		func(c *client, _ coord.Hold) { c.drop(faultproxy.Requests) },
		func(c *client, _ coord.Hold) { c.drop(faultproxy.Replies) },
		func(c *client, _ coord.Hold) { c.refuse() },
		// The margin stays the holder's, though its session could now free the entry.
		func(c *client, hold coord.Hold) {
			c.drop(faultproxy.Both)
			e.awaitLoss(hold, "the hold of "+c.name)
			c.heal()
		},
	}
	e.witness()
	e.together(len(faults), func(i int) {
		loseToRival(e, s, e.openMortal(fmt.Sprint("holder-", i)), faults[i])
	})
}

// loseToRival has c hold a path of its own, and lose it through a fault.
func loseToRival(e *env, s style, c *client, fault func(*client, coord.Hold)) {
	contested := path + "/" + c.name
	_, hold := s.hold(c, contested, c.name)
	rival := s.queue(e.witness(), contested, "rival of "+c.name)
	e.must(hold.Err(), "the hold of "+c.name+" before any fault")
	fault(c, hold)
	rival.await()
	e.awaitLoss(hold, "the hold of "+c.name)
}

// silentDrops strikes at varied moments between renewals, on ever slower links.
func silentDrops(e *env) {
	const trials = 12
	timeout := 2 * e.timeout // Several round trips of the slowest link fit in it.
	step := min(15*time.Millisecond, timeout/250)
	e.witness()
	e.together(trials, func(i int) {
		e.sleep(time.Duration(trials-i) * e.timeout / 40) // The slowest links start first.
		c := e.open(fmt.Sprint("holder-", i), coord.WithSessionTimeout(timeout))
		loseToRival(e, asMutex, c, func(c *client, hold coord.Hold) {
			c.delay(time.Duration(i) * step)
			for range 2 { // The second renewal is all on the slow link.
				deadline := hold.Deadline()
				e.eventually(c.name+" to renew", func() bool { return hold.Err() != nil || hold.Deadline().After(deadline) })
			}
			e.sleep(timeout / 5 * time.Duration(i*5%trials) / trials)
			e.must(hold.Err(), "the hold of "+c.name+" on a slow link")
			c.drop(faultproxy.Both)
		})
	})
}

func holdersEntryIsDeleted(e *env, s style) {
	c := e.open("holder")
	loseToRival(e, s, c, func(_ *client, hold coord.Hold) { e.deleteEntry(path+"/"+c.name, hold.Token()) })

	// One that waited has watched its entry in another way.
	first, _ := s.hold(e.witness(), path, "first")
	second := s.queue(c, path, "second")
	first.leave()
	hold := second.await()
	e.deleteEntry(path, hold.Token())
	e.awaitLoss(hold, "a hold whose entry was deleted")
	e.wantErr(hold.Release(), coord.ErrLost, "releasing it")
	c.requireSameLease()
}

func holdersLeaseIsExpired(e *env, s style) {
	c := e.open("holder")
	loseToRival(e, s, c, func(c *client, _ coord.Hold) { c.expire() })
	c.awaitStates(coord.Lost, coord.Reconnected)
	s.hold(c, path, "on a new lease")
}

// entryIsLostBeforeItsTurn lets the waiter hear of its own loss and of its turn in
// quick succession, both at once, and only after a reconnect.
func entryIsLostBeforeItsTurn(e *env, s style) {
	c := e.open("waiter")
	deafen := func() { c.drop(faultproxy.Replies) }
	for i, fault := range []struct{ strike, mend func() }{
		{func() {}, func() {}},
		{deafen, c.heal},
		{c.refuse, c.heal},
	} {
		contested := fmt.Sprint(path, "/", i)
		holder, _ := s.hold(e.witness(), contested, "holder")
		waiter := s.queue(c, contested, "waiter")
		next := s.queue(e.witness(), contested, "next")
		token := e.awaitLine(contested, "holder", "waiter", "next")[1].Token

		fault.strike()
		e.deleteEntry(contested, token)
		holder.leave()
		next.await()
		fault.mend()
		e.awaitLine(contested, "next", "waiter")
		waiter.requireWaiting()
		next.leave()
		drain(waiter)
	}
}

func waiterOutlastsItsLease(e *env, s style) {
	c := e.openMortal("waiter")
	holder, _ := s.hold(e.witness(), path, "holder")
	waiter := s.queue(c, path, "waiter")
	next := s.queue(e.witness(), path, "next")

	e.require(!c.hasBeen(coord.Lost), "the waiter has lost its lease before any fault")
	c.drop(faultproxy.Both)
	c.awaitStates(coord.Lost)
	c.heal() // The server may still have the old lease, which must not be resumed.
	c.awaitStates(coord.Lost, coord.Reconnected)
	e.awaitLine(path, "holder", "next", "waiter")
	holder.leave()
	drain(next, waiter)
}

func briefOutages(e *env, s style) {
	const awaited = "/awaited"
	c := e.open("patient")
	holder, hold := s.hold(c, path, "holder")
	rival := s.queue(e.witness(), path, "rival")
	ahead, _ := s.hold(e.witness(), awaited, "ahead")
	waiter := s.queue(c, awaited, "waiter")
	behind := s.queue(e.witness(), awaited, "behind")

	for _, strike := range []func(){c.reset, func() { c.drop(faultproxy.Both) }, c.refuse} {
		strike()
		e.settle()
		c.heal()
		_, err := c.Mutex(path).Participants(e.bounded())
		e.must(err, "a call after the outage")
		e.must(hold.Err(), "the hold after the outage")
		e.requireLine(awaited, "ahead", "waiter", "behind")
	}

	// A turn that comes during an outage is not missed.
	c.refuse()
	ahead.leave()
	c.heal()
	drain(waiter, behind)
	rival.requireWaiting()
	holder.leave()
	rival.await()
	c.requireSameLease()
}

// requireSameLease shows that no expiry has done the work that a case looks for.
func (c *client) requireSameLease() {
	c.e.require(c.State() != coord.Lost && !c.hasBeen(coord.Lost), "%s has lost its lease", c.name)
}
