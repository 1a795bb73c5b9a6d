//go:build unix

package moves

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// withinEachKind moves between two namespaces of one server. Each has a parent to itself.
func withinEachKind(t *testing.T, test func(*scene)) {
	t.Parallel()
	fixture.OnEach(t, append(testserver.Kinds(), testserver.Postgres), func(t *testing.T, kind testserver.Kind) {
		s := between(t, kind, kind)
		s.Namespace += "/app"
		s.to.Namespace += "/app"
		test(s)
	})
}

func urlAround(side *fixture.Fixture) string {
	return side.Server.URL(strings.TrimSuffix(side.Namespace, "/app"))
}

func (s *scene) tryLock(session coord.Session, path string) error {
	return fixture.ErrOf(session.Mutex(path).TryLock(s.Ctx))
}

func (s *scene) wantStraggler(text string) {
	s.Helper()
	_, err := s.move().Switch(s.Ctx, move.Options{})
	if _, ok := errors.AsType[*move.StragglerError](err); !ok || !strings.Contains(err.Error(), text) {
		s.Fatalf("the switch gave the error %v, want a straggler with %q", err, text)
	}
}

func TestASessionFromBeforeTheStartStopsTheSwitch(t *testing.T) {
	withinEachKind(t, func(s *scene) {
		early := s.Open()
		hold, err := early.Mutex("/job").Lock(s.Ctx)
		s.Must(err)
		s.start()
		s.Within(20*time.Second).Eventually("the session to show", func() bool { return len(s.status().Sessions) == 1 })
		s.Must(hold.Release())
		s.wantStraggler("its URL is plain")
		s.create(early, "/n", "")
		s.Must(early.Close())
		s.mustSwitch()
		s.Must(fixture.ErrOf(s.to.Open().Nodes().Get(s.Ctx, "/n")))
	})
}

func TestASessionThatIsCutOffThroughTheSwitchIsRefused(t *testing.T) {
	withinEachKind(t, func(s *scene) {
		r := s.newRoute(longTimeout)
		early := s.OpenURL(r.fromURL, coord.WithRetryPolicy(coord.RetryForever(20*time.Millisecond)))
		r.from.Drop(faultproxy.Both)
		s.start()
		s.mustSwitch()
		r.from.Heal()
		s.WantErr(s.tryLock(early, "/job"), coord.ErrMoved)
		s.WantErr(fixture.ErrOf(early.Nodes().Create(s.Ctx, "/n", nil)), coord.ErrMoved)
	})
}

func TestASessionOnTOFromBeforeTheStartHasTheNewTokens(t *testing.T) {
	withinEachKind(t, func(s *scene) {
		const base = move.MaxAbove
		s.Must(fixture.ErrOf(move.RaiseTokens(s.Ctx, move.Side{URL: s.URL()}, base)))
		early := s.to.Open()
		s.start()
		s.mustSwitch()
		s.Eventually("a lock on TO", func() bool {
			hold, err := early.Mutex("/job").Lock(s.Ctx)
			if err == nil && hold.Token() <= base {
				s.Fatalf("the token is %d", hold.Token())
			}
			return err == nil
		})
	})
}

func TestAnOpenSessionFollowsARaise(t *testing.T) {
	withinEachKind(t, func(s *scene) {
		const base = move.MaxAbove
		session := s.Open()
		s.Must(fixture.ErrOf(move.RaiseTokens(s.Ctx, move.Side{URL: s.URL()}, base)))
		hold, err := session.Mutex("/job").Lock(s.Ctx)
		if s.Must(err); hold.Token() <= base {
			s.Errorf("the token is %d", hold.Token())
		}
	})
}

func TestOverlappingNamespacesAreRefusedThePathsOfAMove(t *testing.T) {
	withinEachKind(t, func(s *scene) {
		sides := []*fixture.Fixture{s.Fixture, s.to}
		var inside, around []coord.Session
		for _, side := range sides {
			inside = append(inside, s.OpenURL(side.Server.URL(side.Namespace+"/sub")))
			around = append(around, s.OpenURL(urlAround(side)))
		}
		s.create(around[0], "/app/n", "data")
		unrelated, err := around[0].Mutex("/apple/job").Lock(s.Ctx)
		s.Must(err)
		s.start()
		s.mustSwitch()

		for i, side := range sides {
			s.WantErr(s.tryLock(inside[i], "/job"), coord.ErrMoved)
			s.WantErr(fixture.ErrOf(s.TryOpenURL(side.Server.URL(side.Namespace+"/sub"))), coord.ErrMoved)
			for _, session := range []coord.Session{around[i], s.OpenURL(urlAround(side))} {
				s.WantErr(s.tryLock(session, "/app/job"), coord.ErrMoved)
				s.WantErr(fixture.ErrOf(session.Nodes().Set(s.Ctx, "/app/n", nil)), coord.ErrMoved)
				s.create(session, "/other-", "", coord.Sequential)
			}
		}
		s.Must(unrelated.Release())
		s.Eventually("the old data to be refused", func() bool {
			return errors.Is(fixture.ErrOf(around[0].Nodes().Get(s.Ctx, "/app/n")), coord.ErrMoved)
		})
		s.Must(fixture.ErrOf(around[1].Nodes().Get(s.Ctx, "/app/n")))
	})
}

func TestASessionWithNoNamespaceIsRefusedThePathsOfAMove(t *testing.T) {
	withinEachKind(t, func(s *scene) {
		s.start()
		s.mustSwitch()
		root := s.OpenURL(s.Server.URL(""))
		for _, namespace := range []string{s.Namespace, s.to.Namespace} {
			s.WantErr(s.tryLock(root, namespace+"/job"), coord.ErrMoved)
		}
	})
}

func TestASessionWhoseMarginDoesNotFitTOIsNotReady(t *testing.T) {
	t.Parallel()
	s := between(t, testserver.Etcd, testserver.ZooKeeper)
	s.start()
	s.OpenURL(s.URL()+" to "+s.to.URL(), coord.WithSessionTimeout(24*time.Hour), coord.WithStopMargin(8*time.Hour))
	s.wantStraggler("its stop margin, 8h0m0s, is more than a third of the session timeout that TO grants")
}
