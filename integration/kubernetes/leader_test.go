package kubernetes

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/rwlock"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func (s *scene) wantRefusal(err error, phrases ...string) {
	s.Helper()
	s.WantErr(err, coord.ErrRefused)
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			s.Errorf("the error %q does not say %q", err, phrase)
		}
	}
}

func TestClientGoLeadersLockIsRefusedWithoutNativeLocks(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	first, mutex := s.Lock(s.open(), s.Namespace), s.open().Mutex(s.Namespace)
	waited := make(chan error, 1)
	s.Go(func() { waited <- fixture.ErrOf(mutex.Lock(s.Ctx)) })
	s.AwaitLine(mutex, 2)
	theirs := s.startScheduler()
	s.Eventually("client-go to lead", theirs.HasLed)
	s.Must(first.Release())
	s.wantRefusal(fixture.Receive(s.Fixture, waited, "the waiter's answer"), native, s.lease().HolderIdentity)
	s.wantRefusal(fixture.ErrOf(mutex.TryLock(s.Ctx)), native)
	shared, err := rwlock.New(s.open(native), s.Namespace)
	s.Must(err)
	s.wantRefusal(fixture.ErrOf(shared.Reader().Lock(s.Ctx)), "readers")
	s.AwaitLine(mutex, 1) // Only their leader is left.

	s.Must(theirs.Kill()) // It stays in the Lease.
	s.Eventually("the dead leader to stop no lock", func() bool {
		_, err := mutex.TryLock(s.Ctx)
		if !errors.Is(err, coord.ErrRefused) {
			s.Must(err)
		}
		return err == nil
	})
}

func TestALeaderWhoseClockIsBehindIsAlive(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	lease := json.RawMessage(`{"metadata": {"name": "job"},
		"spec": {"holderIdentity": "them", "leaseDurationSeconds": 60, "renewTime": "2001-01-01T00:00:00.000000Z"}}`)
	s.Must(s.Server.API(s.Ctx, http.MethodPost, testserver.LeasesPath(s.scope), lease, nil))
	s.wantRefusal(fixture.ErrOf(s.open().Mutex("/job").TryLock(s.Ctx)), native)
}

func TestEverySplitOfAPathIsOneLock(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	s.Lock(s.open(), "/app/team/a")
	for namespace, path := range map[string]string{"/app": "/team/a", "/app/team/": "/a/"} {
		s.WantErr(fixture.ErrOf(s.OpenURL(s.urlAt(s.Server.Addr(), namespace)).Mutex(path).TryLock(s.Ctx)), coord.ErrLocked)
	}
}
