package moving

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/signpost"
)

// abilities is a set of those that a backend may lack, and that the core has no substitute for.
type abilities uint8

const (
	dataNodes abilities = 1 << iota
	entryData
)

// An unfitError says why a session could never work on TO. Its text has no secret.
type unfitError string

func (u unfitError) Error() string { return string(u) }

// uses is the abilities that a moving session has used on FROM.
type uses struct {
	mu    sync.Mutex
	all   abilities
	grown chan struct{} // closed and replaced when there are more
}

func (l *lease) use(a abilities) {
	if l.v.leaving == nil {
		return
	}
	u := &l.v.leaving.uses
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.all&a == 0 {
		close(u.grown)
		u.all, u.grown = u.all|a, make(chan struct{})
	}
}

// within fails unless TO offers all that has been used. The signal is for more being used.
func (u *uses) within(offered abilities) (driver.Signal, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch lacking := u.all &^ offered; {
	case lacking&dataNodes != 0:
		return nil, unfitError("it uses nodes, and the backend of TO has none")
	case lacking&entryData != 0:
		return nil, unfitError("it has revocable holds, and the backend of TO cannot revoke")
	}
	return u.grown, nil
}

// startCheck tries TO until the session is ready, and shows the operator how that goes.
// A session that later uses what TO lacks is ready no longer.
func (l *lease) startCheck(ctx context.Context, move string) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	l.v.leaving.move.Store(&move)
	c := &check{lease: l, move: move, shown: "nothing yet"}
	l.workers.Go(func() {
		for ctx.Err() == nil {
			l.persist(ctx, func() error { return c.attempt(ctx) })
			select {
			case <-c.usesMore:
			case <-ctx.Done():
			}
		}
	})
	return stop
}

// A check is one lease's, for one move.
type check struct {
	lease    *lease
	move     string
	probed   bool
	offered  abilities // by TO, once it is probed
	usesMore driver.Signal
	shown    string // the trouble that the operator sees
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
	result := signpost.Check{Pass: l.v.pass.Entry.Token, Move: c.move, Trouble: troubleOf(failure)}
	if result.Trouble == c.shown || ctx.Err() != nil {
		return failure
	}
	showing, cancel := context.WithTimeout(ctx, l.Timeout())
	defer cancel()
	if _, err := add(showing, l.Lease, signpost.Checks, result.Data()); err != nil {
		return err
	}
	if c.shown = result.Trouble; failure != nil {
		pair.warn(failure)
	}
	return failure
}

// warn does not wait for the logger, since a lease's Close waits for its caller.
func (p *Pair) warn(failure error) {
	p.warnings.Go(func() {
		p.to.log.Warn("coord: the session is not ready to move", slog.String("to", p.to.place.String()), slog.Any("error", failure))
	})
}

// probe shows that TO is the other side of a move, and gives a lease that the session could
// use, renew and write with. It returns what that lease offers.
func (p *Pair) probe(ctx context.Context, move string) (offered abilities, _ error) {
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
	if _, ok := driver.As[driver.Nodes](v.Lease); ok {
		offered |= dataNodes
	}
	if _, ok := driver.As[driver.EntryData](v.Lease); ok {
		offered |= entryData
	}
	_, err = add(ctx, v.Lease, signpost.Probes, nil)
	return offered, err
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
