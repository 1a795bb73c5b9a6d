package compat

import (
	"strings"
	"testing"

	"github.com/coord/coord/rig/fixture"
)

// On these routes today's start has each of today's sessions put its pass in a line of its own.
var spreadingRoutes = []route{{onKubernetes, onKubernetes}}

func (j *journey) awaitStatus(command program, text string) {
	j.t.Helper()
	fixture.New(j.t, nil, patience).Eventually("the "+command.name+" command's status to say "+text, func() bool {
		return strings.Contains(command.run(j.t, j.pair(), "", "move", "status"), text)
	})
}

func TestMoveWithSpreadPassesSwitchedToday(t *testing.T) {
	travel(t, spreadingRoutes, func(j *journey) {
		j.step(j.current, "start")
		j.switchUnder(j.current)
	})
}

// The release's switch may come to the pause before a session has given it a pass to wait for.
// So a first switch is made to fail, and the session has all the time that it needs.
func TestMoveWithSpreadPassesSwitchedByTheRelease(t *testing.T) {
	travel(t, spreadingRoutes, func(j *journey) {
		j.step(j.current, "start")
		early, blocker := startPeer(j.t, j.newPeer, j.pair()), startPeer(j.t, j.oldPeer, j.from)
		keeper := early.start("keep /early k")
		before := keeper.token()
		j.wantStraggler(j.old, "its URL is plain")
		blocker.stop()
		j.awaitStatus(j.old, "1 of 1 session ready")
		j.awaitStatus(j.current, "1 of 1 session ready")
		j.switchUnder(j.old)
		requireRising(j.t, before, keeper.token())
	})
}

func TestMoveIsNotSwitchedByTheReleasePastASpreadPass(t *testing.T) {
	for name, url := range map[string]func(*journey) string{
		"Plain":    func(j *journey) string { return j.from },
		"NotReady": func(j *journey) string { return j.from + " to " + onKubernetes.newURL(j.t) },
	} {
		t.Run(name, func(t *testing.T) {
			onRoutes(t, spreadingRoutes, func(j *journey) {
				j.step(j.current, "start")
				idle := startPeer(j.t, j.newPeer, url(j))
				j.wantStraggler(j.old, "/_coord.passes/")
				idle.hold("lock mutex /still-on-from mine")
			})
		})
	}
}

func (j *journey) wantStraggler(command program, text string) {
	j.t.Helper()
	if o := command.try(j.t, j.pair(), "", "move", "switch"); o.code != 75 || !strings.Contains(o.stderr, text) {
		j.t.Fatalf("the %s switch exited with %d, want 75 and %q:\n%s", command.name, o.code, text, o.stderr)
	}
}
