//go:build unix

package moves

import (
	"context"
	"fmt"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/etcd"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func (s *scene) awaitLetGo(side string, proxy *faultproxy.Proxy) {
	s.Helper()
	fixture.AwaitEqual(s.Within(20*time.Second), "the connections to "+side, 0, func() int { return proxy.Stats().Open })
}

// holdUntilAsked takes a lock, and releases it when its context ends.
func (s *scene) holdUntilAsked(session coord.Session, path string) {
	s.Helper()
	hold, err := session.Mutex(path).Lock(s.Ctx)
	s.Must(err)
	context.AfterFunc(hold.Context(), func() { _ = hold.Release() })
}

func TestASessionIsConnectedOnlyToTheSideThatItNeeds(t *testing.T) {
	withinEachKind(t, func(s *scene) {
		s.start()
		r := s.newRoute(longTimeout)
		session := s.OpenURL(r.pair())
		s.holdUntilAsked(session, "/job")
		s.awaitReady(1)
		s.awaitLetGo("TO, once it is checked", r.to)

		s.Must(s.move().Abort(s.Ctx))
		s.holdUntilAsked(s.OpenURL(r.pair()), "/other")
		s.awaitLetGo("TO, after an abort", r.to)

		s.start()
		s.awaitReady(2)
		s.mustSwitch()
		s.holdUntilAsked(session, "/job")
		s.awaitLetGo("FROM, after the commit", r.from)

		r.to.Delay(100 * time.Millisecond) // So FROM is asked too.
		asked := r.from.Stats().Accepted
		s.OpenURL(r.pair())
		if r.to.Delay(0); r.from.Stats().Accepted == asked {
			s.Fatal("the late session has not asked FROM")
		}
		s.awaitLetGo("FROM, by a late session", r.from)
	})
}

func TestAFROMThatHasFallenSilentIsLetGo(t *testing.T) {
	withinEachKind(t, func(s *scene) {
		s.start()
		r := s.newRoute(shortTimeout)
		session := s.OpenURL(r.pair())
		s.awaitReady(1)
		r.from.Drop(faultproxy.Both)
		s.Cleanup(r.from.Heal)
		s.mustSwitch()
		s.holdUntilAsked(session, "/job")
		s.awaitLetGo("FROM", r.from)
	})
}

func TestAPlainSessionLetsGoOfANamespaceThatHasMoved(t *testing.T) {
	withinEachKind(t, func(s *scene) {
		r := s.newRoute(longTimeout)
		early := s.OpenURL(r.fromURL, coord.WithRetryPolicy(coord.RetryForever(20*time.Millisecond)))
		r.from.Drop(faultproxy.Both)
		s.start()
		s.mustSwitch()
		r.from.Heal()
		s.WantErr(s.tryLock(early, "/job"), coord.ErrMoved)
		s.awaitLetGo("FROM", r.from)
		s.WantErr(s.tryLock(early, "/job"), coord.ErrMoved)
	})
}

func TestAFleetMovesWithinAPostgreSQLThatHasNoRoomForBothSides(t *testing.T) {
	t.Parallel()
	server := testserver.New(t, testserver.Postgres, testserver.Options{})
	s := newScene(t, server, server)
	s.Must(server.SQL(s.Ctx, "postgres", "ALTER SYSTEM SET max_connections = 100"))
	s.Must(server.Restart())
	s.start()
	workers := make([]coord.Session, 18)
	for i := range workers {
		workers[i] = s.OpenURL(s.pair())
		s.holdUntilAsked(workers[i], fmt.Sprint("/job", i))
		s.awaitReady(i + 1)
	}
	s.mustSwitch()
	for i, worker := range workers {
		s.holdUntilAsked(worker, fmt.Sprint("/job", i))
	}
}

func TestNoGoroutineStaysBehindOnFROM(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, append(testserver.Kinds(), testserver.Postgres), func(t *testing.T, kind testserver.Kind) {
		s, to := between(t, kind, kind), memory.NewURL()+"/app"
		m := move.New(move.Side{URL: s.URL(longTimeout)}, move.Side{URL: to})
		s.Must(m.Start(s.Ctx, move.Options{}))
		// Consul's sessions share their connections to an address, so this one gets an address of its own.
		from := s.Server.URLAt([]string{fixture.Proxy(t, s.Server.Addr()).Addr()}, s.Namespace)
		var session coord.Session
		pprof.Do(s.Ctx, pprof.Labels("test", t.Name()), func(context.Context) { session = s.OpenURL(from + " to " + to) })
		if len(clientGoroutines(t)) == 0 {
			s.Fatal("no goroutine of FROM's client is found")
		}
		s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})))
		s.holdUntilAsked(session, "/job")
		fixture.AwaitEqual(s.Within(20*time.Second), "the goroutines of FROM's client", "", func() string { return clientGoroutines(t) })
	})
}

// clientGoroutines returns the stacks that have the test's label, and are neither the core's nor package moving's.
func clientGoroutines(t *testing.T) string {
	var profile strings.Builder
	fixture.Must(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	return strings.Join(slices.DeleteFunc(strings.Split(profile.String(), "\n\n"), func(stack string) bool {
		return !strings.Contains(stack, t.Name()) || strings.Contains(stack, "/internal/core.") || strings.Contains(stack, "/internal/moving.")
	}), "\n\n")
}

func TestABorrowedClientOutlastsItsSide(t *testing.T) {
	t.Parallel()
	s := between(t, testserver.Etcd, testserver.Etcd)
	client, err := s.Server.EtcdClient()
	s.Must(err)
	s.Cleanup(func() { _ = client.Close() })
	m := move.New(move.Side{Driver: etcd.FromClient(client), Namespace: s.Namespace}, move.Side{Driver: etcd.FromClient(client), Namespace: s.to.Namespace})
	s.Must(m.Start(s.Ctx, move.Options{}))
	session := s.OpenDriver(m.Driver())
	s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})))
	s.holdUntilAsked(session, "/job")
	s.Must(fixture.ErrOf(client.Get(s.Ctx, "any")))
}
