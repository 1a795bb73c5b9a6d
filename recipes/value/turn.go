package value

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/recipes/internal/recipe"
)

// Writers race while that is cheap, and otherwise take turns at a mutex. The turns are
// only for fairness. Each write checks its version, so a writer can always do without one.
const (
	// maxRaces is how many races a writer loses before it gets in line.
	maxRaces = 2
	// At one version in giveWayEvery, writers look at the line, and join it if anyone is
	// there. So not even those who never lose a race can keep its head out for longer.
	giveWayEvery = 8
	// crowdLasts is how long after a turn among others a writer goes straight to the line.
	crowdLasts = 100 * time.Millisecond
	// A turn that lasts this share of the session timeout is taken for a dead process's.
	longestTurnShare = 10
	// forgetAfter is how many such turns pass before it is waited for again.
	forgetAfter = 8
)

// rivalry is what a Value has learnt of the other writers.
type rivalry struct {
	mu        sync.Mutex
	written   int64     // the version that it last made in a turn
	crowded   time.Time // when that was, if another writer had come since the turn before
	head      string    // the line's first entry, as last seen
	headSince time.Time
}

func (r *rivalry) inCrowd() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.crowded) < crowdLasts
}

// isStuck takes in the line's head, and reports whether that has had the longest turn. After
// a while it gets another, since its writer may only be slow.
func (r *rivalry) isStuck(head string, longest time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if head != r.head || time.Since(r.headSince) > forgetAfter*longest {
		r.head, r.headSince = head, time.Now()
	}
	return time.Since(r.headSince) >= longest
}

// A turn is one Update's standing among the writers.
type turn struct {
	*Value
	conflicts int
	version   int64 // that it read last
	hurried   bool  // it has no more time to wait

	leave   context.CancelFunc // nil unless it is in line
	decided chan struct{}      // closed when the wait is over, which sets the next
	held    *core.Hold         // nil if the line cannot be had
}

// line is where no listing shows it, since ZooKeeper makes a node for each line.
func (t *turn) line() recipe.Site {
	return recipe.Site{Session: t.site.Session, Path: fmt.Sprintf("/%s/turns/%.8x", names.Reserved, sha256.Sum256([]byte(t.site.Path)))}
}

func (t *turn) longest() time.Duration { return t.site.Session.Timeout() / longestTurnShare }

// read returns the node to change, as soon as it is fair to.
func (t *turn) read(ctx context.Context) (coord.Node, error) {
	switch {
	case t.hurried || t.leave != nil:
	case t.rivals.inCrowd():
		t.await(ctx)
	case t.conflicts >= maxRaces:
		if _, stuck := t.look(ctx); !stuck {
			t.await(ctx)
		}
	default:
		node, err := t.get(ctx)
		if err != nil || node.Version%giveWayEvery != giveWayEvery-1 {
			return node, err
		}
		if anyone, stuck := t.look(ctx); !anyone || stuck {
			return node, nil
		}
		t.await(ctx)
	}
	return t.get(ctx)
}

func (t *turn) get(ctx context.Context) (coord.Node, error) {
	node, err := t.site.Nodes().Get(ctx, t.site.Path)
	t.version = node.Version
	return node, err
}

// look reports whether anyone is seen in line, and whether the first is not worth waiting for.
func (t *turn) look(ctx context.Context) (anyone, stuck bool) {
	line, err := t.line().Line(ctx)
	if err != nil || len(line) == 0 {
		return false, false
	}
	return true, t.rivals.isStuck(line[0].Name, t.longest())
}

// await waits in line for as long as that moves, or for half the time that is left.
func (t *turn) await(ctx context.Context) {
	var hurry <-chan time.Time
	if deadline, ok := ctx.Deadline(); ok {
		hurry = time.After(time.Until(deadline) / 2)
	}
	t.join(ctx)
	for patience := t.longest(); ; patience = min(2*patience, forgetAfter*t.longest()/2) {
		select {
		case <-t.decided:
			return
		case <-hurry:
			t.hurried = true
		case <-time.After(patience):
			if _, stuck := t.look(ctx); !stuck {
				continue
			}
		}
		t.leaveLine()
		return
	}
}

func (t *turn) join(ctx context.Context) {
	ctx, t.leave = context.WithCancel(ctx)
	t.decided = make(chan struct{})
	go func() {
		defer close(t.decided)
		// A writer may lack the right to lock.
		t.held, _ = t.site.Core().Acquire(ctx, core.Claim{Path: t.line().Path, Reserved: true, Kind: driver.Lock})
	}()
}

// lostRace pauses after a write that took so long, unless it is this writer's turn. Rivals
// spread out over a few attempts, each of which is also a read.
func (t *turn) lostRace(ctx context.Context, write time.Duration) {
	if t.conflicts++; t.held != nil {
		return
	}
	spread := min(2*write*time.Duration(min(t.conflicts, 16)), time.Second)
	_ = wait.Sleep(ctx, rand.N(spread+1))
}

func (t *turn) end() {
	if t.held != nil {
		r := t.rivals
		r.mu.Lock()
		if r.crowded = (time.Time{}); r.written != t.version {
			r.crowded = time.Now()
		}
		r.written = t.version + 1
		r.mu.Unlock()
	}
	t.leaveLine()
}

func (t *turn) leaveLine() {
	if t.leave == nil {
		return
	}
	t.leave()
	if <-t.decided; t.held != nil {
		core.ReleaseInBackground(t.site.Core(), t.held)
	}
	t.leave, t.held = nil, nil
}
