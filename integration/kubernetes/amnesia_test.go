package kubernetes

import (
	"net/http"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func (s *scene) wantStopped(hold coord.Hold) {
	s.Helper()
	if hold.Err() == nil || time.Now().Before(hold.Deadline()) {
		s.Errorf("the lock was granted %v before the first holder's deadline", time.Until(hold.Deadline()))
	}
}

func TestAWaiterOutwaitsAHolderWhoseObjectsAreDeleted(t *testing.T) {
	t.Parallel()
	for name, selector := range map[string]string{"lines": "coord/kind%3Dline", "sessions": "coord/kind%3Dsession", "all": "coord/kind"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
			holder, crash := s.openMortal()
			hold, mutex := s.Lock(holder, "/lock"), s.open(brief).Mutex("/lock")
			locked := make(chan error, 1)
			s.Go(func() { locked <- fixture.ErrOf(mutex.Lock(s.Ctx)) })
			s.AwaitLine(mutex, 2)
			crash()
			s.Must(s.Server.API(s.Ctx, http.MethodDelete, testserver.LeasesPath(s.scope)+"?labelSelector="+selector, nil, nil))
			s.Must(fixture.Receive(s.Fixture, locked, "the lock"))
			s.wantStopped(hold)
		})
	}
}

func TestANewcomerOutwaitsAHolderWhoseSessionIsDeleted(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	holder, crash := s.openMortal()
	hold := s.Lock(holder, "/lock")
	crash()
	s.Must(s.Server.API(s.Ctx, http.MethodDelete, testserver.LeasesPath(s.scope)+"?labelSelector=coord/kind%3Dsession", nil, nil))
	s.Must(fixture.ErrOf(s.open(lasting).Mutex("/lock").TryLock(s.Ctx)))
	s.wantStopped(hold)
}
