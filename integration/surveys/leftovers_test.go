package surveys

import (
	"fmt"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestARevokedIDGoesWithItsEntry(t *testing.T) {
	for name, setUp := range map[string]struct {
		kind   testserver.Kind
		params []string
	}{
		"etcd":         {kind: testserver.Etcd},
		"consul":       {kind: testserver.Consul},
		"native_locks": {testserver.Consul, []string{"native_locks=true"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.Shared(t, setUp.kind))
			holder, operator, kept := s.OpenURL(s.URL(setUp.params...)), s.Open(), s.sideKeys()
			for i, end := range []func(path string, hold coord.Hold) error{
				func(_ string, hold coord.Hold) error { return hold.Release() },
				func(path string, hold coord.Hold) error { return operator.Evict(s.Ctx, path, hold.Token()) },
				func(string, coord.Hold) error { return holder.Close() },
			} {
				path := fmt.Sprint("/lock", i)
				hold := s.lock(holder, path)
				s.revoke(operator, path)
				s.Eventually("a key beside the entry", func() bool { return kept() > 0 })
				s.Must(end(path, hold))
				fixture.AwaitEqual(s.Fixture, "keys left", 0, kept)
			}
		})
	}
}

func TestEtcdRecordsACrowdInFewKeys(t *testing.T) {
	const crowd = 1000
	fixture.OnEach(t, etcds, func(t *testing.T, kind testserver.Kind) {
		s := newScene(t, testserver.Shared(t, kind))
		holder, records, began := s.Open(), s.sideKeys(), time.Now()
		holds := s.lockMany(holder, "/crowd", crowd)
		halfSeconds := int(2*time.Since(began).Seconds()) + 1
		s.awaitAges(s.Open(), "/", crowd)
		if n := records(); n > 2*halfSeconds {
			t.Errorf("entries that joined in %d half seconds have %d records", halfSeconds, n)
		}
		for _, hold := range holds[1:] {
			s.Must(hold.Release())
		}
		fixture.AwaitEqual(s.Fixture, "records of one entry", 1, records)
		s.awaitAges(holder, "/", 1)
		s.Must(holds[0].Release())
		fixture.AwaitEqual(s.Fixture, "records of no entry", 0, records)
	})
}

// Each write adds a revision, so the server must be this test's own.
func TestEtcdWritesNoRecordOfAShortHold(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Etcd, testserver.Options{}))
	session := s.Open()
	first := s.lock(session, "/lock")
	s.Must(first.Release())
	want := first.Token() + 2
	for began := time.Now(); time.Since(began) < 3*time.Second; want += 2 {
		asked := time.Now()
		s.Must(s.lock(session, "/lock").Release())
		if time.Since(asked) > 400*time.Millisecond { // A busy machine has made it a long one.
			want += 2
		}
	}
	if got := s.lock(session, "/lock").Token(); got > want {
		t.Errorf("the revision is %d, and joins and leaves account for %d", got, want)
	}
}

func TestEtcdKeepsAgeAndIDThroughACompaction(t *testing.T) {
	fixture.OnEach(t, etcds, func(t *testing.T, kind testserver.Kind) {
		s := newScene(t, testserver.New(t, kind, testserver.Options{}))
		operator, client := s.Open(), s.EtcdClient()
		s.lock(s.Open(), "/lock")
		s.revoke(operator, "/lock")
		fixture.AwaitEqual(s.Fixture, "records", 2, s.sideKeys())
		latest, err := client.Put(s.Ctx, "latest", "")
		s.Must(err)
		s.Must(fixture.ErrOf(client.Compact(s.Ctx, latest.Header.Revision)))
		s.wantRevoked(operator, "/lock")
		s.awaitAges(operator, "/", 1)
	})
}

func TestEtcdFindsRecordsInALongerNamespace(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	s.lock(s.OpenURL(s.Server.URL(s.Namespace+"/team/app")), "/jobs/lock")
	s.awaitAges(s.Open(), "/", 1)
}

func TestAgeCountsFromAJoinWhoseReplyWasLost(t *testing.T) {
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		s := newScene(t, testserver.Shared(t, kind))
		operator, proxy := s.Open(), fixture.Proxy(t, s.Server.Addr())
		holder := s.OpenAt([]string{proxy.Addr()}, coord.WithRetryPolicy(coord.RetryForever(50*time.Millisecond)))
		s.lock(holder, "/lock/beside") // So the next request is the one that makes an entry.
		proxy.Drop(faultproxy.Replies)
		locked := make(chan error, 1)
		s.Go(func() { locked <- fixture.ErrOf(holder.Mutex("/lock").Lock(s.Ctx)) })
		s.AwaitLine(operator.Mutex("/lock"), 1)
		joinedBy := time.Now()
		proxy.Refuse()
		time.Sleep(2 * time.Second) // The outage is to be longer than an age may be off.
		proxy.Heal()
		s.Must(fixture.Receive(s.Fixture, locked, "the lock"))

		s.awaitAges(operator, "/", 2)
		if since := s.locks(operator, "/")[0].Entries[0].Since; since.After(joinedBy.Add(time.Second)) {
			t.Errorf("the entry is said to have joined at %v, but was there at %v", since, joinedBy)
		}
	})
}
