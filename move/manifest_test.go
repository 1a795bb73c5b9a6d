package move_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/stepper"
)

// stepsThatLeaveCopies are those of a switch from its claim of TO up to its commit.
var stepsThatLeaveCopies = slices.Concat(
	stepper.Around("pages", "nodes", "FROM stopping", "last pages", "last nodes", "TO prepared", "no pages"), []string{"before FROM moved"})

// failSwitchAt leaves copies on TO that FROM no longer has.
func (s *scene) failSwitchAt(step string) *ledger {
	s.start()
	l := s.newLedger()
	_ = s.freezeAt(step, switchCommand, l.workBeforeThePause()).end(true)
	time.Sleep(2 * timeout)
	l.work()
	return l
}

func TestOnlyCopiesAreDeletedAfterASwitchHasFailed(t *testing.T) {
	for _, step := range stepsThatLeaveCopies {
		t.Run(step, func(t *testing.T) {
			inBubble(t, func(s *scene) {
				l := s.failSwitchAt(step)
				other := s.bare(s.to)
				s.create(other, "/team2/orders", "theirs")
				s.create(other, "/n3-kept", "theirs, where FROM has one too")
				s.wantText(fixture.ErrOf(s.trySwitch()), move.ErrConflict, "/n3-kept", "abort")
				s.Must(s.move().Abort(s.Ctx))
				s.wantTree(other, map[string]string{"/team2": "", "/team2/orders": "theirs", "/n3-kept": "theirs, where FROM has one too"})
				s.wantTree(l.session, l.want)
			})
		})
	}
}

func TestASwitchAfterOneThatFailedLeavesNoManifest(t *testing.T) {
	for _, step := range stepsThatLeaveCopies {
		t.Run(step, func(t *testing.T) {
			inBubble(t, func(s *scene) {
				l := s.failSwitchAt(step)
				_ = s.freezeAt("after nodes", switchCommand, func(string) {}).end(true)
				s.mustSwitch()
				l.check()
			})
		})
	}
}

func TestAbortKeepsACopyThatAnotherClientHasUsed(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.failSwitchAt("after FROM stopping")
		other := s.bare(s.to)
		s.create(other, "/n1/child", "theirs")
		s.Must(fixture.ErrOf(other.Nodes().Set(s.Ctx, "/n1-kept", []byte("theirs"))))
		s.Must(s.move().Abort(s.Ctx))
		s.wantTree(other, map[string]string{"/n1": "1", "/n1/child": "theirs", "/n1-kept": "theirs"})
	})
}

func TestASwitchCommitsNoCopyThatAnotherClientHasChanged(t *testing.T) {
	for name, change := range map[string]func(context.Context, coord.Nodes) error{
		"set": func(ctx context.Context, n coord.Nodes) error {
			return fixture.ErrOf(n.Set(ctx, "/n1", []byte("theirs")))
		},
		"delete": func(ctx context.Context, n coord.Nodes) error { return n.Delete(ctx, "/n1") },
		"create": func(ctx context.Context, n coord.Nodes) error { return fixture.ErrOf(n.Create(ctx, "/n1/theirs", nil)) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(s *scene) {
				s.start()
				l, other := s.newLedger(), s.bare(s.to)
				_, err := s.move().Switch(s.Ctx, move.Options{Progress: func(p move.Progress) {
					if p.Phase == move.Stopping && change != nil {
						s.Must(change(s.Ctx, other.Nodes()))
						change = nil
					}
				}})
				s.wantText(err, move.ErrConflict, "/n1")
				l.check()
			})
		})
	}
}

func TestAManifestOfSeveralPages(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.with(s.from, func(plain coord.Session) {
			for first := 0; first < 34_000; first += 10 {
				var txn coord.Txn
				for n := range 10 {
					txn.Create(fmt.Sprint("/n", first+n), nil)
				}
				s.Must(fixture.ErrOf(plain.Nodes().Transact(s.Ctx, txn)))
			}
		})
		s.start()
		_ = s.freezeAt("before FROM stopping", switchCommand, func(string) {}).end(true)
		s.Must(s.move().Abort(s.Ctx))
		s.wantTree(s.bare(s.to), map[string]string{})
	})
}
