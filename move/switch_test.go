package move_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/move"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/rig/fixture"
)

func TestTokensRiseThroughTwoMoves(t *testing.T) {
	inBubble(t, func(s *scene) {
		var last uint64
		rises := func(session coord.Session) {
			s.Helper()
			hold := s.lock(session, "/tokens")
			defer hold.Release()
			line, err := session.Mutex("/tokens").Participants(s.Ctx)
			s.Must(err)
			locks, err := session.Locks(s.Ctx, "/")
			s.Must(err)
			if hold.Token() <= last || line[0].Token != hold.Token() || locks[0].Entries[0].Token != hold.Token() {
				s.Fatalf("after the token %d came %d, which is listed as %v and %v", last, hold.Token(), line, locks)
			}
			last = hold.Token()
		}
		s.with(s.from, func(plain coord.Session) { last = s.age(plain) })
		for range 2 {
			s.start()
			s.with(s.pair(), func(moving coord.Session) {
				rises(moving)
				s.mustSwitch()
				rises(moving)
			})
			s.with(s.pair(), rises)
			s.with(s.to, rises)
			s.from, s.to = s.to, memory.NewURL()+"/third"
		}
	})
}

func TestEvictTakesThePublicToken(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.with(s.from, func(plain coord.Session) { s.age(plain) })
		s.start()
		s.mustSwitch()
		session := s.OpenURL(s.to)
		hold := s.lock(session, "/job")
		s.Must(session.Evict(s.Ctx, "/job", hold.Token()))
		fixture.Receive(s.Fixture, hold.Context().Done(), "the evicted hold's end")
		if hold = s.lock(session, "/other"); !memory.DeleteEntry(session, "/other", hold.Token()) {
			t.Error("DeleteEntry does not know the public token")
		}
	})
}

func TestNodesKeepTheirValuesAndSequences(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		session := s.OpenURL(s.pair())
		for i := range 100 {
			s.create(session, fmt.Sprintf("/wide/%d/deep", i), strings.Repeat("x", i*2000))
		}
		for range 7 {
			s.Must(session.Nodes().Delete(s.Ctx, s.create(session, "/emptied/n", "", coord.Sequential)))
		}
		want := s.tree(session)
		s.create(session, "/wide/gone", "", coord.Ephemeral)

		if result := s.mustSwitch(); result.Nodes != len(want) || result.Sessions != 1 {
			t.Errorf("the result is %+v, with %d nodes", result, len(want))
		}
		s.wantTree(session, want)
		if made := s.create(session, "/emptied/n", "", coord.Sequential); made != "/emptied/n0000000007" {
			t.Errorf("the sequence went on with %s", made)
		}
		s.wantTree(s.bare(s.from), want)
	})
}

func TestNoVersionComesAgain(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		session := s.OpenURL(s.pair())
		nodes := session.Nodes()
		s.create(session, "/n", "a")
		for range 3 {
			s.Must(fixture.ErrOf(nodes.Set(s.Ctx, "/n", nil)))
		}
		before := s.get(session, "/n")
		s.mustSwitch()

		copied := s.get(session, "/n")
		if copied.Version <= before.Version || copied.Created <= before.Created {
			t.Fatalf("the node was %+v, and its copy is %+v", before, copied)
		}
		for version := range before.Version + 1 {
			var txn coord.Txn
			txn.Check("/n", coord.IfVersion(version))
			s.WantErr(fixture.ErrOf(nodes.Transact(s.Ctx, txn)), coord.ErrBadVersion)
			s.WantErr(fixture.ErrOf(nodes.Set(s.Ctx, "/n", nil, coord.IfVersion(version))), coord.ErrBadVersion)
			s.WantErr(nodes.Delete(s.Ctx, "/n", coord.IfVersion(version)), coord.ErrBadVersion)
		}
		version, err := nodes.Set(s.Ctx, "/n", nil, coord.IfVersion(copied.Version))
		s.Must(err)
		var txn coord.Txn
		txn.Set("/n", nil)
		results, err := nodes.Transact(s.Ctx, txn)
		if s.Must(err); version != copied.Version+1 || results[0].Version != version+1 {
			t.Fatalf("after %d came the versions %d and %d", copied.Version, version, results[0].Version)
		}

		s.Must(nodes.Delete(s.Ctx, "/n", coord.IfVersion(version+1)))
		s.with(s.to, func(other coord.Session) { s.create(other, "/n", "") })
		s.WantErr(fixture.ErrOf(nodes.Set(s.Ctx, "/n", nil, coord.IfVersion(copied.Version))), coord.ErrBadVersion)
		if version, err = nodes.Set(s.Ctx, "/n", nil, coord.IfVersion(0)); err != nil || version != 1 {
			t.Errorf("a new node's first Set gave %d and the error %v", version, err)
		}
	})
}

