package compat

import (
	"errors"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/move"
)

func TestMoveBesideAReleasedHolder(t *testing.T) {
	scenario(moved).runOneWay(t, firstRelease, everyBackend...)
}

// moved has today's library move a namespace in which a holds a lock. Until the switch
// nothing changes for anybody, and the switch does not go ahead beside a.
func moved(t *testing.T, a, b *peer) {
	line := b.watch("observe mutex /m", "[]")
	first := a.hold("lock mutex /m a1")
	url := a.url + " to " + memory.NewURL() + "/app"
	m, err := move.Parse(url)
	must(t, err)
	must(t, m.Start(t.Context(), move.Options{}))
	moving, err := coord.Open(t.Context(), url)
	must(t, err)
	defer moving.Close()
	if _, err := moving.Mutex("/m").TryLock(t.Context()); !errors.Is(err, coord.ErrLocked) {
		t.Fatalf("TryLock beside a holder gave %v", err)
	}
	line.reaches("[*a1]")
	requireLine(t, agreed(a, b, "participants mutex /m"), "[*a1:%d]", first)

	b.stop() // Today's plain session would stop the switch by itself.
	_, err = m.Switch(t.Context(), move.Options{})
	if _, ok := errors.AsType[*move.StragglerError](err); !ok || !strings.Contains(err.Error(), `"a1" at "/m"`) {
		t.Fatalf("Switch beside a holder gave %v", err)
	}
}
