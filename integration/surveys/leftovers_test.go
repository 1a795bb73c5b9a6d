package surveys

import (
	"fmt"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestARevokedIDGoesWithItsEntry(t *testing.T) {
	for name, setUp := range map[string]struct {
		kind   testserver.Kind
		params []string
	}{
		"etcd":         {kind: testserver.Etcd},
		"consul":       {kind: testserver.Consul},
		"native_locks": {testserver.Consul, []string{"native_locks=true"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, setUp.kind))
			holder, operator, kept := s.OpenURL(s.URL(setUp.params...)), s.Open(), s.SideKeys()
			for i, end := range []func(path string, hold coord.Hold) error{
				func(_ string, hold coord.Hold) error { return hold.Release() },
				func(path string, hold coord.Hold) error { return operator.Evict(s.Ctx, path, hold.Token()) },
				func(string, coord.Hold) error { return holder.Close() },
			} {
				path := fmt.Sprint("/lock", i)
				hold := s.LockAsHolder(holder, path)
				s.Revoke(operator, path)
				s.Eventually("a key beside the entry", func() bool { return kept() > 0 })
				s.Must(end(path, hold))
				fixture.AwaitEqual(s.Fixture, "keys left", 0, kept)
			}
		})
	}
}

func TestAgeCountsFromAJoinWhoseReplyWasLost(t *testing.T) {
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		s := newScene(t, testserver.Shared(t, kind))
		operator, proxy := s.Open(), fixture.Proxy(t, s.Server.Addr())
		holder := s.OpenAt([]string{proxy.Addr()}, coord.WithRetryPolicy(coord.RetryForever(50*time.Millisecond)))
		s.LockAsHolder(holder, "/lock/beside") // So the next request is the one that makes an entry.
		proxy.Drop(faultproxy.Replies)
		locked := make(chan error, 1)
		s.Go(func() { locked <- fixture.ErrOf(holder.Mutex("/lock").Lock(s.Ctx)) })
		s.AwaitLine(operator.Mutex("/lock"), 1)
		joinedBy := time.Now()
		proxy.Refuse()
		time.Sleep(2 * time.Second) // The outage is to be longer than an age may be off.
		proxy.Heal()
		s.Must(fixture.Receive(s.Fixture, locked, "the lock"))

		s.AwaitAges(operator, "/", 2)
		if since := s.Locks(operator, "/")[0].Entries[0].Since; since.After(joinedBy.Add(time.Second)) {
			t.Errorf("the entry is said to have joined at %v, but was there at %v", since, joinedBy)
		}
	})
}
