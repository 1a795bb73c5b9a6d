package move_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
)

func TestStartRefuses(t *testing.T) {
	startOther := func(s *scene, from, to string) { (&scene{s.Fixture, from, to}).start() }
	elsewhere := func() string { return memory.NewURL() + "/other" }
	for name, c := range map[string]struct {
		prepare func(*scene)
		says    string
	}{
		"the same sides":     {func(s *scene) { s.to = strings.Replace(s.from, "mem", "MEM", 1) + "/" }, "the same"},
		"a TO with data":     {func(s *scene) { s.create(s.OpenURL(s.to), "/n", "") }, `data, such as "/n"`},
		"a TO with a lock":   {func(s *scene) { s.lock(s.OpenURL(s.to), "/job") }, `at "/job"`},
		"a second start":     {(*scene).start, "already moving"},
		"a FROM that moves":  {func(s *scene) { startOther(s, s.from, elsewhere()) }, "already moving"},
		"a FROM that is TO":  {func(s *scene) { startOther(s, elsewhere(), s.from) }, "already moving"},
		"a TO that is taken": {func(s *scene) { startOther(s, elsewhere(), s.to) }, "another move"},
		"a move back":        {func(s *scene) { s.start(); s.mustSwitch(); s.from, s.to = s.to, s.from }, "fresh namespace"},
		"a FROM that moved":  {func(s *scene) { s.start(); s.mustSwitch(); s.to = elsewhere() }, "has moved already"},
		"TO inside FROM":     {func(s *scene) { s.to = s.from + "/in" }, "overlaps"},
		"FROM inside TO":     {func(s *scene) { s.from = s.to + "/in" }, "overlaps"},
		"a move below":       {func(s *scene) { startOther(s, s.from+"/a/b", elsewhere()) }, `"/old/a/b"`},
		"a move above":       {func(s *scene) { startOther(s, s.from, elsewhere()); s.from += "/a/b" }, `"/old"`},
		"no namespace":       {func(s *scene) { s.from = memory.NewURL() }, "no namespace"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(s *scene) {
				c.prepare(s)
				_, fromErr := s.TryOpenURL(s.from)
				_, toErr := s.TryOpenURL(s.to)
				s.wantText(s.move().Start(s.Ctx, move.Options{}), move.ErrConflict, c.says)
				for url, before := range map[string]error{s.from: fromErr, s.to: toErr} {
					if _, after := s.TryOpenURL(url); (before == nil) != (after == nil) {
						t.Errorf("opening %s gave the error %v, and now gives %v", url, before, after)
					}
				}
			})
		})
	}
}

func TestAWholeServerMovesIfThatIsAllowed(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.from = memory.NewURL()
		s.with(s.from, func(plain coord.Session) { s.create(plain, "/n", "data") })
		s.Must(s.move().Start(s.Ctx, move.Options{AllowRoot: true}))
		s.mustSwitch()
		s.wantTree(s.OpenURL(s.to), map[string]string{"/n": "data"})
	})
}

func withoutNodes(l driver.Lease) driver.Lease {
	return struct {
		driver.Lease
		driver.Mover
		driver.Surveyor
	}{l, as[driver.Mover](l), as[driver.Surveyor](l)}
}

func TestABackendWithoutNodesTakesOnlyLocks(t *testing.T) {
	inBubble(t, func(s *scene) {
		m := move.New(move.Side{URL: s.from}, side(s.to, withoutNodes))
		plain := s.bare(s.from)
		s.create(plain, "/n", "")
		s.wantText(m.Start(s.Ctx, move.Options{}), move.ErrConflict, `"/n"`, "cannot take any")
		s.Must(plain.Nodes().Delete(s.Ctx, "/n"))
		s.Must(m.Start(s.Ctx, move.Options{}))

		s.create(plain, "/late", "")
		s.wantText(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})), move.ErrConflict, `"/late"`)
		s.Must(plain.Nodes().Delete(s.Ctx, "/late"))
		last := s.age(plain)
		s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})))
		if token := s.token(s.OpenURL(s.to)); token <= last {
			t.Errorf("the token %d follows %d", token, last)
		}
	})
}

func TestABackendThatCannotMoveSaysSo(t *testing.T) {
	inBubble(t, func(s *scene) {
		m := move.New(move.Side{URL: s.from}, side(s.to, func(l driver.Lease) driver.Lease { return struct{ driver.Lease }{l} }))
		s.wantText(m.Start(s.Ctx, move.Options{}), errors.ErrUnsupported, "TO")
	})
}

