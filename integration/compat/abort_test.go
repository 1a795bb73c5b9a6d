package compat

import (
	"strings"
	"testing"
)

const (
	exitConflict = 65
	exitBusy     = 75
)

// What marks a node as a copy can differ by TO.
var toEveryStore = []route{{onEtcd, onZooKeeper}, {onEtcd, onEtcd}, {onEtcd, onConsul}, {onEtcd, onPostgres}}

// failAfterCopying starts the move, and has its switch fail with the copies on TO. A released
// session that is older than the move shows only in the pause, which comes after the copy.
func (j *journey) failAfterCopying(command program) {
	j.t.Helper()
	straggler := startPeer(j.t, j.oldPeer, j.from)
	defer straggler.stop()
	straggler.hold("lock mutex /m straggler")
	j.step(command, "start")
	if o := command.try(j.t, j.pair(), "", "move", "switch"); o.code != exitBusy || !strings.Contains(o.stderr, "catching up") {
		j.t.Fatalf("the %s switch exited with %d, want it to meet the straggler after the copy:\n%s", command.name, o.code, o.stderr)
	}
}

// requireAborted checks that the fleet is on FROM, and that TO is fresh again.
func (j *journey) requireAborted() {
	j.t.Helper()
	old, current := j.both(j.pair())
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

func TestMoveSwitchedAgainAfterTheRelease(t *testing.T) {
	travel(t, toEveryStore, func(j *journey) {
		j.failAfterCopying(j.old)
		j.switchUnder(j.current)
	})
}

// What today's switch keeps on TO for its own use must not go live as the fleet's data.
func TestMoveSwitchedAgainByTheRelease(t *testing.T) {
	travel(t, []route{{onEtcd, onEtcd}}, func(j *journey) {
		j.failAfterCopying(j.current)
		j.switchUnder(j.old)
	})
}

// A released switch keeps no list of its copies. So today's command cannot tell the copy of a
// node that FROM has since lost from another client's node. It must neither delete that node
// nor bring it back to life.
func TestMoveWithACopyThatFromHasLost(t *testing.T) {
	travel(t, []route{{onEtcd, onEtcd}}, func(j *journey) {
		j.old.run(j.t, j.from, "", "set", "/lost", "soon")
		j.failAfterCopying(j.old)
		j.old.run(j.t, j.from, "", "rm", "/lost")
		if o := j.current.try(j.t, j.pair(), "", "move", "switch"); o.code != exitConflict || !strings.Contains(o.stderr, `"/lost"`) {
			j.t.Fatalf("today's switch exited with %d, want it to refuse the node:\n%s", o.code, o.stderr)
		}
		j.step(j.current, "abort")
		startPeer(j.t, j.newPeer, j.to).expect("children /", "[lost]")

		j.to = onEtcd.newURL(j.t)
		j.step(j.current, "start")
		j.switchUnder(j.current)
	})
}
