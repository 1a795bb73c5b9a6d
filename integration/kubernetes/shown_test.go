package kubernetes

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/move"
	"github.com/coord/coord/recipes/revoke"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// observe returns a function that waits until Observe names a leader, or with "" a vacancy.
func (s *scene) observe(election coord.Election) (await func(id string)) {
	leaders := make(chan string, 100)
	s.Go(func() {
		for leader, err := range election.Observe(s.Ctx) {
			if err != nil && s.Ctx.Err() == nil && !errors.Is(err, coord.ErrClosed) && !errors.Is(err, coord.ErrNoLeader) {
				s.Errorf("Observe: %v", err)
			}
			leaders <- leader.ID
		}
	})
	return func(id string) {
		s.Helper()
		for fixture.Receive(s.Fixture, leaders, fmt.Sprintf("Observe to name %q", id)) != id {
		}
	}
}

// wantShown checks each view of a line. Only the first of the ids holds.
func (s *scene) wantShown(session coord.Session, path string, prefixes []string, ids ...string) {
	s.Helper()
	listed, err := session.Election(path).Participants(s.Ctx)
	s.Must(err)
	same := func(p coord.Participant, id string) bool {
		return p.ID == id && p.Holding == (id == ids[0]) && p.Token > 0
	}
	if !slices.EqualFunc(listed, ids, same) {
		s.Fatalf("the participants are %+v, want %q", listed, ids)
	}
	if leader, err := session.Election(path).Leader(s.Ctx); err != nil || leader != listed[0] {
		s.Errorf("the leader is %+v (error %v), want %+v", leader, err, listed[0])
	}
	for _, prefix := range prefixes {
		locks, err := session.Locks(s.Ctx, prefix)
		s.Must(err)
		locks = slices.DeleteFunc(locks, func(lock coord.LockInfo) bool { return lock.Path != path })
		if len(locks) != 1 || !slices.EqualFunc(locks[0].Entries, listed, func(e coord.EntryInfo, p coord.Participant) bool { return e.Participant == p }) {
			s.Errorf("the locks below %s are %+v, want %+v", prefix, locks, listed)
		}
	}
}

func TestClientGoLeaderIsShown(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	session, plain, path := s.open(native), s.open(), s.Namespace
	observed := s.observe(session.Election(path))
	observed("")
	theirs := s.startScheduler()
	s.Eventually("client-go to lead", theirs.HasLed)
	them := s.lease().HolderIdentity
	observed(them)
	s.wantShown(session, path, []string{"/", path}, them)
	s.wantShown(plain, path, []string{path}, them)

	latch, err := coord.NewLeaderLatch(session, path, coord.LatchConfig{ID: "us"})
	s.Must(err)
	s.Cleanup(func() { _ = latch.Close() })
	lastLeader := func() string { leader, _ := latch.LastLeader(); return leader.ID }
	s.AwaitLine(session.Mutex(path), 2)
	s.wantShown(session, path, []string{"/", path}, them, "us")
	s.wantShown(plain, path, []string{"/", path}, them, "us")
	fixture.AwaitEqual(s.Fixture, "the latch's leader", them, lastLeader)

	leader, err := session.Election(path).Leader(s.Ctx)
	s.Must(err)
	s.wantRefusal(plain.Evict(s.Ctx, path, leader.Token), them, "stop")

	s.Must(theirs.Stop())
	observed("us")
	fixture.AwaitEqual(s.Fixture, "the latch's leader", "us", lastLeader)
	s.wantShown(session, path, []string{"/", path}, "us")
}

// lead writes the Lease "job" as a leader of client-go's would.
func (s *scene) lead(holder string, transitions, seconds int) {
	lease := map[string]any{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": map[string]any{"name": "job"}, "spec": map[string]any{
		"holderIdentity": holder, "leaseTransitions": transitions, "leaseDurationSeconds": seconds,
		"renewTime": time.Now().UTC().Format("2006-01-02T15:04:05.000000Z"),
	}}
	method, path := http.MethodPatch, testserver.LeasesPath(s.scope)+"/job"
	if transitions == 0 {
		method, path = http.MethodPost, testserver.LeasesPath(s.scope)
	}
	s.Must(s.Server.API(s.Ctx, method, path, lease, nil))
}

// waitBehindClientGo has "them" lead at /job, and returns a session that waits there as "us".
func (s *scene) waitBehindClientGo() coord.Session {
	s.lead("them", 0, 600)
	session := s.open(native, lasting)
	latch, err := coord.NewLeaderLatch(session, "/job", coord.LatchConfig{ID: "us"})
	s.Must(err)
	s.Cleanup(func() { _ = latch.Close() })
	s.Eventually("our waiter to join", func() bool {
		line, err := session.Election("/job").Participants(s.Ctx)
		return err == nil && len(line) > 0 && line[len(line)-1].ID == "us"
	})
	return session
}

