package move_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/internal/subtree"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
)

const timeout = 15 * time.Second // the default

// A scene is two stores in memory, in a bubble whose clock jumps.
type scene struct {
	*fixture.Fixture
	from, to string
}

func inBubble(t *testing.T, test func(s *scene)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(&scene{fixture.New(t, nil, time.Hour), memory.NewURL() + "/old", memory.NewURL() + "/new"})
	})
}

func (s *scene) pair() string { return s.from + " to " + s.to }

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

func (s *scene) trySwitch() (move.Result, error) { return s.move().Switch(s.Ctx, move.Options{}) }

func (s *scene) mustSwitch() move.Result {
	s.Helper()
	result, err := s.trySwitch()
	s.Must(err)
	return result
}

func (s *scene) status() move.Status {
	s.Helper()
	synctest.Wait()
	status, err := s.move().Status(s.Ctx)
	s.Must(err)
	return status
}

func (s *scene) wantStage(want move.Stage) {
	s.Helper()
	if got := s.status().Stage; got != want {
		s.Fatalf("the stage is %q, want %q", got, want)
	}
}

func (s *scene) wantText(err, target error, texts ...string) {
	s.Helper()
	s.WantErr(err, target)
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			s.Errorf("the error %q lacks %q", err, text)
		}
	}
}

func (s *scene) wantStraggler(err error, text string) {
	s.Helper()
	if _, ok := errors.AsType[*move.StragglerError](err); !ok || !strings.Contains(err.Error(), text) {
		s.Fatalf("got the error %v, want a straggler with %q", err, text)
	}
}

// with runs use on a session that is closed after it.
func (s *scene) with(url string, use func(coord.Session)) {
	s.Helper()
	session := s.OpenURL(url)
	defer session.Close()
	use(session)
}

func (s *scene) create(session coord.Session, path, data string, opts ...coord.CreateOption) string {
	s.Helper()
	made, err := session.Nodes().Create(s.Ctx, path, []byte(data), append(opts, coord.CreateParents)...)
	s.Must(err)
	return made
}

func (s *scene) get(session coord.Session, path string) coord.Node {
	s.Helper()
	node, err := session.Nodes().Get(s.Ctx, path)
	s.Must(err)
	return node
}

func (s *scene) lock(session coord.Session, path string) coord.Hold {
	s.Helper()
	hold, err := session.Mutex(path, coord.WithID("tester")).Lock(s.Ctx)
	s.Must(err)
	return hold
}

// token takes a lock, and lets it go.
func (s *scene) token(session coord.Session) uint64 {
	s.Helper()
	hold := s.lock(session, "/tokens")
	defer hold.Release()
	return hold.Token()
}

// age gives a namespace tokens that a new one would not reach.
func (s *scene) age(session coord.Session) (last uint64) {
	for range 500 {
		last = s.token(session)
	}
	return last
}

// tree returns the data of every node.
func (s *scene) tree(session coord.Session) map[string]string {
	s.Helper()
	s.get(session, "/") // A listing does not wait for a session that is lost.
	all, err := subtree.List(s.Ctx, session, "/")
	s.Must(err)
	tree := map[string]string{}
	for path, node := range all {
		tree[path] = string(node.Data)
	}
	delete(tree, "/")
	return tree
}

func (s *scene) wantTree(session coord.Session, want map[string]string) {
	s.Helper()
	if got := s.tree(session); !maps.Equal(got, want) {
		s.Fatalf("the nodes are\n%.2000s, want\n%.2000s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

// later runs a call beside the test, and returns a way to wait for its error.
func (s *scene) later(call func(context.Context) error) <-chan error {
	result := make(chan error, 1)
	s.Go(func() { result <- call(s.Ctx) })
	return result
}

func (s *scene) switchLater() <-chan error {
	return s.later(func(context.Context) error { return fixture.ErrOf(s.trySwitch()) })
}

func (s *scene) wantPending(result <-chan error, what string) {
	s.Helper()
	if synctest.Wait(); len(result) > 0 {
		s.Fatalf("%s has returned, with the error %v", what, <-result)
	}
}
