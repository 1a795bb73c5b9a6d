package move_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/move"
	"github.com/coord/coord/recipes/schedule"
	"github.com/coord/coord/rig/fixture"
)

// A gate is asked before each call of a lease, and fails the call with its error.
type gate func(ctx context.Context, call string) error

func (g gate) side(url string) move.Side {
	return side(url, func(l driver.Lease) driver.Lease { return gated{l, g} })
}

type gated struct {
	driver.Lease
	gate gate
}

func (l gated) Unwrap() driver.Lease { return l.Lease }

func (l gated) Namespace() string { return as[driver.SignpostFinder](l.Lease).Namespace() }

func through[T any](ctx context.Context, l gated, call string, send func() (T, error)) (none T, _ error) {
	if err := l.gate(ctx, call); err != nil {
		return none, err
	}
	return send()
}

func (l gated) send(ctx context.Context, call string, send func() error) error {
	if err := l.gate(ctx, call); err != nil {
		return err
	}
	return send()
}

func (l gated) Renew(ctx context.Context) (time.Time, error) {
	return through(ctx, l, "Renew", func() (time.Time, error) { return l.Lease.Renew(ctx) })
}

func (l gated) Close(ctx context.Context) error {
	return l.send(ctx, "Close", func() error { return l.Lease.Close(ctx) })
}

func (l gated) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	return through(ctx, l, "Join "+path, func() ([]driver.Entry, error) { return l.Lease.Join(ctx, path, req) })
}

func (l gated) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	return through(ctx, l, "Add "+path, func() (driver.Entry, error) { return as[driver.Adder](l.Lease).Add(ctx, path, req) })
}

func (l gated) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	return through(ctx, l, "List "+path, func() ([]driver.Entry, error) { return l.Lease.List(ctx, path, detail) })
}

func (l gated) Leave(ctx context.Context, path string, e driver.Entry) error {
	return l.send(ctx, "Leave "+path, func() error { return l.Lease.Leave(ctx, path, e) })
}

func (l gated) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	return through(ctx, l, "AwaitLeave "+path, func() ([]driver.Entry, error) { return l.Lease.AwaitLeave(ctx, path, entries) })
}

func (l gated) ReadSignpost(ctx context.Context) (driver.Signpost, error) {
	return through(ctx, l, "ReadSignpost", func() (driver.Signpost, error) { return as[driver.Mover](l.Lease).ReadSignpost(ctx) })
}

func (l gated) WriteSignpost(ctx context.Context, next driver.Signpost) error {
	return l.send(ctx, "WriteSignpost", func() error { return as[driver.Mover](l.Lease).WriteSignpost(ctx, next) })
}

func (l gated) WatchSignpost(ctx context.Context) (driver.Signal, error) {
	return through(ctx, l, "WatchSignpost", func() (driver.Signal, error) { return as[driver.Mover](l.Lease).WatchSignpost(ctx) })
}

func (l gated) WriteSignpostAt(ctx context.Context, path string, next driver.Signpost) error {
	return l.send(ctx, "WriteSignpostAt", func() error { return as[driver.SignpostFinder](l.Lease).WriteSignpostAt(ctx, path, next) })
}

// FindSignposts asks the gate for each signpost, as a server does that has rights for each key.
func (l gated) FindSignposts(ctx context.Context, namespaces []string) ([]driver.FoundSignpost, error) {
	found, err := as[driver.SignpostFinder](l.Lease).FindSignposts(ctx, namespaces)
	for i := range found {
		if err := l.gate(ctx, "FindSignposts "+namespaces[i]); errors.Is(err, driver.ErrDenied) {
			found[i] = driver.FoundSignpost{Denial: err}
		} else if err != nil {
			return nil, err
		}
	}
	return found, err
}

func (s *scene) openSide(side move.Side) coord.Session {
	s.Helper()
	session, err := coord.OpenDriver(s.Ctx, side.Driver, coord.WithNamespace(side.Namespace))
	s.Must(err)
	s.Cleanup(func() { _ = session.Close() })
	return session
}

func TestAContextBoundsEachStepWhereverTheServersStall(t *testing.T) {
	const limit, farewell = time.Minute, 250 * time.Millisecond
	for name, step := range map[string]func(context.Context, *move.Move) error{
		"Start":  func(ctx context.Context, m *move.Move) error { return m.Start(ctx, move.Options{}) },
		"Switch": func(ctx context.Context, m *move.Move) error { return fixture.ErrOf(m.Switch(ctx, move.Options{})) },
		"Status": func(ctx context.Context, m *move.Move) error { return fixture.ErrOf(m.Status(ctx)) },
		"Abort":  func(ctx context.Context, m *move.Move) error { return m.Abort(ctx) },
	} {
		for stallAt, reached := int64(1), true; reached; stallAt++ {
			inBubble(t, func(s *scene) {
				if name != "Start" {
					s.start()
				}
				ctx, cancel := context.WithCancel(s.Ctx)
				defer cancel()
				var calls atomic.Int64
				ended := make(chan time.Time, 1)
				stall := gate(func(call context.Context, _ string) error {
					n := calls.Add(1)
					if n < stallAt {
						return nil
					}
					if n == stallAt {
						ended <- time.Now()
						cancel()
					}
					<-call.Done()
					return call.Err()
				})
				err := step(ctx, move.New(stall.side(s.from), stall.side(s.to)))
				if reached = len(ended) > 0; !reached {
					s.Must(err)
				} else if late := time.Since(<-ended); late > 2*farewell { // A namespace above a side has a session too.
					t.Errorf("%s, stalled at call %d, returned %v after its context had ended", name, stallAt, late)
				}
				time.Sleep(limit) // Its sessions give up by themselves.
			})
		}
	}
}

