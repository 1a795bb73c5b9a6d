package move_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/recipes/barrier"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/rig/fixture"
)

// A sluggish lease's readings of the signposts take a second longer than its other calls. Its
// writes are held up by the stall, and a create loses its answer.
type sluggish struct{ stalled }

func (st *stall) sluggish(l driver.Lease) driver.Lease { return sluggish{st.around(l).(stalled)} }

func (l sluggish) FindSignposts(ctx context.Context, namespaces []string) ([]driver.FoundSignpost, error) {
	defer time.Sleep(time.Second)
	return l.stalled.FindSignposts(ctx, namespaces)
}

func (l sluggish) Create(ctx context.Context, path string, req driver.CreateRequest) (string, error) {
	_, _ = l.stalled.Create(ctx, path, req)
	return "", errors.New("the answer was lost")
}

// Delete is applied twice, as when an earlier try lands just before it.
func (l sluggish) Delete(ctx context.Context, path string, cond driver.Condition) error {
	l.stall.wait()
	_ = l.Nodes.Delete(ctx, path, cond)
	return l.Nodes.Delete(ctx, path, cond)
}

func TestNothingOnFROMConfirmsAWriteThatTheSwitchHasMissed(t *testing.T) {
	for name, at := range unpassed {
		for path, write := range map[string]func(*barrier.Barrier, context.Context) error{
			"/down": (*barrier.Barrier).Set,    // A read would confirm this one,
			"/up":   (*barrier.Barrier).Remove, // and ErrNoNode this one.
		} {
			t.Run(name+path, func(t *testing.T) {
				inBubble(t, func(s *scene) {
					s.create(s.bare(s.from), "/sub/up", "")
					var st stall
					b, err := barrier.New(s.open(side(rootOf(s.from)+at.namespace, st.sluggish)), at.prefix+path)
					s.Must(err)
					end := st.begin()
					defer end()
					written := s.later(func(ctx context.Context) error { return write(b, ctx) })
					synctest.Wait()
					s.start()
					s.mustSwitch()
					end()
					s.WantErr(fixture.Receive(s.Fixture, written, "the write"), coord.ErrUnknownOutcome)
				})
			})
		}
	}
}

func TestAnOverlappingSessionReadsFROMUntilTheCommitAndNoLonger(t *testing.T) {
	for _, name := range []string{"inside", "around"} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(s *scene) {
				s.create(s.bare(s.from), "/sub/n", "before")
				session, path := s.OpenURL(rootOf(s.from)+unpassed[name].namespace), unpassed[name].prefix+"/n"
				s.start()
				frozen := s.freezeAt("before FROM moved", switchCommand, func(string) {})
				s.get(session, path)
				s.Must(frozen.end(false))
				s.WantErr(fixture.ErrOf(session.Nodes().Get(s.Ctx, path)), coord.ErrMoved)
			})
		})
	}
}

func TestACacheAboveAMovedNamespaceDoesNotGoSilent(t *testing.T) {
	inBubble(t, func(s *scene) {
		around := s.OpenURL(rootOf(s.from))
		s.create(around, "/old/config", "before")
		s.create(around, "/other/config", "stays")
		open := func(path string, opts ...cache.Option) *cache.Cache {
			c, err := cache.Open(s.Ctx, around, path, opts...)
			s.Must(err)
			s.Cleanup(func() { c.Close() })
			return c
		}
		above, shallow, beside := open("/"), open("/", cache.WithDepth(1)), open("/other")
		s.start()
		s.mustSwitch()
		s.Eventually("the cache to fail", func() bool { return errors.Is(fixture.ErrOf(above.Snapshot()), coord.ErrMoved) })
		s.create(around, "/other/new", "")
		synctest.Wait()
		s.Must(errors.Join(fixture.ErrOf(shallow.Snapshot()), fixture.ErrOf(beside.Snapshot())))
	})
}
