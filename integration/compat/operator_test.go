package compat

import (
	"testing"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/all"
	"github.com/coord/coord/recipes/revoke"
)

// operated has today's library find, revoke and evict a holder, as an operator would.
func operated(t *testing.T, a, b *peer) {
	operator, err := coord.Open(t.Context(), a.url)
	must(t, err)
	defer operator.Close()
	line := b.watch("observe mutex /m", "[]")
	first := a.hold("lock mutex /m a1")
	b1 := b.start("lock mutex /m b1")
	line.reaches("[*a1 b1]")

	_, err = revoke.Request(t.Context(), operator, "/m")
	must(t, err)
	listed := agreed(a, b, "participants mutex /m")
	b1.waits()
	locks, err := operator.Locks(t.Context(), "/")
	if must(t, err); len(locks) != 1 || len(locks[0].Entries) != 2 {
		t.Fatalf("the locks are %+v, want one with two entries", locks)
	}
	if holder := locks[0].Entries[0]; holder.Participant != (coord.Participant{ID: "a1", Token: first, Holding: true}) || !holder.Revoked {
		t.Fatalf("the holder is shown as %+v", holder)
	}

	must(t, operator.Evict(t.Context(), "/m", first))
	second := b1.token()
	requireLine(t, listed, "[*__REVOKE__:%d b1:%d]", first, second)
	requireRising(t, first, second)
}