func TestASwitchGivesUpWritesThatAreNeverAnswered(t *testing.T) {
	for _, write := range []string{"WriteSignpost", "WriteSignpostAt"} {
		inBubble(t, func(s *scene) {
			s.start()
			swallow := gate(func(ctx context.Context, call string) error {
				if call != write {
					return nil
				}
				<-ctx.Done()
				return ctx.Err()
			})
			_, err := move.New(swallow.side(s.from), swallow.side(s.to)).Switch(s.Ctx, move.Options{})
			if s.WantErr(err, coord.ErrUnknownOutcome); s.Ctx.Err() != nil {
				t.Errorf("with no answer to %s, the switch has lasted as long as its context", write)
			}
		})
	}
}

func TestAMovingSessionRidesOutOneRebuffOfAnyCall(t *testing.T) {
	for _, rebuff := range []error{driver.ErrDenied, driver.ErrRefused} {
		for rebuffAt, reached := int64(1), true; reached; rebuffAt++ {
			inBubble(t, func(s *scene) {
				var calls atomic.Int64
				once := gate(func(_ context.Context, call string) error {
					if call != "Close" && !strings.HasSuffix(call, " /job") && calls.Add(1) == rebuffAt {
						t.Logf("%s got %v", call, rebuff)
						return rebuff
					}
					return nil
				})
				s.start()
				pair := move.New(once.side(s.from), once.side(s.to)).Driver()
				session, err := coord.OpenDriver(s.Ctx, pair)
				if errors.Is(err, rebuff) { // Open cannot tell it from a wrong password.
					return
				}
				s.Must(err)
				defer session.Close()
				hold := s.lock(session, "/job")
				time.Sleep(timeout)
				if sessions := s.status().Sessions; len(sessions) != 1 || !sessions[0].Ready || hold.Err() != nil {
					s.Fatalf("the sessions are %+v, and the hold has the error %v", sessions, hold.Err())
				}
				s.Must(hold.Release())
				s.mustSwitch()
				time.Sleep(timeout)
				reached = calls.Load() >= rebuffAt
				calls.Store(rebuffAt)
				s.lock(session, "/job")
			})
		}
	}
}

func TestASessionThatWasDeniedAPassGetsOneUnasked(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.start()
		var mended atomic.Bool
		denial := gate(func(_ context.Context, call string) error {
			if strings.HasPrefix(call, "Add ") && !mended.Load() {
				return driver.ErrDenied
			}
			return nil
		})
		s.openSide(move.Side{Driver: move.New(denial.side(s.from), move.Side{URL: s.to}).Driver()})
		plain := s.openSide(denial.side(s.from))
		time.Sleep(time.Minute)
		mended.Store(true)
		time.Sleep(timeout)
		if sessions := s.status().Sessions; len(sessions) != 2 || sessions[0].Ready == sessions[1].Ready {
			s.Fatalf("the sessions are %+v, want one that is ready and one that is plain", sessions)
		}
		s.Must(plain.Close())
		s.mustSwitch()
	})
}

func TestAPlainSessionRidesOutDenialsOfItsSignposts(t *testing.T) {
	for _, denied := range []string{"/old/sub", "/old"} {
		inBubble(t, func(s *scene) {
			var denying atomic.Bool
			denial := gate(func(_ context.Context, call string) error {
				if call == "FindSignposts "+denied && denying.Load() {
					return driver.ErrDenied
				}
				return nil
			})
			inside := s.openSide(denial.side(s.from + "/sub"))
			hold := s.lock(inside, "/job")
			denying.Store(true)
			time.Sleep(time.Minute)
			denying.Store(false)
			time.Sleep(2 * time.Minute)
			s.Must(hold.Release())
			s.start()
			s.mustSwitch()
			s.WantErr(fixture.ErrOf(inside.Mutex("/job").Lock(s.Ctx)), coord.ErrMoved)
		})
	}
}

func TestLoopsInAnOverlappingNamespaceEndOnlyAtTheCommit(t *testing.T) {
	inBubble(t, func(s *scene) {
		around := s.OpenURL(strings.TrimSuffix(s.from, "/old"))
		var runs atomic.Int64
		cron := s.later(func(ctx context.Context) error {
			return schedule.Run(ctx, around, "/old/cron", schedule.Config{When: schedule.Every(time.Second), Job: func(context.Context, time.Time, coord.Hold) error {
				runs.Add(1)
				return nil
			}})
		})
		latch, err := coord.NewLeaderLatch(around, "/old/latch", coord.LatchConfig{})
		s.Must(err)
		defer latch.Close()
		s.start()
		s.wantStraggler(fixture.ErrOf(s.trySwitch()), "/latch")
		memory.Expire(around) // So both must join again, and are refused.
		time.Sleep(time.Minute)
		s.wantPending(cron, "the schedule")
		s.Must(s.move().Abort(s.Ctx))
		before := runs.Load()
		if time.Sleep(time.Minute); runs.Load() == before {
			s.Fatal("the schedule has not gone on after the abort")
		}
		s.Must(fixture.ErrOf(latch.Await(s.Ctx)))

		s.start()
		memory.Disconnect(around)
		time.Sleep(2 * timeout)
		s.mustSwitch()
		memory.Reconnect(around)
		s.WantErr(fixture.Receive(s.Fixture, cron, "the schedule's end"), coord.ErrMoved)
		s.WantErr(fixture.ErrOf(latch.Await(s.Ctx)), coord.ErrMoved)
	})
}
