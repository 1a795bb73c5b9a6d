package move_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/stepper"
)

// A frozen command has stopped at a step, and its leases expire.
type frozen struct {
	*scene
	stepper *stepper.Stepper
	thawed  chan struct{}
	thaw    func()
	dead    bool
	result  <-chan error
}

type command func(context.Context, *move.Move) error

func startCommand(ctx context.Context, m *move.Move) error { return m.Start(ctx, move.Options{}) }
func abortCommand(ctx context.Context, m *move.Move) error { return m.Abort(ctx) }
func switchCommand(ctx context.Context, m *move.Move) error {
	return fixture.ErrOf(m.Switch(ctx, move.Options{}))
}

// freezeAt runs a command up to a step. It calls see at each step before that.
func (s *scene) freezeAt(step string, run command, see func(step string)) *frozen {
	s.Helper()
	f := &frozen{scene: s, stepper: new(stepper.Stepper), thawed: make(chan struct{})}
	f.thaw = sync.OnceFunc(func() {
		f.stepper.Silent.Store(false)
		close(f.thawed)
	})
	s.Cleanup(f.thaw)
	reached := make(chan struct{})
	freeze := sync.OnceFunc(func() {
		f.stepper.Silent.Store(true)
		close(reached)
	})
	f.stepper.At = func(at string) error {
		if see(at); at == step {
			freeze()
		}
		select {
		case <-reached:
			if <-f.thawed; f.dead {
				return fmt.Errorf("%w: the command is dead", driver.ErrRefused)
			}
		default:
		}
		return nil
	}
	f.result = s.later(func(ctx context.Context) error { return run(ctx, f.stepper.Move(s.from, s.to)) })
	select {
	case <-reached:
	case err := <-f.result:
		if err != nil || !strings.HasSuffix(step, "TO live") { // A session may have seen to that first.
			s.Fatalf("the command never came to the step %q, and gave the error %v", step, err)
		}
		f.result = s.later(func(context.Context) error { return nil })
	}
	return f
}

// end lets the command go on, or has it send nothing more.
func (f *frozen) end(killed bool) error {
	f.dead = killed
	f.thaw()
	return fixture.Receive(f.Fixture, f.result, "the command")
}

// A ledger is a session, and what it has been told that it wrote.
type ledger struct {
	*scene
	session coord.Session
	want    map[string]string
	token   uint64
	writes  int
}

func (s *scene) newLedger() *ledger {
	l := &ledger{scene: s, session: s.OpenURL(s.pair()), want: map[string]string{}}
	l.work()
	return l
}

// work makes a write of each kind, so that any stale copy would differ.
func (l *ledger) work() {
	l.Helper()
	l.writes++
	nodes, made, data := l.session.Nodes(), fmt.Sprint("/n", l.writes), fmt.Sprint(l.writes)
	for _, path := range []string{made, made + "-kept"} {
		l.want[l.create(l.session, path, data)] = data
	}
	if l.writes > 1 {
		earlier := fmt.Sprint("/n", l.writes-1)
		l.Must(nodes.Delete(l.Ctx, earlier))
		l.Must(fixture.ErrOf(nodes.Set(l.Ctx, "/n1-kept", []byte(data))))
		delete(l.want, earlier)
		l.want["/n1-kept"] = data
	}
	last := l.token
	if l.token = l.scene.token(l.session); l.token <= last {
		l.Fatalf("the token %d follows %d", l.token, last)
	}
}

// check requires that one side alone takes plain sessions, and has all that was written.
func (l *ledger) check() {
	l.Helper()
	l.work()
	var open []string
	for _, url := range []string{l.from, l.to} {
		plain, err := l.TryOpenURL(url)
		if errors.Is(err, coord.ErrMoved) {
			continue
		}
		l.Must(err)
		if tree := l.tree(plain); url == l.from || len(tree) > 0 { // After an abort, TO is anybody's.
			open = append(open, url)
			l.wantTree(plain, l.want)
		}
		l.Must(plain.Close())
	}
	if len(open) != 1 {
		l.Fatalf("the sides in use are %q", open)
	}
}

// workBeforeThePause returns a hook for one switch, which then has nodes to catch up on.
func (l *ledger) workBeforeThePause() func(step string) {
	work := sync.OnceFunc(l.work)
	return func(step string) {
		if step == "before FROM stopping" {
			work()
		}
	}
}

