package compat

import (
	"fmt"
	"testing"
	"time"
)

// A schedule has locks above and beside a node with data, which each backend stores in its own way.
func TestSchedules(t *testing.T) {
	scenarios{"Turns": turns}.run(t, secondRelease, onZooKeeper, onEtcd, onConsul, onPostgres)
}

func TestScheduleBesideAReleasedLock(t *testing.T) {
	scenario(sharedPath).runOneWay(t, firstRelease, onZooKeeper, onEtcd, onConsul, onPostgres)
}

// Today's job holds the lock at the schedule's path, which any release can hold too.
func sharedPath(t *testing.T, a, b *peer) {
	first := a.hold("lock mutex /job a1")
	replica := b.start("schedule /job 100ms")
	awaitWaiter(b, "/job")
	replica.waits()
	a.expect("release a1", "ok")
	_, second := replica.numbered("runs")

	a2 := a.start("lock mutex /job a2")
	awaitWaiter(b, "/job")
	a2.waits()
	b.expect("proceed", "ok")
	requireRising(t, first, second, a2.token())
}

// The versions take turns, and each goes on from the record that the other wrote.
func turns(t *testing.T, a, b *peer) {
	const interval = 100 * time.Millisecond
	replicate := fmt.Sprint("schedule /job ", interval)
	running := a.start(replicate)
	tick, token := running.numbered("runs")
	waiting := b.start(replicate)

	follows := func(replica *call, want int64) {
		t.Helper()
		got, next := replica.numbered("runs")
		if got != want {
			t.Fatalf("%v runs the tick %d after %d, want %d", replica, got, tick, want)
		}
		requireRising(t, token, next)
		tick, token = got, next
	}
	for range 4 {
		awaitWaiter(running.peer, "/job/lock")
		waiting.waits()
		// If the next tick were not due yet, the replicas would race for it.
		next := tick + interval.Milliseconds()
		time.Sleep(time.Until(time.UnixMilli(next)))
		running.peer.expect("proceed", "ok")
		follows(waiting, next)
		running, waiting = waiting, running
	}

	// A tick whose runner has gone is run again, and the schedule goes on from there.
	awaitWaiter(running.peer, "/job/lock")
	running.peer.stop()
	follows(waiting, tick)
	waiting.peer.expect("proceed", "ok")
	follows(waiting, tick+interval.Milliseconds())
}

// awaitWaiter returns once a lock has a holder and a waiter, whatever their ids.
func awaitWaiter(p *peer, path string) {
	p.t.Helper()
	p.start("count-line " + path).reaches("2")
}
