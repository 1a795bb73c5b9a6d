package move_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/move"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/recipes/schedule"
	"github.com/coord/coord/rig/fixture"
)

// open opens a session on a side. Its lease outlasts any switch.
func (s *scene) open(at move.Side) coord.Session {
	s.Helper()
	session, err := coord.OpenDriver(s.Ctx, at.Driver, coord.WithNamespace(at.Namespace), coord.WithSessionTimeout(10*time.Minute))
	s.Must(err)
	s.Cleanup(func() { _ = session.Close() })
	return session
}

func (s *scene) tryLock(session coord.Session, path string) error {
	return fixture.ErrOf(session.Mutex(path).TryLock(s.Ctx))
}

func (s *scene) tryCreate(session coord.Session, path string) error {
	return fixture.ErrOf(session.Nodes().Create(s.Ctx, path, nil))
}

func rootOf(url string) string { return url[:strings.LastIndexByte(url, '/')] }

// A stall holds up a lease's joins, writes and readings of the signposts, but not its renewals.
type stall struct {
	sync.RWMutex
	over chan struct{} // nil unless it has begun
}

func (st *stall) begin() (end func()) {
	st.Lock()
	defer st.Unlock()
	over := make(chan struct{})
	st.over = over
	return sync.OnceFunc(func() { close(over) })
}

func (st *stall) wait() {
	st.RLock()
	over := st.over
	st.RUnlock()
	if over != nil {
		<-over
	}
}

func (st *stall) around(l driver.Lease) driver.Lease {
	return stalled{l, as[driver.Nodes](l), as[driver.SignpostFinder](l), st}
}

type stalled struct {
	driver.Lease
	driver.Nodes
	driver.SignpostFinder
	stall *stall
}

func (l stalled) Unwrap() driver.Lease { return l.Lease }

func (l stalled) FindSignposts(ctx context.Context, namespaces []string) ([]driver.FoundSignpost, error) {
	found, err := l.SignpostFinder.FindSignposts(ctx, namespaces)
	l.stall.wait()
	return found, err
}

func (l stalled) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	l.stall.wait()
	return l.Lease.Join(ctx, path, req)
}

func (l stalled) Create(ctx context.Context, path string, req driver.CreateRequest) (string, error) {
	l.stall.wait()
	return l.Nodes.Create(ctx, path, req)
}

// unpassed has the sessions that a switch need not know of, each with its own path to /old/sub.
var unpassed = map[string]struct{ namespace, prefix string }{
	"own":    {"/old", "/sub"},
	"inside": {"/old/sub", ""},
	"around": {"", "/old/sub"},
}

func TestAnAnswerThatComesAfterTheSwitchCountsForNothing(t *testing.T) {
	for name, at := range unpassed {
		for _, switches := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " switches=", switches), func(t *testing.T) {
				inBubble(t, func(s *scene) {
					s.create(s.bare(s.from), "/sub", "")
					var st stall
					session := s.open(side(rootOf(s.from)+at.namespace, st.around))
					end := st.begin()
					defer end()
					locked := s.later(func(context.Context) error { return s.tryLock(session, at.prefix+"/late-lock") })
					written := s.later(func(context.Context) error { return s.tryCreate(session, at.prefix+"/late") })
					synctest.Wait()
					wantLock, wantWrite := error(nil), error(nil)
					if switches {
						s.start()
						s.mustSwitch()
						wantLock, wantWrite = coord.ErrMoved, coord.ErrUnknownOutcome
					}
					time.Sleep(time.Minute)
					end()
					s.WantErr(fixture.Receive(s.Fixture, locked, "the lock"), wantLock)
					s.WantErr(fixture.Receive(s.Fixture, written, "the write"), wantWrite)
				})
			})
		}
	}
}

func TestASessionThatHasMissedTheSwitchReadsBeforeItWrites(t *testing.T) {
	for name, at := range unpassed {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(s *scene) {
				session := s.OpenURL(rootOf(s.from)+at.namespace, coord.WithSessionTimeout(10*time.Minute))
				memory.Disconnect(session)
				s.start()
				s.mustSwitch()
				memory.Reconnect(session)
				s.wantText(s.tryCreate(session, at.prefix+"/late"), coord.ErrMoved, s.to)
				s.wantTree(s.bare(s.from), nil)
			})
		})
	}
}

