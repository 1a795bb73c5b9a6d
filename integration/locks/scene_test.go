package locks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

const (
	path = "/app/lock"
	// patience bounds a whole scenario. Only a failure uses it up.
	patience = 90 * time.Second
)

// A scene is one run of a scenario.
type scene struct {
	*fixture.Fixture
	// witness returns a session that no fault strikes.
	witness func() *actor
	inside  atomic.Int32
}

func newScene(t *testing.T, server *testserver.Server) *scene {
	s := &scene{Fixture: fixture.New(t, server, patience)}
	s.witness = sync.OnceValue(func() *actor { return s.actor() })
	return s
}

func (s *scene) require(ok bool, format string, args ...any) {
	s.Helper()
	if !ok {
		s.Fatalf(format, args...)
	}
}

// settle gives something wrong the time to happen.
func (s *scene) settle() { time.Sleep(200 * time.Millisecond) }

func (s *scene) line() []coord.Participant {
	s.Helper()
	line, err := s.witness().Election(path).Participants(s.Ctx)
	s.Must(err)
	return line
}

// awaitIDs waits until the line has just these ids, and returns it.
func (s *scene) awaitIDs(ids ...string) (line []coord.Participant) {
	s.Helper()
	fixture.AwaitEqual(s.Fixture, "the line", fmt.Sprint(ids), func() string {
		var got []string
		line = s.line()
		for _, p := range line {
			got = append(got, p.ID)
		}
		return fmt.Sprint(got)
	})
	return line
}

// requireLine requires that nobody has left or joined again since the line was read.
func (s *scene) requireLine(want []coord.Participant) {
	s.Helper()
	got := s.line()
	s.require(slices.EqualFunc(got, want, func(a, b coord.Participant) bool { return a.Token == b.Token }),
		"the line is %v, want %v", got, want)
}

// expire has the server end the session that owns an entry.
func (s *scene) expire(token uint64) {
	s.Helper()
	s.Must(s.Server.ExpireSession(s.Ctx, s.Namespace, path, token))
}

// together runs f(0) to f(n-1) at once.
func (s *scene) together(n int, f func(i int) error) {
	s.Helper()
	errs := make([]error, n)
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { errs[i] = f(i) })
	}
	running.Wait()
	s.Must(errors.Join(errs...))
}

// work stands for what only one may do at a time.
func (s *scene) work(context.Context, coord.Hold) error {
	defer s.inside.Add(-1)
	if s.inside.Add(1) > 1 {
		return errors.New("two are at work at once")
	}
	time.Sleep(2 * time.Millisecond)
	return nil
}

// awaitReaped waits until ZooKeeper has removed the namespace. Other servers have
// no parents to remove.
func (s *scene) awaitReaped() {
	s.Helper()
	if s.Server.Kind() != testserver.ZooKeeper {
		return
	}
	client := s.ZooKeeperClient()
	s.Eventually("the namespace to be reaped", func() bool {
		_, _, err := client.Children(s.Namespace)
		return errors.Is(err, zk.ErrNoNode)
	})
}
