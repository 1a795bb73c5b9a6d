package zookeeper

import (
	"errors"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// awaitRefusal returns the error of Open. A host that is slow is compared only afterwards.
func (s scene) awaitRefusal(addrs ...string) error {
	s.Helper()
	session, err := s.TryOpenURL(s.Server.URLAt(addrs, s.Namespace))
	s.Eventually("a refusal", func() bool {
		if err == nil {
			err = session.Nodes().Delete(s.Ctx, "/absent")
		}
		if errors.Is(err, coord.ErrNoNode) {
			err = nil
		}
		return err != nil
	})
	return err
}

func TestHostsOfTwoEnsemblesAreRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{Cluster: true}))
	s = scene{s.Within(30 * time.Second)}
	members, stranger := s.Server.Addrs(), testserver.Shared(t, testserver.ZooKeeper).Addr()
	s.Lock(s.OpenAt(members), "/lock")
	for _, addrs := range [][]string{{members[0], stranger}, append([]string{stranger}, members...)} {
		err := s.awaitRefusal(addrs...)
		s.WantErr(err, coord.ErrRefused, stranger)
	}
}

// Two new servers have the same zxids, and the same server id.
func TestTwoNewServersAreRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{}))
	s = scene{s.Within(30 * time.Second)}
	other := testserver.New(t, testserver.ZooKeeper, testserver.Options{}).Addr()
	err := s.awaitRefusal(s.Server.Addr(), other)
	s.WantErr(err, coord.ErrRefused, s.Server.Addr())
	s.WantErr(err, coord.ErrRefused, other)

	// A silent host stops no Open, and is compared once it answers.
	proxy := fixture.Proxy(t, other)
	proxy.Drop(faultproxy.Both)
	session := s.OpenAt([]string{s.Server.Addr(), proxy.Addr()})
	s.Lock(session, "/lock")
	proxy.Heal()
	s.Eventually("a refusal", func() bool { return errors.Is(session.Nodes().Delete(s.Ctx, "/absent"), coord.ErrRefused) })
	s.WantErr(fixture.ErrOf(session.Mutex("/other").TryLock(s.Ctx)), coord.ErrRefused, proxy.Addr())
}

func TestNothingIsGrantedWhileAForgottenHolderMayGoOn(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"wipe", "restore"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.New(t, testserver.ZooKeeper, testserver.Options{Args: []string{"maxSessionTimeout=10000"}}))
			// A wipe ends the rival's lease, which is short. A restore keeps it.
			timeout := map[string]time.Duration{"wipe": 3 * time.Second, "restore": 10 * time.Second}[name]
			rival, proxy := s.Open(coord.WithSessionTimeout(timeout)), fixture.Proxy(t, s.Server.Addr())
			forget, err := s.Server.BackUpZooKeeper(t.TempDir())
			s.Must(err)
			if name == "wipe" {
				forget = s.Server.Wipe
			}
			for range 10 { // The new server must not catch up at once.
				s.Must(s.Lock(rival, "/busy").Release())
			}
			hold := s.Lock(s.OpenAt([]string{proxy.Addr()}, coord.WithSessionTimeout(10*time.Second)), "/lock")
			proxy.Drop(faultproxy.Both)
			s.Must(forget())

			s.Eventually("the rival's turn", func() bool { return fixture.ErrOf(rival.Mutex("/lock").Lock(s.Ctx)) == nil })
			if hold.Err() == nil {
				t.Error("two hold the lock")
			}
		})
	}
}
