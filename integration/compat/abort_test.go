package compat

import (
	"strings"
	"testing"
)

// What marks a node as a copy can differ by TO.
var toEveryStore = []route{{onEtcd, onZooKeeper}, {onEtcd, onEtcd}, {onEtcd, onConsul}, {onEtcd, onPostgres}}

// failAfterCopying starts the move, and has its switch fail with the copies on TO. A released
// session that is older than the move shows only in the pause, which comes after the copy.
func (j *journey) failAfterCopying(command program) {
	j.t.Helper()
	straggler := startPeer(j.t, j.oldPeer, j.from)
	defer straggler.stop()
	straggler.expect("create /conf/doomed soon", "/conf/doomed")
	straggler.hold("lock mutex /m straggler")
	j.step(command, "start")
	const exitBusy = 75
	if o := command.try(j.t, j.pair, "", "move", "switch"); o.code != exitBusy || !strings.Contains(o.stderr, "catching up") {
		j.t.Fatalf("the %s switch exited with %d, want it to meet the straggler after the copy:\n%s", command.name, o.code, o.stderr)
	}
	straggler.expect("delete /conf/doomed 0", "ok")
}

// requireAborted checks that the fleet is on FROM, and that TO is fresh again.
func (j *journey) requireAborted() {
	j.t.Helper()
	old, current := j.both(j.pair)
	plainOld, plainNew := j.both(j.from)
	alternate(raisedAbove, old, plainNew, plainOld, current)
	old.expect("get /conf/name", "two v1")
	current.expect("get /conf/name", "two v1")

	old, current = j.both(j.to)
	old.expect("children /", "[]")
	current.expect("children /", "[]")
}

func TestMoveAbortedAfterAReleasedSwitch(t *testing.T) {
	travel(t, toEveryStore, func(j *journey) {
		j.failAfterCopying(j.old)
		j.step(j.current, "abort")
		j.requireAborted()
	})
}

func TestMoveAbortedByTheRelease(t *testing.T) {
	travel(t, toEveryStore, func(j *journey) {
		j.failAfterCopying(j.current)
		j.step(j.old, "abort")
		j.requireAborted()
	})
}

// The copy of a node that has since been deleted on FROM must not come back to life.
func TestMoveSwitchedAgainAfterTheRelease(t *testing.T) {
	travel(t, toEveryStore, func(j *journey) {
		j.failAfterCopying(j.old)
		j.switchUnder(j.current)
	})
}
