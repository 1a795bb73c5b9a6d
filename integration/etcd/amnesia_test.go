package etcd

import (
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestASessionOutwaitsAHolderThatTheServerForgot(t *testing.T) {
	t.Parallel()
	for _, loss := range []string{"wipe", "restore", "wipe, and then more writes than before"} {
		t.Run(loss, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.New(t, testserver.Etcd, testserver.Options{}))
			s.Options = []coord.Option{coord.WithSessionTimeout(10 * time.Second)}
			toHolder, toRival := fixture.Proxy(t, s.Server.Addr()), fixture.Proxy(t, s.Server.Addr())
			rival, forget := s.OpenAt([]string{toRival.Addr()}), s.Server.Wipe
			if loss == "restore" {
				var err error
				forget, err = s.Server.BackUp()
				s.Must(err)
			}
			hold := s.Lock(s.OpenAt([]string{toHolder.Addr()}), "/lock")
			s.WantErr(fixture.ErrOf(rival.Mutex("/lock").TryLock(s.Ctx)), coord.ErrLocked)
			toHolder.Drop(faultproxy.Both)
			t.Cleanup(toHolder.Heal)
			toRival.Refuse()
			s.Must(forget())
			if loss != "wipe" && loss != "restore" {
				writer := s.Open()
				for range 10 {
					s.Must(s.Lock(writer, "/other").Release())
				}
			}
			toRival.Heal()
			if s.Lock(rival, "/lock"); hold.Err() == nil || time.Now().Before(hold.Deadline()) {
				t.Errorf("the lock was granted %v before the first holder's deadline", time.Until(hold.Deadline()))
			}
		})
	}
}