func TestAbortLeavesTheFleetOnFROM(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.WantErr(s.move().Abort(s.Ctx), move.ErrConflict)
		s.start()
		session := s.OpenURL(s.pair())
		s.create(session, "/a/b", "data")
		ctx, interrupt := context.WithCancel(s.Ctx)
		_, err := s.move().Switch(ctx, move.Options{Progress: func(p move.Progress) {
			if p.Phase == move.Stopping {
				interrupt()
			}
		}})
		s.WantErr(err, context.Canceled)
		hold := s.lock(session, "/job")

		for range 2 {
			s.Must(s.move().Abort(s.Ctx))
		}
		s.wantStage(move.Aborted)
		s.WantErr(fixture.ErrOf(s.trySwitch()), move.ErrConflict)
		s.with(s.to, func(plain coord.Session) { s.wantTree(plain, nil) })
		for _, url := range []string{s.from, s.pair()} {
			s.with(url, func(other coord.Session) {
				s.WantErr(fixture.ErrOf(other.Mutex("/job").TryLock(s.Ctx)), coord.ErrLocked)
			})
		}
		s.Must(hold.Release())

		s.start()
		s.mustSwitch()
		s.wantText(s.move().Abort(s.Ctx), move.ErrConflict, "committed")
		s.create(session, "/c", "")
		s.wantTree(s.OpenURL(s.to), map[string]string{"/a": "", "/a/b": "data", "/c": ""})
	})
}

func TestNodesThatOthersPutOnTOAreNeverDeleted(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		old := s.bare(s.to)
		s.create(old, "/theirs", "data")
		s.wantText(fixture.ErrOf(s.trySwitch()), move.ErrConflict, "/theirs")
		s.Must(s.move().Abort(s.Ctx))
		s.wantTree(old, map[string]string{"/theirs": "data"})
	})
}

func TestRaiseTokens(t *testing.T) {
	inBubble(t, func(s *scene) {
		raise := func(above uint64) (bool, error) { return move.RaiseTokens(s.Ctx, move.Side{URL: s.from}, above) }
		s.with(s.from, func(plain coord.Session) {
			s.create(plain, "/n", "")
			s.lock(plain, "/job")
			s.wantStraggler(fixture.ErrOf(raise(1000)), "/job")
		})
		s.WantErr(fixture.ErrOf(raise(move.MaxAbove+1)), coord.ErrInvalid)
		for _, c := range []struct {
			above  uint64
			raised bool
		}{{1000, true}, {1000, false}, {5, false}} {
			if raised, err := raise(c.above); err != nil || raised != c.raised {
				t.Errorf("raising above %d gave %v and the error %v", c.above, raised, err)
			}
			s.with(s.from, func(plain coord.Session) {
				if token, node := s.token(plain), s.get(plain, "/n"); token <= 1000 || token > 1100 || node.Version != 0 {
					t.Errorf("the token is %d, and the node %+v", token, node)
				}
			})
		}
		s.start()
		s.WantErr(fixture.ErrOf(raise(2000)), move.ErrConflict)
		s.mustSwitch()
		if token := s.token(s.OpenURL(s.to)); token <= 1000 {
			t.Errorf("after a move the token is %d", token)
		}
	})
}

func TestAbortNamesTheRealTO(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		mistyped := &scene{s.Fixture, s.from, s.to + "x"}
		s.wantText(mistyped.move().Abort(s.Ctx), move.ErrConflict, "stays on FROM", s.to)
		s.Must(s.move().Abort(s.Ctx))
		s.OpenURL(s.to)
	})
}

// A denied lease may not join the lines of a move.
type denied struct{ driver.Lease }

func (l denied) Unwrap() driver.Lease { return l.Lease }

func (l denied) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	if strings.HasPrefix(path, "/_coord/") {
		return driver.Entry{}, driver.ErrDenied
	}
	return as[driver.Adder](l.Lease).Add(ctx, path, req)
}

func TestAnAbortLetsASessionWithoutAPassWriteAgain(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		limited := side(s.from, func(l driver.Lease) driver.Lease { return denied{l} })
		session, err := coord.OpenDriver(s.Ctx, limited.Driver, coord.WithNamespace(limited.Namespace))
		s.Must(err)
		defer session.Close()
		s.wantText(fixture.ErrOf(session.Mutex("/job").Lock(s.Ctx)), coord.ErrDenied, "may only read")
		s.Must(s.move().Abort(s.Ctx))
		time.Sleep(time.Second)
		s.lock(session, "/job")
	})
}
