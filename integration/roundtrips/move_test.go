package roundtrips

import (
	"slices"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/meter"
	"github.com/coord/coord/rig/testserver"
)

func TestALockCostsAMovingSessionNoMoreRequests(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, testserver.Kinds(), func(t *testing.T, kind testserver.Kind) {
		f := fixture.New(t, testserver.New(t, kind, testserver.Options{}), 2*time.Minute)
		m, err := meter.Start(f.Server)
		f.Must(err)
		t.Cleanup(m.Close)
		url := func(namespace string) string { return kind.URL([]string{m.Addr()}, namespace, "session_timeout=60s") }
		// Renewals, and the watch that a slow holder sets, add to some of the tries. So this is the median.
		requests := func(session coord.Session) int64 {
			_, _ = session.Nodes().Create(f.Ctx, "/lock", nil) // ZooKeeper needs more for a path that is not there.
			var tries []int64
			for range 101 {
				tries = append(tries, m.Measure(func() {
					hold, err := session.Mutex("/lock").Lock(f.Ctx)
					f.Must(err)
					f.Must(hold.Release())
				}).Requests)
			}
			slices.Sort(tries)
			return tries[len(tries)/2]
		}
		plain := requests(f.OpenURL(url("/plain")))

		pair := url("/from") + " to " + url("/to")
		mover, err := move.Parse(pair)
		f.Must(err)
		f.Must(mover.Start(f.Ctx, move.Options{}))
		moving := f.OpenURL(pair)
		before := requests(moving)
		// Only a session without a pass needs the notice, and the pair has none such.
		f.Must(fixture.ErrOf(mover.Switch(signpost.WithNotice(f.Ctx, 0), move.Options{})))
		if after := requests(moving); plain == 0 || before != plain || after != plain {
			t.Errorf("a lock takes %d requests on a plain session, %d before the switch and %d after it", plain, before, after)
		}
	})
}
