package roundtrips

import (
	"fmt"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/recipes/semaphore"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/meter"
	"github.com/coord/coord/rig/testserver"
)

// A metered session has a long timeout, so that it seldom renews.
type metered struct {
	*fixture.Fixture
	meter   *meter.Meter
	session coord.Session
}

func onEachMetered(t *testing.T, kinds []testserver.Kind, test func(metered)) {
	t.Parallel()
	fixture.OnEach(t, kinds, func(t *testing.T, kind testserver.Kind) {
		f := fixture.New(t, testserver.Shared(t, kind), 2*time.Minute)
		m, err := meter.Start(f.Server)
		f.Must(err)
		t.Cleanup(m.Close)
		test(metered{f, m, f.OpenAt([]string{m.Addr()}, coord.WithSessionTimeout(time.Minute))})
	})
}

func TestItemsThatAreNotDueCostNothing(t *testing.T) {
	onEachMetered(t, []testserver.Kind{testserver.ZooKeeper, testserver.Etcd}, func(m metered) {
		const notDue, bytesInAName = 1000, 29
		paths := []string{m.Namespace, m.Namespace + "/q"}
		for i := range notDue {
			paths = append(paths, fmt.Sprintf("%s/q/queue-|%X|%010d", m.Namespace, time.Now().Add(time.Hour).UnixMilli(), i))
		}
		m.Must(m.Server.Fill(m.Ctx, "", paths...))
		deliver := func() {
			q, err := queue.NewDelay(m.session, "/q")
			m.Must(err)
			m.Must(q.Put(m.Ctx, nil, time.Time{}))
			item, err := q.Take(m.Ctx)
			m.Must(err)
			m.Must(item.Ack(m.Ctx))
		}
		first, second := m.meter.Measure(deliver), m.meter.Measure(deliver)
		if listing := int64(notDue * bytesInAName); first.Bytes < listing || second.Bytes > listing/2 {
			m.Errorf("two deliveries have moved %d and %d bytes, and only the first should list the %d", first.Bytes, second.Bytes, listing)
		}
	})
}

func TestPermitsCostInProportion(t *testing.T) {
	onEachMetered(t, testserver.Kinds(), func(m metered) {
		acquire := func(n int) meter.Reading {
			sem, err := semaphore.New(m.session, fmt.Sprint("/sem", n), n)
			m.Must(err)
			var hold coord.Hold
			reading := m.meter.Measure(func() { hold, err = sem.Acquire(m.Ctx, n) })
			m.Must(err)
			m.Must(hold.Release())
			return reading
		}
		few, many := acquire(30), acquire(300)
		if many.Requests < 300 || many.Requests > 20*few.Requests || many.Bytes > 20*few.Bytes {
			m.Errorf("30 permits cost %+v, and 300 cost %+v", few, many)
		}
	})
}
