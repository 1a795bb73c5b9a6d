package etcd

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// stranger returns the address of a cluster that is not the shared scene's.
func stranger(t *testing.T) string { return testserver.Shared(t, testserver.Etcd34).Addr() }

// wantCrowdRefused opens six sessions at once.
func (s *scene) wantCrowdRefused(url string, phrases ...string) {
	s.Helper()
	var crowd sync.WaitGroup
	var holders atomic.Int32
	sessions, errs := make([]coord.Session, 6), make([]error, 6)
	for i := range errs {
		crowd.Go(func() {
			if sessions[i], errs[i] = s.TryOpenURL(url); errs[i] == nil && fixture.ErrOf(sessions[i].Mutex("/lock").TryLock(s.Ctx)) == nil {
				holders.Add(1)
			}
		})
	}
	if crowd.Wait(); holders.Load() > 1 {
		s.Fatalf("the lock has %d holders", holders.Load())
	}
	for i, err := range errs {
		if err == nil { // On a busy machine, the other host's answer can come too late for Open.
			s.Eventually("a refusal", func() bool {
				err = fixture.ErrOf(sessions[i].Mutex("/lock").TryLock(s.Ctx))
				return err != nil && strings.Contains(err.Error(), "different clusters")
			})
			continue
		}
		s.WantErr(err, coord.ErrRefused, phrases...)
	}
}

func TestHostsOfTwoClustersAreRefused(t *testing.T) {
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	ours, theirs := s.Server.Addr(), stranger(t)
	for _, hosts := range [][]string{{ours, theirs}, {s.proxy(ours)[0], theirs}} {
		s.wantCrowdRefused(s.Server.URLAt(hosts, s.Namespace), hosts...)
	}
}

// Clusters that were started with the same name, peer URL and token have the same id.
func TestTwoClustersWithOneIDAreRefused(t *testing.T) {
	fixture.OnEach(t, versions, func(t *testing.T, kind testserver.Kind) {
		twin := testserver.Options{Args: []string{
			"--name=twin", "--initial-cluster=twin=http://127.0.0.1:1", "--initial-advertise-peer-urls=http://127.0.0.1:1",
		}}
		s := newScene(t, testserver.New(t, kind, twin))
		hosts := []string{s.Server.Addr(), testserver.New(t, kind, twin).Addr()}
		s.wantCrowdRefused(s.Server.URLAt(hosts, s.Namespace), append(hosts, "another cluster with the id")...)
	})
}

func TestAProxyForTwoClustersIsRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	proxy := s.proxy(s.Server.Addr(), stranger(t))
	s.Eventually("the proxy to use both", func() bool {
		_, err := s.TryOpenURL(s.Server.URLAt(proxy, s.Namespace))
		return errors.Is(err, coord.ErrRefused) && strings.Contains(err.Error(), proxy[0]+" has answered for the clusters")
	})
}

func TestAHostThatAnswersLaterIsCheckedThen(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	late := fixture.Proxy(t, stranger(t))
	late.Drop(faultproxy.Both)
	session := s.OpenAt([]string{s.Server.Addr(), late.Addr()}, coord.WithSessionTimeout(4*time.Second))
	hold := s.Lock(session, "/lock")
	late.Heal()
	late.Reset()
	fixture.Receive(s.Fixture, hold.Context().Done(), "the end of the hold")
	late.Refuse()
	s.Lock(session, "/lock")
}

func TestAnOutageLeadsToNoOtherCluster(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	ours, theirs := fixture.Proxy(t, s.Server.Addr()), fixture.Proxy(t, stranger(t))
	theirs.Refuse()
	session := s.OpenAt([]string{ours.Addr(), theirs.Addr()}, coord.WithSessionTimeout(4*time.Second),
		coord.WithConnectTimeout(3*time.Second), coord.WithRetryPolicy(coord.RetryNTimes(0, 0)))
	hold := s.Lock(session, "/lock")
	ours.Refuse()
	theirs.Heal()
	fixture.Receive(s.Fixture, hold.Context().Done(), "the end of the hold")
	if _, err := session.Mutex("/lock").Lock(s.Ctx); err == nil || !strings.Contains(err.Error(), "different clusters") {
		t.Errorf("Lock has returned %v", err)
	}
}
