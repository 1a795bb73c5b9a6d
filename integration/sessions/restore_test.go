package sessions

import (
	"fmt"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// restoreTimeout is long enough for a lease to outlast two restarts on a busy machine.
const restoreTimeout = 15 * time.Second

func TestReleasedEntriesDoNotComeBackForGood(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name   string
		kind   testserver.Kind
		params []string
		// old is whether a sweep passes between the release and the restore.
		old bool
	}{
		{"etcd", testserver.Etcd, nil, false},
		{"consul", testserver.Consul, nil, false},
		{"consul, long after the release", testserver.Consul, nil, true},
		{"consul, with native locks", testserver.Consul, []string{"native_locks=true"}, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, testserver.New(t, c.kind, testserver.Options{}), 90*time.Second)
			session := f.OpenURL(f.URL(c.params...), coord.WithSessionTimeout(restoreTimeout))
			kept, released := f.Lock(session, "/kept"), []coord.Hold{f.Lock(session, "/a"), f.Lock(session, "/a/b")}
			restore, err := f.Server.BackUp()
			f.Must(err)
			for _, hold := range released {
				f.Must(hold.Release())
			}
			f.AwaitLine(session.Mutex("/a"), 0)
			f.AwaitLine(session.Mutex("/a/b"), 0)
			if c.old {
				awaitMark(f)
			}
			f.Must(restore())

			rival := f.OpenURL(f.URL(c.params...))
			f.Lock(rival, "/a")
			f.Lock(rival, "/a/b")
			f.Must(kept.Err())
			f.WantErr(fixture.ErrOf(rival.Mutex("/kept").TryLock(f.Ctx)), coord.ErrLocked)
		})
	}
}

func TestWhatTheBackupLacksIsGone(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, []testserver.Kind{testserver.Etcd, testserver.Consul}, func(t *testing.T, kind testserver.Kind) {
		f := fixture.New(t, testserver.New(t, kind, testserver.Options{}), 90*time.Second)
		session := f.Open(coord.WithSessionTimeout(restoreTimeout))
		kept := f.Lock(session, "/kept")
		f.Must(fixture.ErrOf(session.Nodes().Create(f.Ctx, "/t/old", []byte("a"), coord.CreateParents)))
		awaitCache := f.Cache(session, "/t")
		restore, err := f.Server.BackUp()
		f.Must(err)
		f.Must(session.Nodes().Delete(f.Ctx, "/t/old"))
		f.Must(fixture.ErrOf(session.Nodes().Create(f.Ctx, "/t/new", []byte("b"))))
		awaitCache("map[/t: /t/new:b]")
		for i := range 20 { // The hold's token is then far beyond the restored server's.
			f.Must(f.Lock(session, fmt.Sprint("/", i)).Release())
		}
		hold := f.Lock(session, "/lock")
		f.Must(restore())

		fixture.Receive(f, hold.Context().Done(), "the end of the hold")
		f.WantErr(hold.Err(), coord.ErrLost)
		f.Must(kept.Err())
		awaitCache("map[/t: /t/old:a]")
	})
}

// awaitMark waits until the Consul driver has written the key by which it sees a restore.
func awaitMark(f *fixture.Fixture) {
	client, err := f.Server.ConsulClient()
	f.Must(err)
	f.Eventually("a sweep", func() bool {
		keys, _, err := client.KV().Keys(f.Namespace[1:]+"/_coord/fences/", "", nil)
		f.Must(err)
		return len(keys) > 0
	})
}
