//go:build unix

package moves

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/move"
	"github.com/coord/coord/recipes/barrier"
	"github.com/coord/coord/recipes/group"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// longTimeout is for the sessions that no test waits out.
const longTimeout = "session_timeout=30s"

// atShortNotice is for every session and command of the package, so that a switch waits less.
func atShortNotice(ctx context.Context) context.Context {
	return signpost.WithNotice(ctx, 500*time.Millisecond)
}

// A scene is the two sides of a move.
type scene struct {
	*fixture.Fixture // of FROM
	to               *fixture.Fixture
}

func newScene(t *testing.T, from, to *testserver.Server) *scene {
	// A switch takes a minute to give up on a side that is down, and a round may have two such faults.
	const limit = 3*time.Minute + 2*time.Minute
	s := &scene{fixture.New(t, from, limit), fixture.New(t, to, limit)}
	s.Options = []coord.Option{coord.WithSessionTimeout(30 * time.Second)}
	s.Ctx, s.to.Ctx, s.to.Options = atShortNotice(s.Ctx), atShortNotice(s.to.Ctx), s.Options
	return s
}

func between(t *testing.T, from, to testserver.Kind) *scene {
	return newScene(t, testserver.Shared(t, from), testserver.Shared(t, to))
}

func (s *scene) pair() string { return s.URL(longTimeout) + " to " + s.to.URL(longTimeout) }

func (s *scene) move() *move.Move {
	s.Helper()
	m, err := move.Parse(s.pair())
	s.Must(err)
	return m
}

func (s *scene) start() {
	s.Helper()
	s.Must(s.move().Start(s.Ctx, move.Options{}))
}

func (s *scene) mustSwitch() move.Result {
	s.Helper()
	result, err := s.move().Switch(s.Ctx, move.Options{})
	s.Must(err)
	return result
}

func (s *scene) status() move.Status {
	s.Helper()
	status, err := s.move().Status(s.Ctx)
	s.Must(err)
	return status
}

func (s *scene) awaitReady(sessions int) {
	s.Helper()
	fixture.AwaitEqual(s.Fixture, "the sessions that are ready", sessions, func() int {
		return len(slices.DeleteFunc(s.status().Sessions, func(s move.Session) bool { return !s.Ready }))
	})
}

func (s *scene) create(session coord.Session, path, data string, opts ...coord.CreateOption) string {
	s.Helper()
	made, err := session.Nodes().Create(s.Ctx, path, []byte(data), append(opts, coord.CreateParents)...)
	s.Must(err)
	return made
}

// A route is one process's way to both sides.
type route struct {
	from, to       *faultproxy.Proxy
	fromURL, toURL string
}

func (s *scene) newRoute(timeout string) route {
	r := route{from: fixture.Proxy(s, s.Server.Addr()), to: fixture.Proxy(s, s.to.Server.Addr())}
	r.fromURL = s.Server.Kind().URL([]string{r.from.Addr()}, s.Namespace, timeout)
	r.toURL = s.to.Server.Kind().URL([]string{r.to.Addr()}, s.to.Namespace, timeout)
	return r
}

func (r route) pair() string { return r.fromURL + " to " + r.toURL }

// A fleet is three workers, and all that they have told.
type fleet struct {
	*scene
	workers []*process
	routes  []route

	mu     sync.Mutex
	events []event
}

func nameOf(worker int) string { return fmt.Sprint("w", worker) }

// newFleet gives FROM a past, starts the move and waits until the workers are ready and at work.
func (s *scene) newFleet(timeout string) *fleet {
	f := &fleet{scene: s}
	// Tokens that merely went on from TO's own could then not pass.
	s.Must(fixture.ErrOf(move.RaiseTokens(s.Ctx, move.Side{URL: s.URL(longTimeout)}, 1<<40)))
	plain := s.Open()
	s.create(plain, fenced, "")
	s.create(plain, passed, "")
	var served coord.Txn // Numbers that started again would then put new items first.
	for i := range 12 {
		served.Create(fmt.Sprint(stored, "/served", i), nil, coord.Ephemeral)
	}
	s.create(plain, stored, "")
	s.Must(fixture.ErrOf(plain.Nodes().Transact(s.Ctx, served)))
	s.Must(plain.Close())

	s.start()
	for i := range 3 {
		f.routes = append(f.routes, s.newRoute(timeout))
		f.workers = append(f.workers, startProcess(s.Fixture, "worker", func(_ *process, e event) {
			f.mu.Lock()
			defer f.mu.Unlock()
			e.Owner = i
			f.events = append(f.events, e)
		}, f.routes[i].pair(), nameOf(i)))
	}
	s.awaitReady(len(f.workers))
	f.awaitWork()
	return f
}

func (f *fleet) told(kind string) []event {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.events), func(e event) bool { return e.Kind != kind })
}

// awaitWork waits until each worker has done each kind of work, from its beginning.
func (f *fleet) awaitWork() {
	f.Helper()
	since := now()
	for i, w := range f.workers {
		for _, kind := range []string{led, lockedA, lockedB, admitted, counted, queued, stored, taken} {
			f.Eventually(fmt.Sprint("the event ", kind, " from worker ", i), func() bool {
				select {
				case <-w.ended:
					f.Fatalf("worker %d has ended: %v", i, w.err)
				default:
				}
				return slices.ContainsFunc(f.told(kind), func(e event) bool { return e.Owner == i && !e.Unsure && max(e.Asked, e.WriteFrom) > since })
			})
		}
	}
}

// finish checks a fleet that has moved, through the plain URL of TO.
func (f *fleet) finish() {
	f.Helper()
	f.awaitWork()
	if stage := f.status().Stage; stage != move.Switched {
		f.Fatalf("the stage is %q", stage)
	}
	f.WantErr(fixture.ErrOf(f.TryOpenURL(f.URL())), coord.ErrMoved)
	plain := f.to.Open()
	members, err := group.New(plain, joined)
	f.Must(err)
	fixture.AwaitEqual(f.Fixture, "the members of the group", len(f.workers), func() int {
		all, err := members.Members(f.Ctx)
		f.Must(err)
		return len(all)
	})

	if early := f.told(passed); len(early) > 0 {
		f.Fatalf("worker %d has passed a barrier that is shut", early[0].Owner)
	}
	b, err := barrier.New(plain, passed)
	f.Must(err)
	f.Must(b.Remove(f.Ctx))
	fixture.AwaitEqual(f.Fixture, "the workers past the barrier", len(f.workers), func() int { return len(f.told(passed)) })

	for _, w := range f.workers {
		f.Must(w.input.Close())
	}
	for _, w := range f.workers {
		fixture.Receive(f.Fixture, w.ended, "a worker's end")
		f.Must(w.err)
	}
	f.Must(errors.Join(f.checkLocks(plain), f.checkPermits(), f.checkCounter(plain), f.checkBusyQueue(plain), f.checkOrder(plain)))
}

// drain returns the items that a queue still has, in order.
func (f *fleet) drain(session coord.Session, path string) (items []string) {
	f.Helper()
	q, err := queue.NewFIFO(session, path)
	f.Must(err)
	left, err := session.Nodes().Children(f.Ctx, path)
	f.Must(err)
	for range left {
		item, err := q.Take(f.Ctx)
		f.Must(err)
		f.Must(item.Ack(f.Ctx))
		items = append(items, string(item.Data))
	}
	return items
}
