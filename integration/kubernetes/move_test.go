package kubernetes

import (
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func (s *scene) move(from, to string) *move.Move {
	m, err := move.Parse(from + " to " + to)
	s.Must(err)
	return m
}

// startWithMortal starts a move from /app on Kubernetes, and opens a moving session
// that reaches Kubernetes until crash.
func (s *scene) startWithMortal(from, to string) (_ *move.Move, _ coord.Session, crash func()) {
	s.Helper()
	m := s.move(from, to)
	s.Must(m.Start(s.Ctx, move.Options{}))
	proxy := fixture.Proxy(s, s.Server.Addr())
	session := s.OpenURL(s.urlAt(proxy.Addr(), "/app", brief) + " to " + to)
	s.Cleanup(proxy.Heal)
	return m, session, proxy.Refuse
}

// switchUnder has a holder let go for a switch, and returns its next hold.
func (s *scene) switchUnder(m *move.Move, session coord.Session) coord.Hold {
	s.Helper()
	before := s.Lock(session, "/jobs/billing")
	s.Go(func() {
		<-before.Context().Done()
		_ = before.Release() // It reports the loss.
	})
	s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})))
	after := s.Lock(session, "/jobs/billing")
	if after.Token() <= before.Token() {
		s.Errorf("the token %d follows %d", after.Token(), before.Token())
	}
	return after
}

func TestMoveToKubernetes(t *testing.T) {
	t.Parallel()
	for _, kind := range []testserver.Kind{testserver.ZooKeeper, testserver.Etcd} {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart().atShortNotice()
			from, to := testserver.Shared(t, kind).URL(s.Namespace), s.urlAt(s.Server.Addr(), "/app")
			m, old := s.move(from, to), s.OpenURL(from)
			s.Lock(old, "/jobs/billing")

			s.Must(fixture.ErrOf(old.Nodes().Create(s.Ctx, "/config", []byte("data"))))
			err := m.Start(s.Ctx, move.Options{})
			if s.WantErr(err, move.ErrConflict); !strings.Contains(err.Error(), `FROM has nodes, such as "/config", and the backend of TO cannot take any`) {
				t.Errorf("the error %q does not say why", err)
			}

			s.Must(old.Nodes().Delete(s.Ctx, "/config"))
			s.Must(m.Start(s.Ctx, move.Options{}))
			s.Must(old.Close())
			s.switchUnder(m, s.OpenURL(from+" to "+to))
			s.WantErr(fixture.ErrOf(s.OpenURL(to).Mutex("/jobs/billing").TryLock(s.Ctx)), coord.ErrLocked)
		})
	}
}

func TestMoveFromKubernetesWaitsOutTheDead(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart().atShortNotice()
	from, to := s.urlAt(s.Server.Addr(), "/app", lasting), testserver.Shared(t, testserver.Etcd).URL(s.Namespace)
	m, dead, crash := s.startWithMortal(from, to)
	s.Lock(dead, "/other")
	s.Eventually("the session to be ready", func() bool {
		status, err := m.Status(s.Ctx)
		return err == nil && len(status.Sessions) == 1 && status.Sessions[0].Ready
	})
	crash()
	s.switchUnder(m, s.OpenURL(from+" to "+to))
}

func TestTheDeadStopNoStartAndNoRaise(t *testing.T) {
	t.Parallel()
	for name, command := range map[string]func(s *scene, url string) error{
		"Start": func(s *scene, url string) error {
			return s.move(testserver.Shared(s, testserver.Etcd).URL(s.Namespace), url).Start(s.Ctx, move.Options{AllowRoot: true})
		},
		"RaiseTokens": func(s *scene, url string) error {
			return fixture.ErrOf(move.RaiseTokens(s.Ctx, move.Side{URL: url}, 1<<40))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart().atShortNotice()
			dead, crash := s.openMortal()
			hold := s.Lock(dead, "/lock")
			crash()
			s.awaitLongDead(dead, hold)
			s.Must(command(s, s.urlAt(s.Server.Addr(), "", lasting)))
		})
	}
}

func TestTheDeadOfAnAbortedMoveStopNoRaise(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart().atShortNotice()
	from, to := s.urlAt(s.Server.Addr(), "/app", lasting), testserver.Shared(t, testserver.Etcd).URL(s.Namespace)
	m, dead, crash := s.startWithMortal(from, to)
	hold := s.Lock(dead, "/lock")
	crash()
	s.Must(m.Abort(s.Ctx))
	s.awaitLongDead(dead, hold)

	raised, err := move.RaiseTokens(s.Ctx, move.Side{URL: from}, 1<<40)
	if s.Must(err); !raised {
		s.Errorf("the tokens were not raised")
	}
}
