package interop

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { fixture.Main(m) }

const (
	// patience bounds a wait for what must happen.
	patience = 60 * time.Second
	// quiet is how long a test watches for what must not.
	quiet = 300 * time.Millisecond
	// path has a parent, which whoever comes first must make.
	path = "/jobs/billing"
)

// A scene is a fixture that our sessions share with other clients.
type scene struct{ *fixture.Fixture }

// newScene also makes the test parallel.
func newScene(t *testing.T, kind testserver.Kind) scene {
	t.Helper()
	t.Parallel()
	var options testserver.Options
	if kind == testserver.ZooKeeper {
		// Curator can fail when an empty parent is reaped under it, so leave them be.
		options.Args = []string{"-Dznode.container.checkIntervalMs=3600000"}
	}
	f := fixture.New(t, testserver.SharedWith(t, kind, options), 2*patience)
	f.MaxPause = 20 * time.Millisecond
	return scene{f}
}

// open returns a new session of ours, which must close without an error.
func (s scene) open(params ...string) coord.Session {
	s.Helper()
	session := s.OpenURL(s.URL(params...))
	s.Cleanup(func() { s.Must(session.Close()) })
	return session
}

// awaitEntries waits until the server has so many entries in a line.
func (s scene) awaitEntries(path string, want int) {
	s.Helper()
	fixture.AwaitEqual(s.Within(patience), "entries of "+path, want, func() int {
		entries, err := s.Server.Entries(s.Ctx, s.Namespace, path)
		s.Must(err)
		return len(entries)
	})
}

// A party is one client's way to take something, waiting as long as it must.
type party func() (release func() error, err error)

// ours makes a party of a method such as Mutex.Lock.
func (s scene) ours(take func(context.Context) (coord.Hold, error)) party {
	return func() (func() error, error) {
		hold, err := take(s.Ctx)
		if err != nil {
			return nil, err
		}
		return hold.Release, nil
	}
}

// candidate stands in an election.
func (s scene) candidate(election coord.Election, id string) party {
	return s.ours(func(ctx context.Context) (coord.Hold, error) { return election.Campaign(ctx, id) })
}

// An attempt is a call that may block.
type attempt struct {
	s       scene
	done    chan struct{}
	err     error
	release func() error
}

func (s scene) start(p party) *attempt {
	a := &attempt{s: s, done: make(chan struct{})}
	go func() {
		defer close(a.done)
		a.release, a.err = p()
	}()
	return a
}

// startCall starts a call that takes nothing.
func (s scene) startCall(call func() error) *attempt {
	return s.start(func() (func() error, error) { return nil, call() })
}

func (a *attempt) mustWait() *attempt {
	a.s.Helper()
	select {
	case <-a.done:
		a.s.Fatalf("the call should wait, but it returned (error: %v)", a.err)
	case <-time.After(quiet):
	}
	return a
}

func (a *attempt) mustSucceed() *attempt {
	a.s.Helper()
	fixture.Receive(a.s.Within(patience), a.done, "the call to return")
	a.s.Must(a.err)
	return a
}

func (a *attempt) mustRelease() {
	a.s.Helper()
	a.s.Must(a.release())
}

// excludeEachOther hands the lock at path from one party to the other and
// back, each waiting behind the other, and then lets them compete.
func (s scene) excludeEachOther(a, b party) {
	s.Helper()
	holder := s.start(a).mustSucceed()
	for _, next := range []party{b, a} {
		waiter := s.start(next)
		s.awaitEntries(path, 2)
		waiter.mustWait()
		holder.mustRelease()
		holder = waiter.mustSucceed()
	}
	holder.mustRelease()
	s.compete(1, a, b)
	s.awaitEntries(path, 0)
}

// compete has the parties take turns as fast as they can, with never more than limit inside.
func (s scene) compete(limit int32, parties ...party) {
	s.Helper()
	const rounds = 10
	var inside atomic.Int32
	turn := func(p party) error {
		release, err := p()
		if err != nil {
			return err
		}
		if inside.Add(1) > limit {
			err = errors.New("too many hold at once")
		}
		time.Sleep(10 * time.Millisecond) // room for an overlap to show
		inside.Add(-1)
		return errors.Join(err, release())
	}
	var wg sync.WaitGroup
	errs := make([]error, len(parties))
	for i, p := range parties {
		wg.Go(func() {
			for round := 0; round < rounds && errs[i] == nil; round++ {
				errs[i] = turn(p)
			}
		})
	}
	wg.Wait()
	s.Must(errors.Join(errs...))
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
