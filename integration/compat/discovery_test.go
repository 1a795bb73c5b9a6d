package compat

import (
	"regexp"
	"testing"
)

// A takeover is a transaction over another session's ephemeral nodes, which differs by backend.
func TestDiscovery(t *testing.T) {
	scenarios{"Takeover": takeover}.run(t, secondRelease, onZooKeeper, onEtcd, onConsul, onPostgres)
}

func takeover(t *testing.T, a, b *peer) {
	watches := []*call{a.watch("watch-instances /s", "[]"), b.watch("watch-instances /s", "[]")}
	listed := func(want string) {
		a.t.Helper()
		for _, watch := range watches {
			watch.reaches(want)
			watch.peer.expect("instances /s", want)
		}
	}
	first := a.watch("register /s x 1", "ok")
	b.expect("register /s y 2", "ok")
	listed(`[x@host:1"zone" y@host:2"zone"]`)
	// A successor stops its predecessor's late writes through the claim, so it must find that.
	if claims := agreed(a, b, "children /s-claims/billing"); !regexp.MustCompile(`^\[x~\w+ y~\w+\]$`).MatchString(claims) {
		t.Fatalf("the claims are %s, want one for each instance", claims)
	}
	a.expect("update /s x 3", "ok")
	listed(`[x@host:3"zone" y@host:2"zone"]`)

	second := b.watch("register /s x 4", "ok")
	first.expect("ErrDisplaced")
	a.expect("update /s x 5", "ErrDisplaced")
	a.expect("close x", "ok") // That must leave the successor's node alone.
	listed(`[x@host:4"zone" y@host:2"zone"]`)
	second.waits()

	b.stop()
	watches[0].reaches("[]")
}
