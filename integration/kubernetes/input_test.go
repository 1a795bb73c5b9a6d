package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/barrier"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/recipes/counter"
	"github.com/coord/coord/recipes/discovery"
	"github.com/coord/coord/recipes/group"
	"github.com/coord/coord/recipes/partition"
	"github.com/coord/coord/recipes/presence"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/recipes/schedule"
	"github.com/coord/coord/recipes/value"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func (s *scene) openErr(url string) error { return fixture.ErrOf(s.TryOpenURL(url)) }

func TestMissingRightIsNamedAtOpen(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	for _, missing := range testserver.LeastVerbs() {
		_, token := s.accountWith(slices.DeleteFunc(testserver.LeastVerbs(), func(verb string) bool { return verb == missing })...)
		s.WantErr(s.openErr(s.URL("token="+token)), coord.ErrDenied, fmt.Sprintf("the verb %q", missing))
	}
}

func TestAbsentKubernetesNamespace(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	elsewhere := func(url string) string { return strings.Replace(url, "/"+testserver.Account+"/", "/absent/", 1) }
	s.WantErr(s.openErr(elsewhere(s.URL())), coord.ErrDenied, `namespace "absent" must exist`)
	s.WantErr(s.openErr(elsewhere(s.URL("token="+testserver.KubernetesAdminToken))), coord.ErrRefused, `no Kubernetes namespace "absent"; create it`)
}

func TestWrongCredentials(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	const secret = "not-the-secret"
	err := s.openErr(s.URL("token=" + secret))
	if s.WantErr(err, coord.ErrDenied, "does not accept the token"); strings.Contains(err.Error(), secret) {
		t.Errorf("the error %q has the token", err)
	}
	stranger, err := testserver.NewCredentials(t.TempDir())
	s.Must(err)
	s.WantErr(s.openErr(s.URL("tls_ca_file="+stranger.CAFile)), coord.ErrDenied, "certificate")
}

// The damaged lines would fail other tests' surveys, so the server is this test's own.
// It starts before the parallel tests, which it would starve.
func TestUnreadableLineIsRefusedAndLeftAlone(t *testing.T) {
	s := newScene(t, testserver.New(t, testserver.Kubernetes, testserver.Options{}))
	holder, other := s.Open(), s.Open()
	for _, c := range []struct{ path, key, value, says string }{
		{"/newer", "coord/format", "2", "upgrade coord"},
		{"/damaged", "coord/entries", "{", "is damaged"},
	} {
		s.Lock(holder, c.path)
		s.annotate(c.path, c.key, c.value)
		s.WantErr(fixture.ErrOf(other.Mutex(c.path).Lock(s.Ctx)), coord.ErrRefused, c.says)
		s.WantErr(fixture.ErrOf(other.Mutex(c.path).Participants(s.Ctx)), coord.ErrRefused, c.says)
		s.WantErr(fixture.ErrOf(other.Locks(s.Ctx, c.path)), coord.ErrRefused, c.says)
	}
}

func TestFullLineStatesItsLimit(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	const path = "/crowded"
	l := s.OpenLease(s.Server.Addr(), time.Minute)
	join := func() ([]driver.Entry, error) {
		return l.Join(s.Ctx, path, driver.JoinRequest{ID: core.NewUUID(), Kind: driver.Read, Data: make([]byte, 20<<10)})
	}
	var full []driver.Entry
	line, err := join()
	for ; err == nil; line, err = join() {
		full = line
	}
	s.WantErr(err, driver.ErrRefused, "200 KiB", fmt.Sprint("full at ", len(full), " entries"))
	s.Must(l.Leave(s.Ctx, path, full[0]))
	s.Must(fixture.ErrOf(join()))
}

func TestNativeLocksRefuseWhatCannotBeShared(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	s.WantErr(s.openErr(s.URL("native_locks=true")), coord.ErrInvalid, "no namespace")
	session := s.OpenURL(s.Server.URL("", "native_locks=true"))
	for _, path := range []string{s.Namespace + "/below", s.Namespace + "Upper", s.Namespace + "?watch=1", "/coord-session-x"} {
		s.WantErr(fixture.ErrOf(session.Mutex(path).Lock(s.Ctx)), coord.ErrRefused, "with native locks a path must")
		s.AwaitLine(session.Mutex(path), 0)
	}
}

func TestRecipesThatNeedNodesAreRefusedWhenMade(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	session, path := s.Open(), "/recipe"
	partitions := partition.Config{ID: "a", Count: 1, Own: func(context.Context, int, coord.Hold) {}}
	ticks := schedule.Config{When: schedule.Every(time.Hour), Job: func(context.Context, time.Time, coord.Hold) error { return nil }}
	for name, err := range map[string]error{
		"barrier":        fixture.ErrOf(barrier.New(session, path)),
		"double barrier": fixture.ErrOf(barrier.NewDouble(session, path, 2)),
		"cache":          fixture.ErrOf(cache.Open(s.Ctx, session, path)),
		"counter":        fixture.ErrOf(counter.New[int64](session, path)),
		"discovery":      fixture.ErrOf(discovery.New(session, path)),
		"group":          fixture.ErrOf(group.New(session, path)),
		"partition":      partition.Run(s.Ctx, session, path, partitions),
		"presence":       fixture.ErrOf(presence.Keep(s.Ctx, session, path, nil)),
		"FIFO queue":     fixture.ErrOf(queue.NewFIFO(session, path)),
		"priority queue": fixture.ErrOf(queue.NewPriority(session, path)),
		"delay queue":    fixture.ErrOf(queue.NewDelay(session, path)),
		"schedule":       schedule.Run(s.Ctx, session, path, ticks),
		"value":          fixture.ErrOf(value.New(session, path)),
	} {
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "needs data nodes") {
			t.Errorf("%s: got the error %v, want one that says it needs nodes", name, err)
		}
	}
}

func TestLineThatAFinalizerKeepsIsEmptyAndClosed(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	setFinalizers := func(names ...string) {
		patch := map[string]map[string][]string{"metadata": {"finalizers": names}}
		s.Must(s.Server.API(s.Ctx, http.MethodPatch, s.lineURL("/lock"), patch, nil))
	}
	session := s.Open()
	hold := s.Lock(session, "/lock")
	setFinalizers("example.com/backup")
	s.Must(hold.Release())
	s.AwaitLine(s.Open().Mutex("/lock"), 0)

	other := s.leaseOf(s.driverWith(passOn))
	s.WantErr(fixture.ErrOf(other.Join(s.Ctx, "/lock", driver.JoinRequest{ID: core.NewUUID(), Kind: driver.Lock})), driver.ErrUnavailable, "finalizer")
	setFinalizers()
	s.Lock(session, "/lock")
}
