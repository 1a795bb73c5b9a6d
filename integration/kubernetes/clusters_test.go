package kubernetes

import (
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// awaitFailedOpen tries again, since on a busy machine a host's answer can come too late for Open.
func (s *scene) awaitFailedOpen(hosts []string) (err error) {
	s.Eventually("Open to fail", func() bool {
		var session coord.Session
		if session, err = s.TryOpenURL(s.Server.URLAt(hosts, s.Namespace)); err == nil {
			_ = session.Close()
		}
		return err != nil
	})
	return err
}

// copyMarkerTo gives another cluster this one's identity, as a snapshot of etcd would.
func (s *scene) copyMarkerTo(other *testserver.Server) {
	const key = "/registry/leases/" + testserver.Account + "/coord-cluster-id"
	from, err := s.Server.Behind().EtcdClient()
	s.Must(err)
	defer from.Close()
	to, err := other.Behind().EtcdClient()
	s.Must(err)
	defer to.Close()
	marker, err := from.Get(s.Ctx, key)
	s.Must(err)
	s.Must(fixture.ErrOf(to.Put(s.Ctx, key, string(marker.Kvs[0].Value))))
}

// The parts share a second cluster, which is slow to start.
func TestBesideAnotherCluster(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	other := testserver.New(t, testserver.Kubernetes, testserver.Options{})

	t.Run("HostsOfBothAreRefused", func(t *testing.T) {
		s := &scene{Fixture: fixture.New(t, s.Server, time.Minute)}
		late := fixture.Proxy(t, other.Addr())
		hosts := []string{s.Server.Addr(), late.Addr()}
		late.Refuse()
		hold := s.Lock(s.OpenAt(hosts, coord.WithSessionTimeout(4*time.Second)), "/lock")
		late.Heal()
		fixture.Receive(s.Fixture, hold.Context().Done(), "the end of the hold")
		s.wantRefusal(s.awaitFailedOpen(hosts), hosts...)
	})

	t.Run("AnOutageLeadsToNoOther", func(t *testing.T) {
		s := &scene{Fixture: fixture.New(t, s.Server, time.Minute)}
		ours, theirs := fixture.Proxy(t, s.Server.Addr()), fixture.Proxy(t, other.Addr())
		theirs.Refuse()
		session := s.OpenAt([]string{ours.Addr(), theirs.Addr()}, coord.WithSessionTimeout(4*time.Second),
			coord.WithConnectTimeout(4*time.Second), coord.WithRetryPolicy(coord.RetryNTimes(0, 0)))
		hold := s.Lock(session, "/lock")
		ours.Refuse()
		theirs.Heal()
		fixture.Receive(s.Fixture, hold.Context().Done(), "the end of the hold")
		if _, err := session.Mutex("/lock").Lock(s.Ctx); err == nil || !strings.Contains(err.Error(), "different clusters") {
			t.Errorf("Lock has returned %v", err)
		}
	})

	t.Run("ACopyIsRefused", func(t *testing.T) {
		s := &scene{Fixture: fixture.New(t, s.Server, time.Minute)}
		s.OpenAt([]string{s.Server.Addr(), fixture.Proxy(t, s.Server.Addr()).Addr()})
		s.copyMarkerTo(other)
		hosts := []string{s.Server.Addr(), other.Addr()}
		s.wantRefusal(s.awaitFailedOpen(hosts), append(hosts, "another cluster")...)
	})

	t.Run("ASessionOutwaitsAHolderThatARestoreForgot", func(t *testing.T) {
		s := &scene{Fixture: fixture.New(t, other, 2*time.Minute)}
		restore, err := other.Behind().BackUp()
		s.Must(err)
		s.Options = []coord.Option{coord.WithSessionTimeout(15 * time.Second)}
		toHolder := fixture.Proxy(t, other.Addr())
		hold, rival := s.Lock(s.OpenAt([]string{toHolder.Addr()}), "/lock"), s.Open()
		toHolder.Refuse()
		s.Must(other.Members()[0].Kill())
		s.Must(restore())
		s.Must(other.StartAll())
		s.Lock(rival, "/lock")
		s.wantStopped(hold)
	})
}
