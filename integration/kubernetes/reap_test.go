package kubernetes

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/semaphore"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestCutOffHolderIsToldFirst(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	holder, crash := s.openMortal()
	hold := s.Lock(holder, "/lock")
	crash()
	next := s.Lock(s.open(lasting), "/lock")
	if hold.Context().Err() == nil || time.Now().Before(hold.Deadline()) || next.Token() <= hold.Token() {
		t.Errorf("the token %d was granted while %d had until %v", next.Token(), hold.Token(), hold.Deadline())
	}
}

func TestTryLockGetsPastTheLongDead(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	dead, crash := s.openMortal()
	hold := s.Lock(dead, "/lock")
	permits := func(session coord.Session) error {
		pool, err := semaphore.New(session, "/pool", 2)
		s.Must(err)
		return fixture.ErrOf(pool.TryAcquire(s.Ctx, 2))
	}
	s.Must(permits(dead))
	crash()
	s.awaitLongDead(dead, hold)
	s.Must(fixture.ErrOf(s.open(lasting).Mutex("/lock").TryLock(s.Ctx)))
	s.Must(permits(s.open(lasting)))
}

// The holder's clock seems to be years behind, so its lease looks overdue at each renewal.
func TestWrongClockEndsNoLease(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	hold := s.Lock(s.open("session_timeout=8s"), "/lock")
	names, err := s.Server.LeaseNames(s.Ctx, s.scope)
	s.Must(err)
	session := names[slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, "coord-session-") })]
	trier := s.open(lasting)
	for range 2 {
		patch := map[string]map[string]string{"spec": {"renewTime": "2001-01-01T00:00:00.000000Z"}}
		s.Must(s.Server.API(s.Ctx, http.MethodPatch, testserver.LeasesPath(s.scope)+"/"+session, patch, nil))
		s.WantErr(fixture.ErrOf(trier.Mutex("/lock").TryLock(s.Ctx)), coord.ErrLocked)
	}
	s.Must(hold.Release())
}

// The test is not parallel, since a busy API server would use up its patience before anyone dies.
func TestDeadWaitersAreReapedSideBySide(t *testing.T) {
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	const dead = 30 // One timeout for each three would outlast the test's patience.
	proxy := fixture.Proxy(s, s.Server.Addr())
	survivor := s.open(lasting)
	hold := s.Lock(survivor, "/lock")
	for range dead {
		session := s.OpenURL(s.urlAt(proxy.Addr(), "", "session_timeout=10s"))
		s.Go(func() { _, _ = session.Mutex("/lock").Lock(s.Ctx) })
	}
	s.AwaitLine(survivor.Mutex("/lock"), 1+dead)
	proxy.Refuse()
	s.Cleanup(proxy.Heal)
	s.Must(hold.Release())
	s.Lock(survivor, "/lock")
}

func TestObserverAloneSeesADeadLeaderGo(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	holder, crash := s.openMortal()
	s.Lock(holder, "/lock")
	crash()
	s.AwaitLine(s.open(lasting).Mutex("/lock"), 0)
}

// The test is not parallel, since it takes its locks one by one, which is slow on a busy API server.
func TestWhatTheDeadLeaveIsTidiedAway(t *testing.T) {
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	holder, crashHolder := s.openMortal()
	for i := range 120 { // That is more than a page.
		s.Lock(holder, fmt.Sprint("/order/", i))
	}
	idler, crashIdler := s.openMortal()
	crashHolder()
	crashIdler()
	s.Eventually("both to be lost", func() bool { return holder.State() == coord.Lost && idler.State() == coord.Lost })
	tidier := s.open("session_timeout=6s")
	kept := s.Lock(tidier, "/kept")
	fixture.AwaitEqual(s.Fixture, "the number of objects", 2, s.objects)
	s.Must(kept.Err())
	s.Must(tidier.Close())
	if left := s.objects(); left > 0 {
		t.Errorf("%d objects are left after Close", left)
	}
}