// Each takes something, and returns it with the way in which its holder says that it has stopped.
var holders = map[string]func(*scene, coord.Session) (coord.Hold, func()){
	"mutex": func(s *scene, session coord.Session) (coord.Hold, func()) {
		hold := s.lock(session, "/job")
		return hold, func() { _ = hold.Release() }
	},
	"latch": func(s *scene, session coord.Session) (coord.Hold, func()) {
		latch, err := coord.NewLeaderLatch(session, "/leader", coord.LatchConfig{})
		s.Must(err)
		s.Cleanup(func() { _ = latch.Close() })
		term, err := latch.Await(s.Ctx)
		s.Must(err)
		return term, func() { _ = term.Release() }
	},
	"item": func(s *scene, session coord.Session) (coord.Hold, func()) {
		q, err := queue.NewFIFO(session, "/queue")
		s.Must(err)
		s.Must(q.Put(s.Ctx, nil))
		item, err := q.Take(s.Ctx)
		s.Must(err)
		return item, func() { s.WantErr(item.Ack(s.Ctx), coord.ErrLost) }
	},
}

func TestSwitchWaitsForHolders(t *testing.T) {
	for name, take := range holders {
		for _, stops := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " stops=", stops), func(t *testing.T) {
				inBubble(t, func(s *scene) {
					s.start()
					hold, stop := take(s, s.OpenURL(s.pair()))
					switched := s.switchLater()
					fixture.Receive(s.Fixture, hold.Context().Done(), "the hold's end")
					promised := hold.Deadline()
					s.WantErr(hold.Err(), coord.ErrLost)
					time.Sleep(timeout / 2)
					s.wantPending(switched, "Switch")
					s.wantStage(move.Paused)
					if stops {
						stop()
					}
					s.Must(fixture.Receive(s.Fixture, switched, "Switch"))
					if early := time.Now().Before(promised); early != stops {
						t.Errorf("the switch ended %v before the hold's deadline", time.Until(promised))
					}
				})
			})
		}
	}
}

func TestSwitchDoesNotWaitForATermThatNobodyHasSeen(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		latch, err := coord.NewLeaderLatch(s.OpenURL(s.pair()), "/leader", coord.LatchConfig{})
		s.Must(err)
		defer latch.Close()
		synctest.Wait()
		s.switchPromptly()
		s.Must(fixture.ErrOf(latch.Await(s.Ctx)))
	})
}

func TestASessionThatIsCutOffIsWaitedOut(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		session := s.OpenURL(s.pair())
		hold := s.lock(session, "/job")
		synctest.Wait()
		memory.Disconnect(session)
		s.wantStraggler(fixture.ErrOf(s.move().Switch(s.Ctx, move.Options{MaxPause: time.Second})), "it has not stopped")
		s.wantStage(move.Started)

		if s.mustSwitch(); hold.Err() == nil || time.Now().Before(hold.Deadline()) {
			t.Errorf("the switch ended %v before the deadline of a hold with the error %v", time.Until(hold.Deadline()), hold.Err())
		}
		memory.Reconnect(session)
		s.create(session, "/after", "")
		s.get(s.OpenURL(s.to), "/after")
	})
}

func TestStragglersStopTheSwitch(t *testing.T) {
	self := fmt.Sprintf(":%d ", os.Getpid())
	for name, c := range map[string]struct {
		before, after func(*scene) coord.Session
		named         string
	}{
		"plain URL":        {nil, func(s *scene) coord.Session { return s.OpenURL(s.from) }, "its URL is plain"},
		"mistyped TO":      {nil, func(s *scene) coord.Session { return s.OpenURL(s.pair() + "x") }, "TO is not the other side"},
		"named by process": {nil, func(s *scene) coord.Session { return s.OpenURL(s.from) }, self},
		"older lock": {func(s *scene) coord.Session {
			old := s.bare(s.from)
			s.lock(old, "/job")
			return old
		}, nil, `"tester" at "/job" on FROM`},
		"older ephemeral node": {func(s *scene) coord.Session {
			old := s.bare(s.from)
			s.create(old, "/member", "", coord.Ephemeral)
			return old
		}, nil, `node "/member" on FROM`},
		"lock on TO": {nil, func(s *scene) coord.Session {
			old := s.bare(s.to)
			s.lock(old, "/job")
			return old
		}, `at "/job" on TO`},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(s *scene) {
				var straggler coord.Session
				if c.before != nil {
					straggler = c.before(s)
				}
				if s.start(); c.after != nil {
					straggler = c.after(s)
				}
				moving := s.OpenURL(s.pair())
				s.wantStraggler(fixture.ErrOf(s.trySwitch()), c.named)
				s.wantStage(move.Started)
				s.create(moving, "/still", "on FROM")
				s.get(s.bare(s.from), "/still")

				s.Must(straggler.Close())
				s.mustSwitch()
				s.get(s.OpenURL(s.to), "/still")
			})
		})
	}
}