func TestASwitchThatStopsAtAnyStep(t *testing.T) {
	meanwhile := map[string]func(*ledger){
		"nothing": func(*ledger) {},
		"switch":  func(l *ledger) { l.mustSwitch() },
		"abort and start": func(l *ledger) {
			if err := l.move().Abort(l.Ctx); !errors.Is(err, move.ErrConflict) {
				l.Must(err)
				l.start()
			}
		},
	}
	for _, step := range stepper.SwitchSteps {
		for name, rival := range meanwhile {
			for _, killed := range []bool{true, false} {
				t.Run(fmt.Sprint(step, ",", name, ",killed=", killed), func(t *testing.T) {
					inBubble(t, func(s *scene) {
						s.start()
						l := s.newLedger()
						first := s.freezeAt(step, switchCommand, l.workBeforeThePause())
						time.Sleep(2 * timeout)
						l.check()
						rival(l)
						l.check()
						if err := first.end(killed); err == nil {
							s.wantStage(move.Switched)
						}
						l.check()
						s.mustSwitch()
						l.check()
						s.wantStage(move.Switched)
					})
				})
			}
		}
	}
}

// The first wakes at the worst time: when the second has come to some step, and is still alive.
func TestTwoSwitchesAtAnyTwoSteps(t *testing.T) {
	const commit = 12 // "before FROM moved"
	for _, one := range stepper.SwitchSteps[:commit+1] {
		for _, two := range stepper.SwitchSteps {
			t.Run(one+","+two, func(t *testing.T) {
				inBubble(t, func(s *scene) {
					s.start()
					l := s.newLedger()
					first := s.freezeAt(one, switchCommand, l.workBeforeThePause())
					time.Sleep(2 * timeout)
					l.work()
					second := s.freezeAt(two, switchCommand, l.workBeforeThePause())
					synctest.Wait()
					for _, f := range []*frozen{first, second} {
						if err := f.end(false); err == nil {
							s.wantStage(move.Switched)
						}
					}
					l.check()
					s.mustSwitch()
					l.check()
				})
			})
		}
	}
}

// With no session, nobody ends the first one's pause but the second.
func TestALateCommitFailsOnceAnotherSwitchHasBegun(t *testing.T) {
	inBubble(t, func(s *scene) {
		s.with(s.from, func(plain coord.Session) { s.create(plain, "/n", "data") })
		s.start()
		first := s.freezeAt("before FROM moved", switchCommand, func(string) {})
		second := s.freezeAt("after TO copying", switchCommand, func(string) {})
		if err := first.end(false); err == nil {
			t.Error("the first has committed")
		}
		_ = second.end(true)
		s.wantStage(move.Started)
		s.wantTree(s.OpenURL(s.from), map[string]string{"/n": "data"})
	})
}

func TestAStartThatStopsAtAnyStep(t *testing.T) {
	for _, step := range stepper.Around("FROM starting", "TO waiting", "FROM started")[:5] {
		for _, killed := range []bool{true, false} {
			t.Run(fmt.Sprint(step, ",killed=", killed), func(t *testing.T) {
				inBubble(t, func(s *scene) {
					first := s.freezeAt(step, startCommand, func(string) {})
					s.start()
					l := s.newLedger()
					s.mustSwitch()
					_ = first.end(killed) // Either result is right, so long as it has changed nothing.
					l.check()
					s.wantStage(move.Switched)
				})
			})
		}
	}
}

func TestAnAbortThatStopsAtAnyStep(t *testing.T) {
	for _, step := range stepper.Around("FROM aborted", "TO clearing", "nodes", "no pages", "TO blank") {
		for _, killed := range []bool{true, false} {
			t.Run(fmt.Sprint(step, ",killed=", killed), func(t *testing.T) {
				inBubble(t, func(s *scene) {
					s.start()
					l := s.newLedger()
					_ = s.freezeAt("after TO prepared", switchCommand, func(string) {}).end(true)
					first := s.freezeAt(step, abortCommand, func(string) {})
					l.check()
					s.Must(s.move().Abort(s.Ctx))
					s.start()
					s.mustSwitch()
					_ = first.end(killed) // As above.
					l.check()
					s.wantStage(move.Switched)
				})
			})
		}
	}
}
