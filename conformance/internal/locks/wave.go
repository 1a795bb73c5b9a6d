package locks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/internal/wait"
)

const (
	waveSize = 24
	callerID = "caller"
)

// A wave is many callers of one session, who each lock a new path at the same moment.
// The witness competes for every fourth path.
type wave struct {
	e       *stage.Env
	c       *stage.Client
	callers []*caller
	rivals  []<-chan struct{}
}

// A caller is a wave's part on one path.
type caller struct {
	path string
	hold coord.Hold // nil if it has failed as expected

	mu       sync.Mutex
	cancel   context.CancelFunc
	expected error // what a fault may make Lock return
}

// openSlow returns a session whose joins and leaves take long enough for others to gather behind them.
func openSlow(e *stage.Env, opts ...coord.Option) *stage.Client {
	c := e.Open("busy", opts...)
	stage.AsMutex.Hold(c, stage.Path, "warm-up") // A driver may set things up on its first Join.
	for _, method := range []string{"Join", "Leave"} {
		c.Tap.Intercept(method, func(ctx context.Context) error {
			_ = wait.Sleep(ctx, e.Timeout/200) // The driver notices the end of ctx too.
			return nil
		})
	}
	return c
}

func newWave(c *stage.Client) *wave {
	w, name := &wave{e: c.Env, c: c}, stage.NewID()[:8]
	for i := range waveSize {
		w.callers = append(w.callers, &caller{path: fmt.Sprintf("/jobs/%s-%d", name, i)})
	}
	return w
}

func (w *wave) callerOn(path string) *caller {
	return w.callers[slices.IndexFunc(w.callers, func(k *caller) bool { return k.path == path })]
}

// expect allows the caller's Lock to fail with err.
func (k *caller) expect(err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.expected = err
}

func (k *caller) giveUp() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.expected = context.Canceled
	k.cancel()
}

// lock returns once each caller has its lock, or has failed as expected.
func (w *wave) lock() {
	e := w.e
	for some := range slices.Chunk(w.callers, 4) {
		path := some[0].path
		w.rivals = append(w.rivals, e.Spawn(func() { stage.Drain(stage.AsMutex.Stand(e.Witness(), path, "rival")) }))
	}
	e.Together(len(w.callers), func(i int) {
		k := w.callers[i]
		ctx, cancel := context.WithCancel(e.Bounded())
		defer cancel()
		k.mu.Lock()
		k.cancel, k.expected = cancel, nil
		k.mu.Unlock()

		hold, err := w.c.Mutex(k.path, coord.WithID(callerID)).Lock(ctx)
		if k.hold = hold; err == nil {
			w.c.Granted(callerID, k.path, hold)
			return
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		e.Require(errors.Is(err, k.expected), "locking %s: %v", k.path, err)
	})
}

// requireHeld requires that each hold stands on the first entry of its line, once the callers that have failed have left.
func (w *wave) requireHeld() {
	for _, k := range w.callers {
		if k.hold == nil {
			w.e.AwaitLine(k.path)
		}
	}
	for _, k := range w.callers {
		if k.hold != nil {
			line := w.e.Line(k.path)
			w.e.Require(len(line) > 0 && line[0].Token == k.hold.Token(), "%s is held with the token %d, and its line is %+v", k.path, k.hold.Token(), line)
			w.e.Must(k.hold.Err(), "the hold of "+k.path)
		}
	}
}

// release returns once the callers have released their locks, and each rival has had its turn.
func (w *wave) release() {
	w.e.Together(len(w.callers), func(i int) {
		if k := w.callers[i]; k.hold != nil {
			w.e.Must(k.hold.Release(), "releasing "+k.path)
		}
	})
	for _, done := range w.rivals {
		stage.Receive(w.e, done, "a rival to have its turn")
	}
	w.rivals = nil
}

// awaitEmpty waits until the wave has left nothing behind.
func (w *wave) awaitEmpty() {
	for _, k := range w.callers {
		w.e.AwaitLine(k.path)
	}
	w.c.RequireSameLease()
}
