package postgres

import (
	"context"
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// each does n things, several at a time.
func (s scene) each(n int, do func(i int) error) {
	s.Helper()
	var calls errgroup.Group
	calls.SetLimit(4)
	for i := range n {
		calls.Go(func() error { return do(i) })
	}
	s.Must(calls.Wait())
}

func (s scene) lockEach(session coord.Session, prefix string, n int) {
	s.Helper()
	s.each(n, func(i int) error {
		hold, err := session.Mutex(fmt.Sprint(prefix, "/", i)).Lock(s.Ctx)
		if err != nil {
			return err
		}
		return hold.Release()
	})
}

func (s scene) rows() int {
	return s.count(`SELECT sum((xpath('//n/text()', query_to_xml(format('SELECT count(*) n FROM coord.%I', tablename), false, true, '')))[1]::text::int)::int
		FROM pg_tables WHERE schemaname = 'coord'`)
}

func TestLockingManyPathsLeavesNoPile(t *testing.T) {
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	session := s.Open()
	for _, callers := range []int{1, 256} {
		var all errgroup.Group
		for i := range callers {
			all.Go(func() (err error) {
				for j := 0; j < max(1000/callers, 40) && err == nil; j++ {
					err = session.Mutex(fmt.Sprint("/order/", callers, "/", i, "/", j)).Do(s.Ctx, func(context.Context, coord.Hold) error { return nil })
				}
				return err
			})
		}
		if s.Must(all.Wait()); s.rows() > 50 {
			t.Errorf("%d callers have left %d rows", callers, s.rows())
		}
	}
}

// A write that fails has drawn a number too, so a steady load can leave the same gaps for ever.
func TestChangesAreTrimmedWhateverGapsTheirIDsHave(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	s.Must(s.Open().Close())
	s.sql(`DO $$ BEGIN FOR i IN 1 .. 2000 LOOP
		PERFORM setval('coord.tokens', nextval('coord.tokens') / 4 * 4 + 5), coord.announce('set', '/n', 0, '{}');
	END LOOP; END $$`)
	if kept := s.count("SELECT count(*) FROM coord.changes"); kept < 768 || kept > 896 {
		t.Errorf("%d changes are kept, want 768 to 896", kept)
	}
}

func TestAWaiterHearsNothingOfOtherLocks(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Postgres))
	busy, proxy := s.Open(), fixture.Proxy(t, s.Server.Addr())
	hold, waiter := s.Lock(busy, "/job"), s.OpenAt([]string{proxy.Addr()})
	won := make(chan error, 1)
	s.Go(func() { won <- fixture.ErrOf(waiter.Mutex("/job").Lock(s.Ctx)) })
	s.AwaitLine(busy.Mutex("/job"), 2)

	const locks = 1000
	before := proxy.Stats().ReplyBytes
	s.lockEach(busy, "/other", locks)
	s.Must(hold.Release())
	s.Must(fixture.Receive(s.Fixture, won, "the waiter to hold"))
	if heard := proxy.Stats().ReplyBytes - before; heard > 50*locks { // One notification is longer than that.
		t.Errorf("the waiter has received %d bytes while %d other locks were taken", heard, locks)
	}
}

// One transaction makes more changes than are kept, and more nodes than fit on a page.
func TestACacheCatchesUpWithABurst(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, []testserver.Kind{testserver.Postgres, testserver.PgBouncer}, func(t *testing.T, kind testserver.Kind) {
		s := newScene(t, testserver.New(t, kind, testserver.Options{}))
		session := s.Open()
		s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/dir", nil)))
		nodes, err := cache.Open(s.Ctx, session, "/dir")
		s.Must(err)
		defer nodes.Close()
		const burst = 2500
		s.sql("SELECT coord.create_node($1, convert_to(repeat('x', 1200), 'UTF8'), NULL, true) FROM generate_series(1, $2::int)", []byte(s.Namespace+"/dir/n"), burst)
		fixture.AwaitEqual(s.Fixture, "the nodes in the cache", 1+burst, func() int {
			all, _ := nodes.Snapshot() // It is empty if there is an error.
			return len(all)
		})
	})
}
