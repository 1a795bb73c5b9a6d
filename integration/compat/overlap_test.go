package compat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coord/coord/rig/fixture"
)

// within returns the URL of a namespace inside that of a URL.
func within(url, path string) string { return strings.Replace(url, "?", path+"?", 1) }

// nested runs a test for a move between the namespaces /app of two new namespaces, whose URLs it passes.
func nested(t *testing.T, routes []route, test func(j *journey, aroundFrom, aroundTo string)) {
	onRoutes(t, routes, func(j *journey) {
		aroundFrom, aroundTo := j.from, j.to
		j.from, j.to = within(j.from, "/app"), within(j.to, "/app")
		j.writeNodes()
		test(j, aroundFrom, aroundTo)
	})
}

// awaitMoved tries a lock until the peer's session has learnt of a move.
func awaitMoved(p *peer, path string) {
	p.t.Helper()
	fixture.AwaitEqual(fixture.New(p.t, nil, patience), "TryLock of "+path, "ErrMoved", func() string {
		return p.start("touch " + path).next()
	})
}

// A released switch does not wait for sessions to learn of it, but today's must learn all the same.
func TestMoveByTheReleaseReachesIdleSessions(t *testing.T) {
	onRoutes(t, everyRoute, func(j *journey) {
		early, inside := startPeer(j.t, j.newPeer, j.from), startPeer(j.t, j.newPeer, within(j.from, "/sub"))
		j.step(j.old, "start")
		switch o := j.old.try(j.t, j.pair(), "", "move", "switch"); {
		case o.code == 0:
			awaitMoved(early, "/m")
		case o.code == exitBusy && strings.Contains(o.stderr, "its URL is plain"): // It has learnt of the start in time.
			early.stop()
			j.step(j.old, "switch")
		default:
			j.t.Fatalf("the switch exited with %d:\n%s", o.code, o.stderr)
		}
		awaitMoved(inside, "/m")
	})
}

// Today's switch leaves a note in the namespaces around its sides. The release knows nothing
// of notes. It must not take one for a node or a move, and its abort must end the note's effect.
func TestMoveLeavesTheNamespaceAroundUsable(t *testing.T) {
	nested(t, []route{{onZooKeeper, onEtcd}, {onEtcd, onConsul}, {onConsul, onPostgres}, {onPostgres, onZooKeeper}}, func(j *journey, aroundFrom, aroundTo string) {
		j.failAfterCopying(j.current)
		j.step(j.old, "abort")
		for _, url := range []string{aroundFrom, aroundTo} {
			old, current := j.both(url)
			for _, p := range []*peer{old, current} {
				p.expect("touch /app/m", "ok")
				p.stop()
			}
		}
		if file := j.old.run(j.t, aroundFrom, "", "export", "/"); strings.Contains(file, "inside") || !strings.Contains(file, "app/conf/name") {
			j.t.Fatalf("the release's export is\n%s", file)
		}
		j.from, j.to = aroundFrom, onEtcd.newURL(j.t)
		j.step(j.old, "start")
		j.step(j.old, "switch")
	})
}

// The release leaves no notes, so today's command must add them when a step is run again.
func TestMoveByTheReleaseIsAnnouncedLater(t *testing.T) {
	nested(t, []route{{onEtcd, onEtcd}}, func(j *journey, aroundFrom, aroundTo string) {
		j.step(j.old, "start")
		j.step(j.old, "switch")
		j.step(j.current, "switch")
		for _, url := range []string{aroundFrom, aroundTo} {
			around := startPeer(j.t, j.newPeer, url)
			around.expect("touch /app/m", "ErrMoved")
			around.expect("touch /other", "ok")
		}
	})
}

// Namespaces that overlap share their locks, so they must not differ in their tokens.
func TestTokensRaisedByTheRelease(t *testing.T) {
	nested(t, []route{{onEtcd, onEtcd}}, func(j *journey, around, _ string) {
		raise := []string{"tokens", "raise", "--above", fmt.Sprint(uint64(raisedAbove))}
		j.old.run(j.t, j.from, "", raise...)
		inside := within(j.from, "/sub")
		launchPeer(j.t, j.newPeer, inside).expect("ErrMoved")

		j.current.run(j.t, j.from, "", raise...)
		startPeer(j.t, j.newPeer, around).expect("touch /app/m", "ErrMoved")

		// The way out works before the upgrade too.
		j.old.run(j.t, inside, "", raise...)
		old, current := j.both(inside)
		alternate(raisedAbove, old, current)
	})
}
