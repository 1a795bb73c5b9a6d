package kubernetes

import (
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/rig/fixture"
	"github.com/coord/coord/internal/rig/testserver"
)

// The parts share a second cluster, which is slow to start.
func TestBesideAnotherCluster(t *testing.T) {
	s := newSharedScene(t)
	other := testserver.New(t, testserver.Kubernetes, testserver.Options{})

	t.Run("HostsOfBothAreRefused", func(t *testing.T) {
		s := &scene{Fixture: fixture.New(t, s.Server, time.Minute)}
		late := fixture.Proxy(t, other.Addr())
		hosts := []string{s.Server.Addr(), late.Addr()}
		late.Refuse()
		hold := s.lock(s.OpenAt(hosts, coord.WithSessionTimeout(4*time.Second)), "/lock")
		late.Heal()
		fixture.Receive(s.Fixture, hold.Context().Done(), "the end of the hold")
		s.Eventually("Open to be refused", func() bool { // On a busy machine, the other host's answer can come too late for it.
			_, err := s.TryOpenURL(s.Server.URLAt(hosts, s.Namespace))
			if err != nil {
				s.wantRefusal(err, hosts...)
			}
			return err != nil
		})
	})

	t.Run("AnOutageLeadsToNoOther", func(t *testing.T) {
		s := &scene{Fixture: fixture.New(t, s.Server, time.Minute)}
		ours, theirs := fixture.Proxy(t, s.Server.Addr()), fixture.Proxy(t, other.Addr())
		theirs.Refuse()
		session := s.OpenAt([]string{ours.Addr(), theirs.Addr()}, coord.WithSessionTimeout(4*time.Second),
			coord.WithConnectTimeout(4*time.Second), coord.WithRetryPolicy(coord.RetryNTimes(0, 0)))
		hold := s.lock(session, "/lock")
		ours.Refuse()
		theirs.Heal()
		fixture.Receive(s.Fixture, hold.Context().Done(), "the end of the hold")
		if _, err := session.Mutex("/lock").Lock(s.Ctx); err == nil || !strings.Contains(err.Error(), "different clusters") {
			t.Errorf("Lock has returned %v", err)
		}
	})

	t.Run("ASessionOutwaitsAHolderThatARestoreForgot", func(t *testing.T) {
		s := &scene{Fixture: fixture.New(t, other, 2*time.Minute)}
		restore, err := other.Behind().BackUp()
		s.Must(err)
		s.Options = []coord.Option{coord.WithSessionTimeout(15 * time.Second)}
		toHolder := fixture.Proxy(t, other.Addr())
		hold, rival := s.lock(s.OpenAt([]string{toHolder.Addr()}), "/lock"), s.Open()
		toHolder.Refuse()
		s.Must(other.Members()[0].Kill())
		s.Must(restore())
		s.Must(other.StartAll())
		s.lock(rival, "/lock")
		s.wantStopped(hold)
	})
}
