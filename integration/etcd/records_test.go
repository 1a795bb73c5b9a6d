package etcd

import (
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// surveyed has sessions that outlast a crowd's work on a busy machine.
func surveyed(t *testing.T, server *testserver.Server) *fixture.Fixture {
	f := fixture.New(t, server, 3*time.Minute)
	f.Options = []coord.Option{coord.WithSessionTimeout(time.Minute)}
	return f
}

func TestEtcdRecordsACrowdInFewKeys(t *testing.T) {
	const crowd = 1000
	fixture.OnEach(t, versions, func(t *testing.T, kind testserver.Kind) {
		f := surveyed(t, testserver.Shared(t, kind))
		holder, records, began := f.Open(), f.SideKeys(), time.Now()
		holds := f.LockMany(holder, "/crowd", crowd)
		halfSeconds := int(2*time.Since(began).Seconds()) + 1
		f.AwaitAges(f.Open(), "/", crowd)
		if n := records(); n > 2*halfSeconds {
			t.Errorf("entries that joined in %d half seconds have %d records", halfSeconds, n)
		}
		for _, hold := range holds[1:] {
			f.Must(hold.Release())
		}
		fixture.AwaitEqual(f, "records of one entry", 1, records)
		f.AwaitAges(holder, "/", 1)
		f.Must(holds[0].Release())
		fixture.AwaitEqual(f, "records of no entry", 0, records)
	})
}

// Each write adds a revision, so the server must be this test's own.
func TestEtcdWritesNoRecordOfAShortHold(t *testing.T) {
	t.Parallel()
	f := surveyed(t, testserver.New(t, testserver.Etcd, testserver.Options{}))
	session := f.Open()
	first := f.LockAsHolder(session, "/lock")
	f.Must(first.Release())
	want := first.Token() + 2
	for began := time.Now(); time.Since(began) < 3*time.Second; want += 2 {
		asked := time.Now()
		f.Must(f.LockAsHolder(session, "/lock").Release())
		if time.Since(asked) > 400*time.Millisecond { // A busy machine has made it a long one.
			want += 2
		}
	}
	if got := f.LockAsHolder(session, "/lock").Token(); got > want {
		t.Errorf("the revision is %d, and joins and leaves account for %d", got, want)
	}
}

func TestEtcdKeepsAgeAndIDThroughACompaction(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, versions, func(t *testing.T, kind testserver.Kind) {
		f := surveyed(t, testserver.New(t, kind, testserver.Options{}))
		operator, client := f.Open(), f.EtcdClient()
		f.LockAsHolder(f.Open(), "/lock")
		f.Revoke(operator, "/lock")
		fixture.AwaitEqual(f, "records", 2, f.SideKeys())
		latest, err := client.Put(f.Ctx, "latest", "")
		f.Must(err)
		f.Must(fixture.ErrOf(client.Compact(f.Ctx, latest.Header.Revision)))
		f.WantRevoked(operator, "/lock")
		f.AwaitAges(operator, "/", 1)
	})
}

func TestEtcdFindsRecordsInALongerNamespace(t *testing.T) {
	t.Parallel()
	f := surveyed(t, testserver.Shared(t, testserver.Etcd))
	f.LockAsHolder(f.OpenURL(f.Server.URL(f.Namespace+"/team/app")), "/jobs/lock")
	f.AwaitAges(f.Open(), "/", 1)
}
