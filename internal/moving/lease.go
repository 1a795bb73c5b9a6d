package moving

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/internal/wait"
)

// A lease is one that the core has been given, with the goroutines that follow moves for it.
// It decorates the port of its visit: see guarded.go.
type lease struct {
	v       *visit
	open    context.Context // ends with Close
	stop    context.CancelFunc
	workers sync.WaitGroup
	// working ends with open, or sooner if the lease is asked to stop for a switch.
	working  context.Context
	stopWork context.CancelFunc

	standing atomic.Pointer[standing]
	next     atomic.Pointer[round] // it has yet to begin
	hurry    wait.Bell
	watches  sync.Map // its keys point to the subtrees that are being watched

	gotPass chan struct{} // has a value once a pass has come later than the lease
	ready   atomic.Bool   // as its check last showed
	standIn application   // only its check uses it
}

func newLease(v *visit) *lease {
	l := &lease{v: v, hurry: make(wait.Bell, 1), gotPass: make(chan struct{}, 1)}
	l.open, l.stop = context.WithCancel(context.Background())
	l.working, l.stopWork = context.WithCancel(l.open)
	l.standing.Store(&standing{reading: v.reading, pass: v.pass.granted, readOnly: v.readOnly})
	l.next.Store(newRound())
	if v.pass.granted != nil {
		l.watchPass(v.pass.granted)
	}
	l.workers.Go(l.keepReading)
	if l.followsSignpost() {
		l.workers.Go(func() { l.followSignpost(l.open) })
	}
	return l
}

// followsSignpost is false for a plain lease that may write. That does not stop for a switch, but stops the switch.
func (l *lease) followsSignpost() bool { return l.v.leaving != nil || l.v.readOnly }

func (l *lease) Close(ctx context.Context) error {
	l.stop()
	l.workers.Wait()
	return l.v.Close(ctx)
}

// persist repeats attempt until it succeeds, or ctx ends.
func (l *lease) persist(ctx context.Context, attempt func() error) {
	for pause := 10 * time.Millisecond; attempt() != nil; pause = min(2*pause, l.Timeout()/3) {
		if wait.Sleep(ctx, pause/2+rand.N(pause/2+1)) != nil {
			return
		}
	}
}

// followSignpost has the lease hand over when a switch asks for that. Until then it has TO
// checked, once for each move.
func (l *lease) followSignpost(ctx context.Context) {
	var checking *check
	for over := false; !over && ctx.Err() == nil; {
		l.persist(ctx, func() error {
			return l.onSignpost(ctx, func(post signpost.Post) bool {
				if over = l.obey(post); over {
					return false
				}
				d, pass := post.Departure, l.standing.Load().pass
				if l.v.leaving == nil || pass == nil || d.Stage != signpost.Started {
					return true
				}
				if checking == nil || checking.move != d.ID {
					checking.stop()
					checking = l.startCheck(ctx, d.ID, *pass)
				}
				if overlooks(d, pass) {
					checking.askForStandIn()
				}
				return true
			})
		})
	}
	checking.stop()
}

// obey hands the lease over if a switch has asked for that since it began. After an abort,
// so does a plain one that may only read, since the next will not be held to that.
func (l *lease) obey(post signpost.Post) (over bool) {
	stage, pass := post.Departure.Stage, l.standing.Load().pass
	// These go on, and so stop the switch. Its command would not know that the second is not ready.
	if pass != nil && l.v.leaving == nil || stage == signpost.Stopping && overlooks(post.Departure, pass) && !l.ready.Load() {
		return false
	}
	freed := stage == signpost.Aborted && l.v.leaving == nil
	if over = post.Version != l.v.post.Version && (stage == signpost.Stopping || stage == signpost.Moved || freed); over {
		l.v.notify(core.ErrHandOver)
		l.stopWork() // Or else a server might tell each lease of every other pass that goes.
	}
	return over
}

// onSignpost reads the signpost and, if see returns true, waits until it may have changed.
func (l *lease) onSignpost(ctx context.Context, see func(signpost.Post) bool) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	armed, tooSlow := time.Now(), time.AfterFunc(l.Timeout(), stop)
	defer tooSlow.Stop()
	changed, err := l.v.mover.WatchSignpost(ctx)
	if err != nil {
		return err
	}
	post, err := signpost.Read(ctx, l.v.mover)
	if tooSlow.Stop(); err != nil || !see(post) {
		return err
	}
	select {
	case <-changed:
	case <-l.gotPass:
	case <-ctx.Done():
	}
	time.Sleep(10*time.Millisecond - time.Since(armed)) // Signals that bring no news must not make this spin.
	return nil
}
