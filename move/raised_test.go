package move_test

import (
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
)

func TestANamespaceMovesOnceItIsRaisedAsHighAsThoseThatOverlapIt(t *testing.T) {
	for _, name := range []string{"inside", "around"} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(s *scene) {
				url, path := rootOf(s.from)+unpassed[name].namespace, unpassed[name].prefix+"/job"
				s.Must(fixture.ErrOf(move.RaiseTokens(s.Ctx, move.Side{URL: url}, 1000)))
				s.wantText(s.move().Start(s.Ctx, move.Options{}), move.ErrConflict, "coord tokens raise --above 1000")

				s.Must(fixture.ErrOf(move.RaiseTokens(s.Ctx, move.Side{URL: s.from}, 1000)))
				other := s.OpenURL(url)
				before := s.lock(other, path)
				s.Must(before.Release())
				s.start()
				s.mustSwitch()
				s.WantErr(s.tryLock(other, path), coord.ErrMoved)
				if after := s.lock(s.OpenURL(s.to), "/sub/job"); after.Token() <= before.Token() {
					t.Errorf("the token %d follows %d", after.Token(), before.Token())
				}
			})
		})
	}
}

func TestErrorsSayWhatAnOverlappingNamespaceMustDo(t *testing.T) {
	inBubble(t, func(s *scene) {
		around := s.OpenURL(rootOf(s.from))
		hold := s.lock(around, "/old/job")
		s.start()
		s.wantStraggler(fixture.ErrOf(s.trySwitch()), "until a switch succeeds or the move is aborted")
		s.Must(hold.Release())
		s.mustSwitch()
		s.wantText(s.tryLock(around, "/old/job"), coord.ErrMoved, s.to, `take "/old" off the front of each path`)
		s.wantText(fixture.ErrOf(s.TryOpenURL(s.from+"/sub")), coord.ErrMoved, s.to, `put "/sub" in front of each path`)
	})
}
