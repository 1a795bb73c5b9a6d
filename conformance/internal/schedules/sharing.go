package schedules

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
)

// twoSchedules adds a schedule whose clock is ahead, so that it would get to every tick first.
func twoSchedules(e *stage.Env) {
	first, second := newFleet(e), newFleet(e)
	second.interval *= 2
	a := first.start(e.Open("a"), 0, nil)
	first.awaitRuns(1)

	var reports stage.Inbox[string]
	second.start(e.Open("b", coord.WithHook(func(_ context.Context, event coord.Event) {
		if event.Kind == coord.EventBlocked {
			reports.Add(event.Err.Error())
		}
	})), 4*first.interval, nil)
	e.Eventually("b to say that it waits", func() bool {
		_, runs := second.repeated()
		e.Require(runs == 0, "the second schedule has run a tick")
		return len(reports.All()) > 0
	})
	for _, f := range []*fleet{first, second} {
		report := reports.All()[0]
		e.Require(strings.Contains(report, fmt.Sprintf(`"@every %v"`, f.interval)), "%q does not name the schedule of %v", report, f.interval)
	}

	// A replica that is younger than b keeps the path for the first schedule.
	c := first.start(e.Open("c"), 0, nil)
	e.Eventually("c to be listed", func() bool {
		replicas, err := e.Witness().Nodes().Children(e.Bounded(), path+"/replicas")
		return err == nil && len(replicas) == 3
	})
	a.stop()
	first.awaitRuns(4)
	_, runs := second.repeated()
	e.Require(runs == 0, "the second schedule has run %d ticks beside the first", runs)
	c.stop()
	second.awaitRuns(2)
}

func sharesTheMutex(e *stage.Env) {
	f, g, mutex := newFleet(e), newGate(e), e.Open("b").Mutex(path, coord.WithID("b"))
	before, err := mutex.Lock(e.Bounded())
	e.Must(err, "locking the path")
	f.start(e.Open("a"), 0, g.pass)
	e.Eventually("the tick to wait in line", func() bool {
		_, runs := f.repeated()
		e.Require(runs == 0, "a job has run beside the holder")
		return len(e.Line(path)) == 2
	})
	e.Must(before.Release(), "releasing the path")

	job := g.await()
	e.WantErr(stage.ErrOf(mutex.TryLock(e.Bounded())), coord.ErrLocked, "TryLock during a job")
	inner, err := job.client.Mutex(path).TryLock(job.hold.Context())
	e.Must(err, "re-entering the lock in the job")
	e.Must(inner.Release(), "leaving it again")
	close(g.open)
	after, err := mutex.Lock(e.Bounded())
	e.Must(err, "locking the path between jobs")
	e.Keep(stage.RuleFencing, before.Token() < job.hold.Token() && job.hold.Token() < after.Token(),
		"the job has the token %d, between %d and %d", job.hold.Token(), before.Token(), after.Token())
	e.Must(after.Release(), "releasing the path again")
	f.awaitRuns(2)
}

// recordRemade replaces the record during a job, by one of the same version.
func recordRemade(e *stage.Env) {
	f, g, nodes := newFleet(e), newGate(e), e.Witness().Nodes()
	var looks stage.Inbox[string]
	a := f.start(e.Open("a", coord.WithHook(func(_ context.Context, event coord.Event) {
		if event.Kind == coord.EventClockBehind { // The new record is an hour ahead.
			looks.Add("read")
		}
	})), 0, g.pass)
	through := g.await().tick.Add(time.Hour)
	old, err := nodes.Get(e.Bounded(), recordPath)
	e.Must(err, "reading the record")
	e.Must(nodes.Delete(e.Bounded(), recordPath), "deleting the record")
	data := fmt.Appendf(nil, `{"through":%q}`, through.Format(time.RFC3339Nano))
	e.Must(stage.ErrOf(nodes.Create(e.Bounded(), recordPath, data)), "making the record again")
	for range old.Version {
		e.Must(stage.ErrOf(nodes.Set(e.Bounded(), recordPath, data)), "raising its version")
	}
	close(g.open)
	stage.AwaitLast(e, &looks, "read")
	node, err := nodes.Get(e.Bounded(), recordPath)
	e.Must(err, "reading the new record")
	e.Require(string(node.Data) == string(data), "the new record has become %s", node.Data)
	a.stop()
}
