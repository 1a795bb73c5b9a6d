package conformance

import (
	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
)

// The cases here strike single requests: they are cancelled, late or unanswered.

// givingUpWhileCutOff never heals, so only the contexts can end the calls.
func givingUpWhileCutOff(e *env, s style) {
	// The lease outlasts the case's patience too, where the server allows.
	c := e.open("cut off", coord.WithSessionTimeout(e.patience))
	holder, hold := s.hold(c, path, "holder")
	waiter := s.queue(c, path, "waiter")
	struck := c.tap.before("Join", func() { c.drop(faultproxy.Both) })
	joiner := s.stand(c, path, "joiner")
	receive(e, struck, "the driver's Join")

	waiter.cancel()
	joiner.cancel()
	receive(e, waiter.done, "the waiter to return after its context ended")
	receive(e, joiner.done, "the joiner to return after its context ended")
	e.require(len(waiter.holds)+len(joiner.holds) == 0, "a contender behind the holder was granted the lock")
	holder.leave()
	e.require(hold.Context().Err() != nil, "the hold's context has outlived its release")
}

func cancelledWaitersLeave(e *env, s style) {
	c := e.open("fickle")
	s.hold(e.witness(), path, "holder")
	s.queue(c, path, "while waiting").leave()
	e.awaitLine(path, "holder")

	// This one never learns that it has an entry.
	cancelled := make(chan *contender, 1)
	lost := c.loseReply(func() bool {
		if !e.inLine(path, "while joining") {
			return false
		}
		k := receive(e, cancelled, "the contender")
		cancelled <- k
		k.cancel()
		return true
	})
	cancelled <- s.stand(c, path, "while joining")
	receive(e, lost, "the reply to be lost")
	e.awaitLine(path, "holder")
	c.requireSameLease()
}

// strandNext keeps back the request of the next call of a driver method, which
// cause brings about, and resets its connection. The caller hears nothing first.
func (c *client) strandNext(method string, cause func()) (deliver func()) {
	struck := c.tap.before(method, func() { c.drop(faultproxy.Requests) })
	cause()
	receive(c.e, struck, "the driver's "+method)
	return c.strand()
}

// awaitAnswer waits until the session has reached a server again.
func (c *client) awaitAnswer() {
	_, err := c.Mutex(path).Participants(c.e.bounded())
	c.e.must(err, "a call of "+c.name+" after the fault")
}

// warmUp makes what a lease's first entry may need, so that the first request of
// the next Join is the one that creates an entry.
func (c *client) warmUp() { drain(asMutex.stand(c, path, "warm-up")) }

func joinArrivesAfterCancel(e *env, s style) {
	c := e.open("late")
	c.warmUp()
	s.hold(e.witness(), path, "holder")

	// No retry gets through, so clean-up alone must stop the late request.
	struck := c.tap.before("Join", func() { c.drop(faultproxy.Requests) })
	k := s.stand(c, path, "late")
	receive(e, struck, "the driver's Join")
	c.tap.intercept("Join", hang)
	deliver := c.strand()
	k.leave()
	c.awaitAnswer()
	e.settle()

	deliver()
	e.settle()
	e.awaitLine(path, "holder")
	c.requireSameLease()
}

func releaseOutlastsOutage(e *env, s style) {
	c := e.open("holder")
	holder, hold := s.hold(c, path, "holder")
	rival := s.queue(e.witness(), path, "rival")
	struck := c.tap.before("Leave", c.refuse)
	holder.cancel()
	receive(e, struck, "the driver's Leave")
	e.require(hold.Context().Err() != nil, "the entry is being removed while the hold's context lasts")
	e.settle()
	c.heal()
	rival.await()
	holder.leave()
	c.requireSameLease()
}

func repliesAreLost(e *env, s style) {
	c := e.open("unlucky")
	first, _ := s.hold(e.witness(), path, "first")
	var firstSeen inbox[uint64]
	lost := c.loseReply(func() bool {
		line := e.line(path)
		if len(line) > 1 {
			firstSeen.add(line[1].Token)
		}
		return len(line) > 1
	})
	unlucky := s.stand(c, path, "unlucky")
	receive(e, lost, "the reply to the join to be lost")
	last := s.queue(e.witness(), path, "last")
	first.leave()
	hold := unlucky.await()
	e.requireLine(path, "unlucky", "last")
	token := firstSeen.all()[0]
	e.require(hold.Token() == token, "the join made an entry with the token %d, and the hold has %d", token, hold.Token())

	lost = c.loseReply(func() bool { return !e.inLine(path, "unlucky") })
	unlucky.leave()
	receive(e, lost, "the reply to the release to be lost")
	hold = last.await()
	c.awaitAnswer()
	e.requireLine(path, "last")
	e.must(hold.Err(), "the successor's hold")
	c.requireSameLease()
}

func requestsArriveAfterTheirRetries(e *env, s style) {
	c := e.open("late")
	c.warmUp()
	first, _ := s.hold(e.witness(), path, "first")

	var k *contender
	deliverJoin := c.strandNext("Join", func() { k = s.stand(c, path, "retried") })
	e.awaitLine(path, "first", "retried")
	first.leave()
	k.await()
	deliverLeave := c.strandNext("Leave", k.cancel)
	k.leave()
	_, hold := s.hold(c, path, "successor")

	deliverLeave()
	e.settle() // Coming second, it would hide an entry that the join had made.
	deliverJoin()
	e.settle()
	e.awaitLine(path, "successor")
	e.must(hold.Err(), "the successor's hold")
	c.requireSameLease()
}
