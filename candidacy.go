package coord

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
)

// A candidacy is what a latch and a selector have in common: one goroutine
// that stands in an election again and again. Once its entry is at the head of
// the line it has a hold on that, called head, on which it leads in terms.
type candidacy struct {
	s       *core.Session
	claim   core.Claim
	rideOut bool

	ctx  context.Context // its cause is why the candidacy has stopped
	stop context.CancelCauseFunc
	done chan struct{}

	// A candidacy that has never got into the line may lack a right. It stops after its trial only if the
	// program would hear of that. Otherwise nobody would lead once the server has recovered.
	heeded   atomic.Int32 // counts the calls of Await under way, and one for good once Done is called
	doneOnce sync.Once

	mu   sync.Mutex
	term *core.Hold    // the latest
	told bool          // the program has heard of a term since the entry came to the head
	aide chan struct{} // closed when the goroutine of assist has ended; nil if there is none
}

func newCandidacy(s Session, path string, kind driver.Kind, id string, rideOut bool) (*candidacy, error) {
	if s == nil {
		return nil, invalid("the session is nil")
	}
	c := &candidacy{
		s:       core.Of(s),
		claim:   core.Claim{Path: path, Kind: kind, Role: core.Candidate, ID: id},
		rideOut: rideOut,
		done:    make(chan struct{}),
	}
	if err := c.claim.Check(); err != nil {
		return nil, err
	}
	if s.State() == Closed {
		return nil, ErrClosed
	}
	c.claim.Rider = c.s.Rider(context.Background(), c.claim.Path)
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	return c, nil
}

// start repeats round until the candidacy stops, or round fails for good.
func (c *candidacy) start(round func() error) {
	go func() {
		defer close(c.done)
		defer c.awaitAide()
		for c.ctx.Err() == nil {
			if err := round(); err != nil && !errors.Is(err, ErrLost) && c.ctx.Err() == nil && !c.ridesOut(err) {
				c.stop(failed("campaign", c.claim.Path, err))
				if !errors.Is(err, ErrClosed) {
					c.s.Log().Error("coord: left the election", "path", c.claim.Path, "error", err)
				}
			}
		}
	}()
}

// ridesOut reports whether to stand again after err, once it has paused.
func (c *candidacy) ridesOut(err error) bool {
	rider := c.claim.Rider
	if c.heeded.Load() > 0 {
		return rider.RideOut(c.ctx, err)
	}
	return rider.Persist(c.ctx, err)
}

// whenDone returns c.done to a program that wants to hear of the candidacy's end.
func (c *candidacy) whenDone() <-chan struct{} {
	c.doneOnce.Do(func() { c.heeded.Add(1) })
	return c.done
}

// assist runs f until the candidacy stops, unless it has. It is called at most once,
// under c.mu.
func (c *candidacy) assist(f func(context.Context)) {
	if c.ctx.Err() != nil {
		return
	}
	c.aide = make(chan struct{})
	go func() {
		defer close(c.aide)
		f(c.ctx)
	}()
}

func (c *candidacy) awaitAide() {
	c.mu.Lock()
	aide := c.aide
	c.mu.Unlock()
	if aide != nil {
		<-aide
	}
}

// beginTerm waits until it is safe to lead on head. It calls begun under c.mu, as
// the term comes into view.
func (c *candidacy) beginTerm(head *core.Hold, begun func()) (*core.Hold, error) {
	term, err := core.BeginTerm(c.ctx, head, c.rideOut)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	stopped := c.ctx.Err()
	if stopped == nil {
		c.term = term
		begun()
	}
	c.mu.Unlock()
	if stopped != nil {
		_ = term.Release()
		return nil, stopped
	}
	return term, nil
}

func (c *candidacy) latestTerm() *core.Hold {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.term
}

// tell returns the latest term, and reports whether it lasts. If so, the program may now be at work under it.
func (c *candidacy) tell() (term *core.Hold, leads bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	leads = c.term != nil && c.term.Err() == nil
	c.told = c.told || leads
	return c.term, leads
}

func (c *candidacy) leads() bool {
	_, leads := c.tell()
	return leads
}

// failure returns what stopped the candidacy, unless that was a Close.
func (c *candidacy) failure() error {
	if err := context.Cause(c.ctx); !errors.Is(err, ErrClosed) {
		return err
	}
	return nil
}
