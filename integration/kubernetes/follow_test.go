package kubernetes

import (
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// atShortNotice has a switch wait less, and the scene's sessions read the signpost more often.
func (s *scene) atShortNotice() *scene {
	s.Ctx = signpost.WithNotice(s.Ctx, time.Second)
	return s
}

func TestASessionThatUsesNodesIsNotReadyForKubernetes(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart().atShortNotice()
	from, to := testserver.Shared(t, testserver.Etcd).URL(s.Namespace), s.urlAt(s.Server.Addr(), "/app")
	m := s.move(from, to)
	s.Must(m.Start(s.Ctx, move.Options{}))
	s.Must(fixture.ErrOf(s.OpenURL(from+" to "+to).Nodes().Create(s.Ctx, "/member", nil, coord.Ephemeral)))
	if _, err := m.Switch(s.Ctx, move.Options{}); err == nil || !strings.Contains(err.Error(), "it uses nodes, and the backend of TO has none") {
		t.Errorf("the switch gave the error %v", err)
	}
}

func TestOverlappingNamespacesAreRefusedThePathsOfAMove(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart().atShortNotice()
	at := func(namespace string) string { return s.urlAt(s.Server.Addr(), namespace, lasting) }
	around, inside := s.OpenURL(at("")), s.OpenURL(at("/old/sub"))
	m := s.move(at("/old"), at("/new"))
	s.Must(m.Start(s.Ctx, move.Options{}))
	s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})))
	s.WantErr(fixture.ErrOf(inside.Mutex("/job").TryLock(s.Ctx)), coord.ErrMoved)
	s.WantErr(fixture.ErrOf(s.TryOpenURL(at("/new/sub"))), coord.ErrMoved)
	for _, path := range []string{"/old/job", "/new/job"} {
		s.WantErr(fixture.ErrOf(around.Mutex(path).TryLock(s.Ctx)), coord.ErrMoved)
	}
	s.Lock(around, "/job")
}