func TestAHoldFromBeforeTheStartStopsTheSwitchAndIsKept(t *testing.T) {
	for name, at := range unpassed {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(s *scene) {
				session := s.OpenURL(rootOf(s.from) + at.namespace)
				hold := s.lock(session, at.prefix+"/job")
				s.start()
				s.wantStraggler(fixture.ErrOf(s.trySwitch()), "still in use")
				s.Must(hold.Release())

				s.Must(s.move().Abort(s.Ctx))
				time.Sleep(timeout)
				s.lock(session, at.prefix+"/job")
			})
		})
	}
}

func TestAScheduleFromBeforeTheStartStopsTheSwitch(t *testing.T) {
	inBubble(t, func(s *scene) {
		early := s.OpenURL(s.from)
		s.later(func(ctx context.Context) error {
			return schedule.Run(ctx, early, "/cron", schedule.Config{When: schedule.Every(time.Hour), Job: func(context.Context, time.Time, coord.Hold) error { return nil }})
		})
		s.start()
		s.wantStraggler(fixture.ErrOf(s.trySwitch()), "its URL is plain")
	})
}

// A mover is the lease of a driver that cannot find other signposts.
type mover struct {
	driver.Lease
	driver.Mover
	driver.Surveyor
}

func TestADriverThatFindsNoSignpostsStillFollowsItsOwn(t *testing.T) {
	inBubble(t, func(s *scene) {
		from := side(s.from, func(l driver.Lease) driver.Lease { return mover{l, as[driver.Mover](l), as[driver.Surveyor](l)} })
		early, m := s.open(from), move.New(from, move.Side{URL: s.to})
		s.Must(m.Start(s.Ctx, move.Options{}))
		s.wantStraggler(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})), "its URL is plain")
		s.Must(early.Close())
		s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})))
	})
}

func TestTheNoticeIsNoPartOfThePause(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		session := s.OpenURL(s.pair())
		written := s.later(func(context.Context) error {
			time.Sleep(5 * time.Second)
			return s.tryCreate(session, "/meanwhile")
		})
		result, err := s.move().Switch(s.Ctx, move.Options{Progress: func(p move.Progress) {
			if p.Phase == move.CatchingUp && p.Total > 0 {
				t.Errorf("%d writes were left for the pause", p.Total)
			}
		}})
		if s.Must(errors.Join(err, <-written)); result.Pause > time.Second || result.Nodes != 1 {
			t.Errorf("the result is %+v", result)
		}
	})
}

// A torn lease's reading of the tree is of two moments, once it is given something to do between them.
type torn struct {
	driver.Lease
	driver.Copier
	between *atomic.Pointer[func()]
}

func (l torn) Unwrap() driver.Lease { return l.Lease }

func (l torn) ReadTree(ctx context.Context) (driver.Tree, error) {
	tree, err := l.Copier.ReadTree(ctx)
	if between := l.between.Swap(nil); between != nil && err == nil {
		(*between)()
		later, err := l.Copier.ReadTree(ctx)
		tree.Nodes["/b"] = later.Nodes["/b"]
		return tree, err
	}
	return tree, err
}

func TestALateTransactionIsCopiedWhole(t *testing.T) {
	inBubble(t, func(s *scene) {
		old := s.bare(s.from)
		s.create(old, "/a", "before")
		s.create(old, "/b", "before")
		write := func() {
			for _, path := range []string{"/a", "/b"} {
				if _, err := old.Nodes().Set(s.Ctx, path, []byte("after")); err != nil {
					t.Error(err)
				}
			}
		}
		var between atomic.Pointer[func()]
		m := move.New(side(s.from, func(l driver.Lease) driver.Lease { return torn{l, as[driver.Copier](l), &between} }), move.Side{URL: s.to})
		s.Must(m.Start(s.Ctx, move.Options{}))
		s.Must(fixture.ErrOf(m.Switch(s.Ctx, move.Options{Progress: func(p move.Progress) {
			if p.Phase == move.Stopping {
				between.Store(&write)
			}
		}})))
		s.wantTree(s.OpenURL(s.to), map[string]string{"/a": "after", "/b": "after"})
	})
}

func TestACacheAroundAMoveDoesNotGoSilent(t *testing.T) {
	inBubble(t, func(s *scene) {
		around := s.OpenURL(rootOf(s.from))
		s.create(around, "/old/config", "before")
		c, err := cache.Open(s.Ctx, around, "/old/config")
		s.Must(err)
		defer c.Close()
		s.start()
		s.mustSwitch()
		s.Eventually("the cache to fail", func() bool { return errors.Is(fixture.ErrOf(c.Snapshot()), coord.ErrMoved) })
	})
}

