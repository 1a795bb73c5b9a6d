package move_test

import (
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
)

func TestIfUnchangedTellsACopyFromItsOriginalAndItsSuccessor(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		session := s.OpenURL(s.pair())
		set := func(node coord.Node) (int64, error) {
			return session.Nodes().Set(s.Ctx, "/n", nil, coord.IfUnchanged(node))
		}
		s.create(session, "/n", "data")
		original := s.get(session, "/n")
		s.mustSwitch()
		s.WantErr(fixture.ErrOf(set(original)), coord.ErrBadVersion)

		for range 2 { // the copy, and then a new node
			node := s.get(session, "/n")
			if version, err := set(node); err != nil || version != node.Version+1 {
				t.Fatalf("setting %+v gave the version %d and the error %v", node, version, err)
			}
			var txn coord.Txn
			txn.Delete("/n", coord.IfUnchanged(s.get(session, "/n")))
			s.Must(fixture.ErrOf(session.Nodes().Transact(s.Ctx, txn)))
			s.create(session, "/n", "new")
			s.WantErr(fixture.ErrOf(set(node)), coord.ErrBadVersion)
		}
	})
}