func TestCommandNamesClientGosLeader(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "coord")
	if out, err := exec.Command("go", "build", "-o", binary, "../../cmd/coord").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	s.waitBehindClientGo()
	want := regexp.MustCompile(`holding .* them\n.*waiting .* us\n`)
	for _, url := range []string{s.urlAt(s.Server.Addr(), "", native), s.urlAt(s.Server.Addr(), "")} {
		for _, args := range [][]string{{"locks"}, {"status", "/job"}} {
			out, err := exec.CommandContext(s.Ctx, binary, append(args, "--url", url)...).CombinedOutput()
			if err != nil || !want.Match(out) {
				t.Errorf("coord %s printed (error %v):\n%s", args[0], err, out)
			}
		}
	}
}

func TestWaiterBehindClientGoIsNotRevoked(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	session := s.waitBehindClientGo()
	if asked, err := revoke.Request(s.Ctx, session, "/job"); err != nil || asked != 0 {
		t.Errorf("%d holders were asked to let go (error %v), want none", asked, err)
	}
	s.wantShown(session, "/job", []string{"/"}, "them", "us")
}

func TestClientGoLeaderStopsNoRaise(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart().atShortNotice()
	s.lead("them", 0, 600)
	s.Must(fixture.ErrOf(move.RaiseTokens(s.Ctx, move.Side{URL: s.urlAt(s.Server.Addr(), "", native)}, 1<<40)))
	session := s.open(native)
	if token := s.Lock(session, "/other").Token(); token <= 1<<40 {
		t.Errorf("the token %d was not raised", token)
	}
	s.WantErr(fixture.ErrOf(session.Mutex("/job").TryLock(s.Ctx)), coord.ErrLocked)
}

func TestWaiterBehindClientGoStopsARaise(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart().atShortNotice()
	s.waitBehindClientGo()
	_, err := move.RaiseTokens(s.Ctx, move.Side{URL: s.urlAt(s.Server.Addr(), "", native)}, 1<<40)
	if _, inUse := errors.AsType[*move.StragglerError](err); !inUse {
		t.Errorf("the raise gave the error %v", err)
	}
}

func TestClientGoLeaderStopsNoMoveToKubernetes(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart().atShortNotice()
	s.lead("them", 0, 600)
	from, to := testserver.Shared(t, testserver.Etcd).URL(s.Namespace), s.urlAt(s.Server.Addr(), "", native)
	m := s.move(from, to)
	s.Must(m.Start(s.Ctx, move.Options{AllowRoot: true}))
	s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})))
	s.WantErr(fixture.ErrOf(s.OpenURL(from+" to "+to).Mutex("/job").TryLock(s.Ctx)), coord.ErrLocked)
}

// On TO, a waiter would hold beside the leader.
func TestClientGoLeaderStopsAMoveAwayOnlyIfTheFleetContends(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart().atShortNotice()
	s.lead("them", 0, 600)
	from, to := s.urlAt(s.Server.Addr(), "", native, lasting), testserver.Shared(t, testserver.Etcd).URL(s.Namespace)
	m := s.move(from, to)
	s.Must(m.Start(s.Ctx, move.Options{AllowRoot: true}))
	session := s.OpenURL(from + " to " + to)
	latch, err := coord.NewLeaderLatch(session, "/job", coord.LatchConfig{ID: "us"})
	s.Must(err)
	s.Cleanup(func() { _ = latch.Close() })
	s.AwaitLine(session.Mutex("/job"), 2)
	_, err = m.Switch(s.Ctx, move.Options{})
	if _, stopped := errors.AsType[*move.StragglerError](err); !stopped || !strings.Contains(err.Error(), `"them"`) {
		t.Fatalf("with a waiter behind the leader, the switch gave the error %v", err)
	}

	s.Must(latch.Close())
	s.AwaitLine(session.Mutex("/job"), 1)
	s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})))
}

func TestObserveFollowsLeadersOfClientGoUntilTheLastDies(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	observed := s.observe(s.open(native, lasting).Election("/job"))
	s.lead("first", 0, 600)
	observed("first")
	s.lead("second", 1, 600)
	observed("second")
	s.lead("second", 1, 1)
	observed("")
}

func TestOurTermIsRecordedAsClientGoWould(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	s.lead("first", 0, 600)
	s.lead("", 4, 1)
	read := func() (lease struct {
		Spec struct {
			testserver.LeaseSpec
			LeaseTransitions int
		}
	}) {
		s.Must(s.Server.API(s.Ctx, http.MethodGet, testserver.LeasesPath(s.scope)+"/job", nil, &lease))
		return lease
	}
	began := time.Now()
	hold := s.Lock(s.open(native, "session_timeout=6s"), "/job")
	taken := read().Spec
	s.Eventually("a renewal", func() bool { return read().Spec.RenewTime.After(taken.RenewTime) })
	if renewed := read().Spec; renewed.LeaseTransitions != 5 || renewed.AcquireTime.Before(began) || !renewed.AcquireTime.Equal(taken.AcquireTime) {
		t.Errorf("the Lease was %+v, and after a renewal it is %+v", taken, renewed)
	}
	s.Must(hold.Release())
	s.Eventually("the release", func() bool { return read().Spec.HolderIdentity == "" })
	if released := read().Spec; released.LeaseTransitions != 5 {
		t.Errorf("after the release the Lease is %+v", released)
	}
}
