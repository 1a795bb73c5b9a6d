package kubernetes

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

const native = "native_locks=true"

// theirDuration is how long a scheduler's Lease lasts.
const theirDuration = 6 * time.Second

// The scene's namespace is the path of the election, and so names its Lease.
func (s *scene) leaseName() string { return s.Namespace[1:] }

func (s *scene) startScheduler() *testserver.Scheduler {
	testserver.KubeScheduler.Need(s)
	k, err := s.Server.StartScheduler(s.leaseName(),
		"--leader-elect-lease-duration="+theirDuration.String(), "--leader-elect-renew-deadline=5s", "--leader-elect-retry-period=250ms")
	s.Must(err)
	s.Cleanup(func() { s.Must(k.Kill()) })
	return k
}

func (s *scene) lease() testserver.LeaseSpec {
	lease, err := s.Server.Lease(s.Ctx, s.leaseName())
	s.Must(err)
	return lease
}

// outlast waits until the Lease has been renewed for longer than it would last unrenewed.
func (s *scene) outlast(duration time.Duration) {
	first := s.lease()
	s.Eventually("the Lease to be renewed", func() bool { return s.lease().RenewTime.Sub(first.RenewTime) > duration+time.Second })
	if holder := s.lease().HolderIdentity; holder != first.HolderIdentity {
		s.Fatalf("the Lease has gone from %q to %q", first.HolderIdentity, holder)
	}
}

func TestOurLeaderExcludesClientGo(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	hold := s.Lock(s.open(native, "session_timeout=6s"), s.Namespace)
	theirs := s.startScheduler()
	s.Eventually("client-go to contend", func() bool { return theirs.Refusals() > 0 })
	if s.outlast(7 * time.Second); theirs.HasLed() {
		t.Fatal("client-go has led beside us")
	}
	s.Must(hold.Release())
	s.Eventually("client-go to lead", theirs.HasLed)
}

func TestClientGoWaitsOutOurDeadLeader(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	theirs := s.startScheduler()
	s.Eventually("client-go to lead", theirs.HasLed)
	s.Must(theirs.Stop())
	ours, crash := s.openMortal(native)
	hold := s.Lock(ours, s.Namespace)
	theirs = s.startScheduler()
	s.Eventually("client-go to contend", func() bool { return theirs.Refusals() > 0 })
	crash()
	s.Eventually("client-go to lead", theirs.HasLed)
	if acquired := s.lease().AcquireTime; hold.Err() == nil || acquired.Before(hold.Deadline()) {
		t.Errorf("client-go acquired at %v, and our hold had until %v", acquired, hold.Deadline())
	}
}

func TestClientGoLeaderExcludesOurs(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	theirs := s.startScheduler()
	s.Eventually("client-go to lead", theirs.HasLed)
	mutex := s.open(native).Mutex(s.Namespace)
	s.WantErr(fixture.ErrOf(mutex.TryLock(s.Ctx)), coord.ErrLocked)
	locked := make(chan error, 1)
	s.Go(func() { locked <- fixture.ErrOf(mutex.Lock(s.Ctx)) })
	if s.outlast(theirDuration); len(locked) > 0 {
		t.Fatalf("Lock has returned beside client-go's leader: %v", <-locked)
	}
	s.Must(theirs.Stop())
	s.Must(fixture.Receive(s.Fixture, locked, "our turn"))
}

func TestOursWaitOutADeadClientGoLeader(t *testing.T) {
	t.Parallel()
	for name, lock := range map[string]func(coord.Mutex, context.Context) (coord.Hold, error){"Lock": coord.Mutex.Lock, "TryLock": coord.Mutex.TryLock} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
			theirs := s.startScheduler()
			s.Eventually("client-go to lead", theirs.HasLed)
			s.Must(theirs.Kill())
			if name == "TryLock" {
				s.Eventually("its Lease to look overdue", func() bool { return time.Since(s.lease().RenewTime) > theirDuration })
			}
			mutex, began := s.open(native).Mutex(s.Namespace), time.Now()
			s.Must(fixture.ErrOf(lock(mutex, s.Ctx)))
			if watched := time.Since(began); watched < theirDuration {
				t.Errorf("the Lease was taken after only %v", watched)
			}
		})
	}
}

func TestLossOfTheNativeLeaseEndsTheHold(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	hold := s.Lock(s.open(native), s.Namespace)
	s.Must(s.Server.API(s.Ctx, http.MethodDelete, testserver.LeasesPath(s.scope)+"/"+s.leaseName(), nil, nil))
	fixture.Receive(s.Fixture, hold.Context().Done(), "the hold to end")
}

func TestEvictionFreesTheNativeLease(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes))
	hold := s.Lock(s.open(native, "session_timeout=6s"), s.Namespace)
	s.Must(s.open().Evict(s.Ctx, s.Namespace, hold.Token()))
	fixture.AwaitEqual(s.Fixture, "the Lease's holder", "", func() string { return s.lease().HolderIdentity })
}

func TestLatchAtAPathThatNoLeaseCanHaveStops(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	session := s.open(native)
	for _, path := range []string{"/jobs/leader", "/coord-cluster-id"} {
		latch, err := coord.NewLeaderLatch(session, path, coord.LatchConfig{})
		s.Must(err)
		s.Cleanup(func() { _ = latch.Close() })
		s.wantRefusal(fixture.ErrOf(latch.Await(s.Ctx)), "with native locks")
	}
}
