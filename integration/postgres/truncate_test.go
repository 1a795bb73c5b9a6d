package postgres

import (
	"errors"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// awaitWatches returns once the sessions' reads after their watches began are over, so that only a wake-up can tell them more.
func (s scene) awaitWatches() {
	s.Eventually("the sessions to be at rest", func() bool {
		return s.count(`SELECT count(*) FROM coord.entries WHERE since > now() - interval '500 milliseconds'`) == 0
	})
}

func TestTruncateIsAsDelete(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, []testserver.Kind{testserver.Postgres, testserver.PgBouncer}, func(t *testing.T, kind testserver.Kind) {
		s := newScene(t, testserver.New(t, kind, testserver.Options{}))
		holder, waiter := s.Open(persistent), s.Open(persistent)
		nodes, err := cache.Open(s.Ctx, waiter, "/dir")
		s.Must(err)
		defer nodes.Close()
		cached := func() int {
			all, _ := nodes.Snapshot() // It is empty if there is an error.
			return len(all)
		}
		for _, c := range []struct {
			tables         string
			entries, nodes bool // go
		}{
			{tables: "coord.entries", entries: true},
			{tables: "coord.nodes", nodes: true},
			{tables: "coord.changes, coord.signposts"},
			{tables: "coord.entries, coord.nodes, coord.changes RESTART IDENTITY", entries: true, nodes: true},
			{tables: "coord.leases CASCADE", entries: true, nodes: true},
		} {
			t.Log("TRUNCATE", c.tables)
			hold := s.Lock(holder, "/job")
			won := make(chan coord.Hold, 1)
			s.Go(func() {
				hold, _ := waiter.Mutex("/job").Lock(s.Ctx) // It fails only with the test.
				won <- hold
			})
			if _, err := holder.Nodes().Create(s.Ctx, "/dir", nil); !errors.Is(err, coord.ErrExists) {
				s.Must(err)
			}
			fixture.AwaitEqual(s.Fixture, "the nodes in the cache", 1, cached)
			s.AwaitLine(holder.Mutex("/job"), 2)
			s.awaitWatches()

			s.sql("TRUNCATE " + c.tables)
			if c.nodes {
				fixture.AwaitEqual(s.Fixture, "the nodes in the cache", 0, cached)
			}
			if c.entries {
				fixture.Receive(s.Fixture, hold.Context().Done(), "the holder to be told")
			} else {
				s.Must(hold.Release())
			}
			s.Must(fixture.Receive(s.Fixture, won, "the waiter to hold").Release())
		}
	})
}

func TestSessionsOutliveTheTruncationOfEveryTable(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	session := s.Open(brief, persistent)
	hold := s.Lock(session, "/job")
	s.sql("TRUNCATE coord.state, coord.leases, coord.entries, coord.nodes, coord.signposts, coord.changes RESTART IDENTITY")
	fixture.Receive(s.Fixture, hold.Context().Done(), "the holder to be told")
	s.Eventually("grants to be held back", func() bool { return s.count("SELECT count(*) FROM coord.leases WHERE id = 'forgotten'") == 1 })
	s.Must(s.Server.EndWait(s.Ctx))
	if token := s.tokenOf(session, "/job"); token <= hold.Token() {
		t.Errorf("the token %d follows %d", token, hold.Token())
	}
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/n", nil)))
}
