package moving

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/hedge"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/signpost"
)

// secondOpinionWait is how long FROM gets to say that a live TO is some other move's.
const secondOpinionWait = time.Second

var (
	errNotLive   = errors.New("TO is not live")
	errOtherMove = errors.New("TO is not the other side of this move")
	errNoMove    = fmt.Errorf("%w: no move has been started; run \"coord move start\" first, or use the URL of FROM alone", driver.ErrRefused)
)

// A Pair is the client of a session whose URL is FROM to TO. Each of its leases is on
// one of the two, and none is on FROM once one has been on TO.
//
// It lets go of FROM at the commit. Until then it lets go of TO whenever FROM answers.
type Pair struct {
	from, to *Conn
	margin   time.Duration // the session's, or zero for the default
	uses     uses
	arrived  atomic.Bool
	move     atomic.Pointer[string] // its ID, as FROM last gave it
	warnings sync.WaitGroup
}

// NewPair returns the client of both sides.
func NewPair(from, to *Conn, margin time.Duration) *Pair {
	from.paired, to.paired = true, true
	return &Pair{from: from, to: to, margin: margin, uses: uses{grown: make(chan struct{})}}
}

// Close implements port.Conn.
func (p *Pair) Close() error {
	p.warnings.Wait()
	return errors.Join(p.from.Close(), p.to.Close())
}

// OpenLease implements port.Conn. A live TO needs no word from FROM, which may have been
// shut down. Otherwise FROM decides, and a TO that is down keeps nobody waiting.
func (p *Pair) OpenLease(ctx context.Context, notify func(error)) (port.Lease, error) {
	tries := []func(context.Context, func(error)) (*visit, error){p.tryTo, p.tryFrom}
	if p.arrived.Load() {
		tries = tries[:1]
	}
	p.to.client.keep()
	errs := make([]error, len(tries))
	v, err := hedge.First(ctx, len(tries), func(ctx context.Context, i int) (v *visit, _ error) {
		v, errs[i] = tries[i](ctx, notify)
		return v, errs[i]
	}, func(v *visit) { v.discard(ctx) })
	if err != nil {
		return nil, p.blame(errs)
	}
	if v.conn == p.to {
		p.arrived.Store(true)
		p.to.client.keep()
		p.from.client.letGo()
	}
	return v.choose(), nil
}

// AsDriver returns the pair as the client of a driver, for a session that is opened on one.
func (p *Pair) AsDriver() driver.Conn { return pairDriver{p} }

type pairDriver struct{ *Pair }

func (p pairDriver) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	l, err := p.Pair.OpenLease(ctx, notify)
	if err != nil {
		return nil, err
	}
	return port.AsDriver(l), nil
}

// blame makes one error of TO's and, if it was asked, FROM's. The last one says what kind it is.
func (p *Pair) blame(errs []error) error {
	switch {
	case len(errs) == 1 || errs[1] == nil || errors.Is(errs[0], core.ErrMoved):
		return fmt.Errorf("%s: %w", p.to.place, errs[0])
	case errors.Is(errs[0], errNotLive):
		return errs[1]
	case errors.Is(errs[1], errNoMove) && !errors.Is(errs[0], errOtherMove): // FROM may have been wiped.
		return fmt.Errorf("%s: %w; and FROM knows of no move", p.to.place, errs[0])
	}
	return fmt.Errorf("%w; %s: %s", errs[1], p.to.place, errs[0].Error())
}

// tryTo succeeds if TO is live.
func (p *Pair) tryTo(ctx context.Context, notify func(error)) (*visit, error) {
	return p.to.admit(ctx, notify, nil, func(v *visit) error {
		switch a := v.post.Arrival; {
		case a.Stage == signpost.Prepared && p.arrived.Load(): // It may only read, so could not make TO live.
			return v.post.GoLive(a)
		case a.Stage != signpost.Live:
			return errNotLive
		case !p.isOurs(ctx, a):
			return errOtherMove
		}
		return nil
	})
}

// isOurs guards against a URL that names, by mistake, a TO which some other FROM has moved to.
func (p *Pair) isOurs(ctx context.Context, arrival signpost.Move) bool {
	known := p.move.Load()
	if p.arrived.Load() || known != nil && *known == arrival.ID || arrival.From.Is(p.from.place) {
		return true
	}
	if arrival.From.Namespace != p.from.place.Namespace {
		return false
	}
	asking, cancel := context.WithTimeout(ctx, secondOpinionWait)
	defer cancel()
	v, err := p.from.visit(asking, nil)
	if err != nil {
		return known == nil && ctx.Err() == nil
	}
	defer v.discard(asking)
	return v.post.Departure.ID == arrival.ID
}

// tryFrom succeeds on FROM, or on TO if FROM has committed.
func (p *Pair) tryFrom(ctx context.Context, notify func(error)) (*visit, error) {
	v, err := p.from.admit(ctx, notify, p, func(v *visit) error {
		if v.post.Departure.Stage == "" {
			return errors.Join(v.checkSide(), errNoMove)
		}
		if v.post.Departure.Stage != signpost.Moved {
			p.to.client.letGo()
		}
		p.move.Store(new(v.post.Departure.ID))
		return nil
	})
	side := p.from
	if gone, ok := errors.AsType[wrongSideError](err); ok && gone.move.Stage == signpost.Moved {
		side = p.to
		p.to.client.keep()
		v, err = p.to.admit(ctx, notify, nil, func(v *visit) error { return v.goLive(ctx, gone) })
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", side.place, err)
	}
	return v, nil
}

// goLive tells TO of the commit, unless it knows.
func (v *visit) goLive(ctx context.Context, gone wrongSideError) error {
	if v.post.Arrival.ID != gone.move.ID {
		return fmt.Errorf("%w: %w", errOtherMove, gone)
	}
	knew := v.post.Arrival.Stage == signpost.Live
	if err := v.post.GoLive(gone.move); err != nil || knew {
		return err
	}
	switch err := v.mover.WriteSignpost(ctx, v.post.Stored()); {
	case errors.Is(err, driver.ErrBadVersion): // Another was quicker.
		return errors.Join(v.read(ctx), v.post.GoLive(gone.move))
	case errors.Is(err, driver.ErrDenied): // The commit alone makes TO safe to use.
		return nil
	default:
		return err
	}
}
