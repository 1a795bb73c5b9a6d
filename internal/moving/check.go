package moving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/signpost"
)

// An unfitError says why a session could never work on TO. Its text has no secret.
type unfitError string

func (u unfitError) Error() string { return string(u) }

// uses has the abilities that a moving session has used on FROM, and that nothing could stand in for on TO.
type uses struct {
	mu    sync.Mutex
	all   port.Abilities
	grown chan struct{} // closed and replaced when there are more
}

func (l *lease) use(a port.Abilities) {
	if l.v.leaving == nil || !l.v.Facts().Has(a) {
		return
	}
	u := &l.v.leaving.uses
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.all.Has(a) {
		close(u.grown)
		u.all, u.grown = u.all|a, make(chan struct{})
	}
}

// within fails unless TO offers all that has been used. The signal is for more being used.
func (u *uses) within(offered port.Abilities) (driver.Signal, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch lacking := u.all &^ offered; {
	case lacking.Has(port.HasNodes):
		return nil, unfitError("it uses nodes, and the backend of TO has none")
	case lacking.Has(port.HasEntryData):
		return nil, unfitError("it has revocable holds, and the backend of TO cannot revoke")
	case lacking != 0:
		return nil, unfitError("it uses " + lacking.String() + ", which the backend of TO lacks")
	}
	return u.grown, nil
}

// A check is one lease's, for one move. It tries TO until the session is ready, and shows the
// operator how that goes. A session that later uses what TO lacks is ready no longer.
type check struct {
	lease *lease
	move  string

	cancel        context.CancelFunc
	done          chan struct{}
	standInWanted context.Context // ends with askForStandIn
	askForStandIn context.CancelFunc

	probed   bool
	offered  port.Abilities // by TO, once it is probed
	usesMore driver.Signal
	passes   []driver.Guard    // the lease's pass, and then any stand-in
	shown    map[string]string // the trouble that the operator sees, by the line of each pass
}

func (l *lease) startCheck(ctx context.Context, move string, pass driver.Guard) *check {
	l.v.leaving.move.Store(&move)
	l.ready.Store(false)
	c := &check{lease: l, move: move, done: make(chan struct{}), passes: []driver.Guard{pass}, shown: map[string]string{}}
	ctx, c.cancel = context.WithCancel(ctx)
	c.standInWanted, c.askForStandIn = context.WithCancel(context.Background())
	go func() {
		defer close(c.done)
		for wanted := c.standInWanted.Done(); ctx.Err() == nil; {
			l.persist(ctx, func() error { return c.attempt(ctx) })
			select {
			case <-c.usesMore:
			case <-wanted:
				wanted = nil
			case <-ctx.Done():
			}
		}
	}()
	return c
}

// stop waits for the check's end. The check may be nil.
func (c *check) stop() {
	if c != nil {
		c.cancel()
		<-c.done
	}
}

// attempt returns nil once the session is shown as ready.
func (c *check) attempt(ctx context.Context) (failure error) {
	l, pair := c.lease, c.lease.v.leaving
	if !c.probed {
		probing, cancel := context.WithTimeout(ctx, max(l.Timeout()/3, 2*time.Second))
		c.offered, failure = pair.probe(probing, c.move)
		cancel()
	}
	if c.probed = failure == nil; c.probed {
		c.usesMore, failure = pair.uses.within(c.offered)
	}
	if ctx.Err() != nil {
		return failure
	}
	l.ready.Store(failure == nil)
	ctx, cancel := context.WithTimeout(ctx, l.Timeout())
	defer cancel()
	if failure == nil && c.standInWanted.Err() != nil && len(c.passes) == 1 {
		if l.standIn.granted == nil {
			if err := l.standIn.apply(ctx, l.v.Lease, signpost.Pass{Moving: true, StandIn: true}, false); err != nil {
				return err
			}
		}
		c.passes = append(c.passes, *l.standIn.granted)
	}
	return cmp.Or(c.show(ctx, failure), failure)
}

// show adds a check for each pass, unless the latest one says the same.
func (c *check) show(ctx context.Context, failure error) error {
	trouble := troubleOf(failure)
	for i, pass := range c.passes {
		if shown, ok := c.shown[pass.Path]; ok && shown == trouble {
			continue
		}
		result := signpost.Check{Pass: pass.Entry.Token, Move: c.move, Trouble: trouble}
		if err := add(ctx, c.lease.v.Lease, signpost.ChecksFor(pass.Path), result.Data()); err != nil {
			return err
		}
		if c.shown[pass.Path] = trouble; failure != nil && i == 0 {
			c.lease.v.leaving.warn(failure)
		}
	}
	return nil
}

// warn does not wait for the logger, since a lease's Close waits for its caller.
func (p *Pair) warn(failure error) {
	p.warnings.Go(func() {
		p.to.log.Warn("coord: the session is not ready to move", slog.String("to", p.to.place.String()), slog.Any("error", failure))
	})
}

// probe shows that TO is the other side of a move, and gives a lease that the session could
// use, renew and write with. It returns what that lease offers.
func (p *Pair) probe(ctx context.Context, move string) (port.Abilities, error) {
	v, err := p.to.visit(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer v.discard(ctx)
	if v.post.Arrival.ID != move {
		return 0, errOtherMove
	}
	if core.CheckMargin(p.margin, v.Timeout()) != nil {
		return 0, unfitError(fmt.Sprintf("its stop margin, %v, is more than a third of the session timeout that TO grants, %v", p.margin, v.Timeout()))
	}
	if _, err := v.Renew(ctx); err != nil {
		return 0, err
	}
	line := signpost.Probes
	if signpost.Spreads(v.Lease) {
		line += "/" + core.NewUUID()
	}
	err = add(ctx, v.Lease, line, nil)
	return v.Facts().Abilities, err
}

func troubleOf(err error) string {
	switch unfit, isUnfit := errors.AsType[unfitError](err); {
	case err == nil:
		return ""
	case isUnfit:
		return unfit.Error()
	case errors.Is(err, errOtherMove), errors.Is(err, errors.ErrUnsupported):
		return errOtherMove.Error()
	case errors.Is(err, driver.ErrDenied):
		return "TO denies it access"
	case errors.Is(err, driver.ErrRefused):
		return "TO refuses it"
	}
	return "it cannot reach TO"
}
