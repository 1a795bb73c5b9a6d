package consul

import (
	"context"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestHostsOfTwoClusters(t *testing.T) {
	t.Parallel()
	other := testserver.New(t, testserver.Consul, testserver.Options{})

	t.Run("are refused", func(t *testing.T) {
		s := newScene(t, testserver.Shared(t, testserver.Consul))
		for _, hosts := range [][]string{{s.addr, other.Addr()}, {other.Addr(), s.addr}} {
			session, err := s.TryOpenURL(s.Server.URLAt(hosts, s.Namespace))
			if err == nil { // On a busy machine, the second host can be taken for a silent one at first.
				s.Eventually("a refusal", func() bool {
					_, err = session.Nodes().Create(s.Ctx, "/n-", nil, coord.Sequential)
					return err != nil
				})
			}
			s.WantErr(err, coord.ErrRefused, s.addr)
			s.WantErr(err, coord.ErrRefused, other.Addr())
		}
	})

	t.Run("do not take over in an outage", func(t *testing.T) {
		s := newScene(t, testserver.Shared(t, testserver.Consul))
		home, foreign := fixture.Proxy(t, s.Server.Addr()), fixture.Proxy(t, other.Addr())
		foreign.Refuse()
		session := s.OpenAt([]string{home.Addr(), foreign.Addr()}, coord.WithSessionTimeout(4*time.Second))
		hold, err := session.Mutex("/lock").Lock(s.Ctx)
		s.Must(err)
		home.Refuse()
		foreign.Heal()
		fixture.Receive(s.Fixture, hold.Context().Done(), "the end of the hold")
		outage, end := context.WithTimeout(s.Ctx, 2*time.Second)
		defer end()
		if _, err := session.Mutex("/lock").Lock(outage); err == nil {
			t.Error("the session has locked on the other cluster")
		}

		foreign.Refuse()
		home.Heal()
		s.Must(fixture.ErrOf(session.Mutex("/later").Lock(s.Ctx)))
	})
}

// The second host has never seen a session of ours, and the last one has ended.
func TestHostThatWasSilentTakesOverAfterALoss(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	first, second := fixture.Proxy(t, s.Server.Addr()), fixture.Proxy(t, s.Server.Addr())
	second.Refuse()
	session := s.OpenAt([]string{first.Addr(), second.Addr()}, coord.WithSessionTimeout(4*time.Second))
	hold, err := session.Mutex("/lock").Lock(s.Ctx)
	s.Must(err)
	first.Refuse()
	s.Must(s.Server.ExpireSession(s.Ctx, s.Namespace, "/lock", hold.Token()))
	second.Heal()
	fixture.Receive(s.Fixture, hold.Context().Done(), "the end of the hold")
	s.Must(fixture.ErrOf(session.Mutex("/lock").Lock(s.Ctx)))
}