func TestStatusShowsWhoIsReady(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.wantStage(move.NotStarted)
		s.start()
		for _, url := range []string{s.pair(), s.from, s.pair() + "x"} {
			s.OpenURL(url)
		}
		status := s.status()
		var got []string
		for _, session := range status.Sessions {
			got = append(got, fmt.Sprint(session.Ready, session.Plain, session.Trouble != ""))
		}
		if want := []string{"true false false", "false true true", "false false true"}; !slices.Equal(got, want) || status.From != s.from || status.To != s.to {
			t.Errorf("the status is %+v", status)
		}
		s.to += "x"
		s.WantErr(s.status().ToErr, move.ErrConflict)
		s.WantErr(fixture.ErrOf(s.trySwitch()), move.ErrConflict)
	})
}

func TestTheWrongSideIsRefusedWithTheURLToUse(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.wantText(fixture.ErrOf(s.TryOpenURL(s.pair())), coord.ErrRefused, "coord move start")
		idle := s.OpenURL(s.from)
		memory.Disconnect(idle)
		s.start()
		s.wantText(fixture.ErrOf(s.TryOpenURL(s.to)), coord.ErrMoved, `"`+s.pair()+`"`)
		s.wantText(fixture.ErrOf(s.TryOpenURL(s.to+" to "+s.from)), coord.ErrMoved, `"`+s.pair()+`"`)
		s.mustSwitch()
		s.wantStage(move.Switched)
		s.wantText(fixture.ErrOf(s.TryOpenURL(s.from)), coord.ErrMoved, `"`+s.to+`"`)
		s.wantText(fixture.ErrOf(s.TryOpenURL(s.pair()+"x")), coord.ErrMoved, `"`+s.to+`"`)

		memory.Reconnect(idle)
		s.wantText(fixture.ErrOf(idle.Mutex("/job").Lock(s.Ctx)), coord.ErrMoved, s.to)
	})
}

// The TO of another fleet's finished move must not draw a session away from its own FROM.
func TestALiveTOOfAnotherMoveIsNotUsed(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		s.mustSwitch()
		other := s.to
		s.from, s.to = memory.NewURL()+"/old", memory.NewURL()+"/new"
		s.start()
		s.create(s.OpenURL(s.from+" to "+other), "/mine", "")
		s.get(s.bare(s.from), "/mine")
	})
}

func TestAPairOfDrivers(t *testing.T) {
	inBubble(t, func(s *scene) {
		m := move.New(move.Side{Driver: driverAt(s.from), Namespace: "old"}, move.Side{URL: s.to})
		s.Must(m.Start(s.Ctx, move.Options{}))
		session, err := coord.OpenDriver(s.Ctx, m.Driver())
		s.Must(err)
		defer session.Close()
		s.create(session, "/n", "data")
		var phases []move.Phase
		_, err = m.Switch(s.Ctx, move.Options{Progress: func(p move.Progress) { phases = append(phases, p.Phase) }})
		s.Must(err)
		if want := []move.Phase{move.Checking, move.Copying, move.Stopping, move.CatchingUp, move.Committing}; !slices.Equal(slices.Compact(phases), want) {
			t.Errorf("the phases were %v", phases)
		}
		s.Must(fixture.ErrOf(session.Nodes().Set(s.Ctx, "/n", []byte("later"))))
		s.wantTree(s.OpenURL(s.to), map[string]string{"/n": "later"})
	})
}

func TestAnInterruptedSwitchEndsThePauseAtOnce(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		session := s.OpenURL(s.pair())
		ctx, interrupt := context.WithCancel(s.Ctx)
		var began time.Time
		_, err := s.move().Switch(ctx, move.Options{Progress: func(p move.Progress) {
			if p.Phase == move.Committing {
				began = time.Now()
				interrupt()
			}
		}})
		if s.create(session, "/n", ""); !errors.Is(err, context.Canceled) || time.Since(began) > timeout/10 {
			t.Errorf("the error was %v, and the session was back after %v", err, time.Since(began))
		}
		s.get(s.bare(s.from), "/n")
	})
}

// An overtaken lease is still being opened when a switch asks it to stop.
type overtaken struct {
	driver.Lease
	driver.Mover
	pause func()
}

func (l overtaken) Unwrap() driver.Lease { return l.Lease }

func (l overtaken) WatchSignpost(ctx context.Context) (driver.Signal, error) {
	l.pause()
	return l.Mover.WatchSignpost(ctx)
}

func TestALeaseThatIsAskedToStopAtOnceDoes(t *testing.T) {
	for range 50 {
		inBubble(t, func(s *scene) {
			s.start()
			var first sync.Once
			asked := make(chan struct{})
			from := side(s.from, func(l driver.Lease) driver.Lease {
				mover := as[driver.Mover](l)
				return overtaken{l, mover, func() {
					first.Do(func() {
						defer close(asked)
						post, _ := signpost.Read(s.Ctx, mover)
						post.Departure.Stage = signpost.Stopping
						_ = mover.WriteSignpost(s.Ctx, post.Stored())
					})
				}}
			})
			session, err := coord.OpenDriver(s.Ctx, move.New(from, move.Side{URL: s.to}).Driver())
			s.Must(err)
			defer session.Close()
			<-asked
			time.Sleep(time.Second)
			s.switchPromptly()
		})
	}
}
