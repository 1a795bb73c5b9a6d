package security

import (
	"testing"

	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/secured"
)

func TestLocksNeedsOnlyRead(t *testing.T) {
	t.Parallel()
	secured.OnShared(t, allKinds, func(s secured.Scene) {
		a := s.NewAccount()
		holder, operator := s.Connect(s.URLOf(a)), s.Connect(s.URLOf(a))
		hold := s.LockAsHolder(holder, secured.Path)
		s.Eventually("the holder's age", func() bool { return !s.Holder(operator, "/").Since.IsZero() })

		a.Limit(secured.ReadOnly)
		s.Denied("Evict", operator.Evict(s.Ctx, secured.Path, hold.Token()), a.Secret)
		if got := s.Holder(operator, "/"); got.ID != "holder" || got.Since.IsZero() {
			s.Errorf("the holder is shown as %+v", got)
		}

		a.Limit(secured.NoAccess)
		for _, prefix := range []string{"/", secured.Path} {
			s.Denied("Locks", fixture.ErrOf(operator.Locks(s.Ctx, prefix)), a.Secret)
		}
		s.Denied("Evict", operator.Evict(s.Ctx, secured.Path, hold.Token()), a.Secret)
	})
}