// A mute lease may leave no note.
type mute struct {
	driver.Lease
	driver.SignpostFinder
}

func (l mute) Unwrap() driver.Lease { return l.Lease }

func (mute) WriteSignpostAt(context.Context, string, driver.Signpost) error { return driver.ErrDenied }

func TestASecondSwitchLeavesTheNotesThatTheFirstCouldNot(t *testing.T) {
	inBubble(t, func(s *scene) {
		muted := func(l driver.Lease) driver.Lease { return mute{l, as[driver.SignpostFinder](l)} }
		m := move.New(side(s.from, muted), side(s.to, muted))
		s.Must(m.Start(s.Ctx, move.Options{}))
		result, err := m.Switch(s.Ctx, move.Options{})
		if s.Must(err); len(result.Untold) != 2 {
			t.Errorf("the result is %+v", result)
		}
		hold := s.lock(s.OpenURL(rootOf(s.from)), "/old/job")

		if result = s.mustSwitch(); result.Untold != nil || result.Pause != 0 {
			t.Errorf("the second result is %+v", result)
		}
		fixture.Receive(s.Fixture, hold.Context().Done(), "the end of the hold on FROM")
		s.WantErr(s.tryLock(s.OpenURL(rootOf(s.to)), "/new/job"), coord.ErrMoved)
	})
}

func TestARaiseClosesPathsToNamespacesWithLowerTokens(t *testing.T) {
	inBubble(t, func(s *scene) {
		raise := func(url string) error { return fixture.ErrOf(move.RaiseTokens(s.Ctx, move.Side{URL: url}, 1000)) }
		around := s.OpenURL(rootOf(s.from))
		s.Must(raise(s.from))
		s.wantText(s.tryLock(around, "/old/job"), coord.ErrMoved, "coord tokens raise")
		s.wantText(fixture.ErrOf(s.TryOpenURL(s.from+"/sub")), coord.ErrMoved, "coord tokens raise")

		for range 1000 { // Tokens that are high enough by themselves still lack the raise.
			s.token(around)
		}
		s.Must(errors.Join(raise(s.from+"/sub"), raise(rootOf(s.from))))
		inside, outside := s.lock(s.OpenURL(s.from+"/sub"), "/job"), s.lock(around, "/old/job")
		if min(inside.Token(), outside.Token()) <= 1000 {
			t.Errorf("the tokens are %d and %d", inside.Token(), outside.Token())
		}
	})
}

func TestNoRaiseClosesTheNamespaceOfAMove(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		s.mustSwitch()
		s.wantText(fixture.ErrOf(move.RaiseTokens(s.Ctx, move.Side{URL: s.to + "/sub"}, 1<<40)), move.ErrConflict, `overlaps "/new"`)
	})
}

func TestASessionThatUsesWhatTOLacksIsNotReady(t *testing.T) {
	for name, use := range map[string]func(*scene, coord.Session){
		"an ephemeral node": func(s *scene, session coord.Session) { s.create(session, "/n", "", coord.Ephemeral) },
		"a cache":           func(s *scene, session coord.Session) { s.Cache(session, "/n") },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(s *scene) {
				m := move.New(move.Side{URL: s.from}, side(s.to, withoutNodes))
				s.Must(m.Start(s.Ctx, move.Options{}))
				session, err := coord.OpenDriver(s.Ctx, m.Driver())
				s.Must(err)
				defer session.Close()
				if s.token(session); !s.status().Sessions[0].Ready {
					t.Fatal("a session that only locks is not ready")
				}
				use(s, session)
				s.wantStraggler(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})), "it uses nodes")
			})
		})
	}
}

type brief struct{ driver.Lease }

func (l brief) Unwrap() driver.Lease { return l.Lease }
func (brief) Timeout() time.Duration { return 3 * time.Second }

func TestTheMarginOfAPairOfDriversMustFitTO(t *testing.T) {
	inBubble(t, func(s *scene) {
		m := move.New(move.Side{URL: s.from}, side(s.to, func(l driver.Lease) driver.Lease { return brief{l} }))
		s.Must(m.Start(s.Ctx, move.Options{}))
		session, err := coord.OpenDriver(s.Ctx, m.Driver(), coord.WithStopMargin(2*time.Second))
		s.Must(err)
		defer session.Close()
		s.wantStraggler(fixture.ErrOf(m.Switch(s.Ctx, move.Options{})), "its stop margin, 2s")
	})
}
