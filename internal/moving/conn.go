// Package moving is a session's part in a move. It stands between the core and the
// drivers, and gives out a lease only on the side that the signposts allow.
// docs/internals/moves.md has the protocol, and package move is the operator's part.
package moving

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/signpost"
)

// A Conn is the client of one namespace, whose leases obey its signpost.
type Conn struct {
	client client
	// left is the move that has taken the namespace away. Its servers are not asked again.
	left  atomic.Pointer[signpost.Move]
	place signpost.Place
	log   *slog.Logger
	// paired is set for a side of a Pair, whose driver must be a Mover.
	paired bool
	// notice is that of the first lease's context, which is the only one to come from a caller.
	notice     time.Duration
	noticeOnce sync.Once
}

// Plain returns the client of a session that has one URL. It calls connect now, and again
// whenever it needs a side that it has let go.
func Plain(connect func() (driver.Conn, error), place signpost.Place, cfg core.Config) (*Conn, error) {
	conn, err := connect()
	if err != nil {
		return nil, err
	}
	if pair, ok := conn.(pairDriver); ok { // A pair that comes from a driver has not seen the session's options.
		pair.margin = cfg.Margin
	}
	return &Conn{client: client{connect: connect, current: &link{Conn: conn}}, place: place, log: cfg.Log}, nil
}

// Close implements port.Conn.
func (c *Conn) Close() error { return c.client.close() }

// OpenLease implements port.Conn.
func (c *Conn) OpenLease(ctx context.Context, notify func(error)) (port.Lease, error) {
	v, err := c.admit(ctx, notify, nil, nil)
	if err != nil {
		return nil, err
	}
	return v.choose(), nil
}

// admit returns a lease that may be used here. The pair is nil unless it is leaving. If
// arrive is not nil, it has a say on each signpost first.
func (c *Conn) admit(ctx context.Context, notify func(error), leaving *Pair, arrive func(*visit) error) (*visit, error) {
	if left := c.left.Load(); left != nil {
		return nil, wrongSideError{*left}
	}
	for {
		v, err := c.visit(ctx, notify)
		if err != nil {
			return nil, err
		}
		if v.leaving = leaving; arrive != nil {
			err = arrive(v)
		}
		if err == nil {
			err = v.enter(ctx)
		}
		if err == nil {
			return v, nil
		}
		if gone, ok := errors.AsType[wrongSideError](err); ok && gone.move.Stage == signpost.Moved && gone.move.ID == v.post.Departure.ID {
			c.left.Store(&gone.move)
			c.client.letGo()
		}
		if v.discard(ctx); !errors.Is(err, errPaused) || ctx.Err() != nil {
			return nil, err
		}
	}
}

// visit opens a lease and reads the signpost.
func (c *Conn) visit(ctx context.Context, notify func(error)) (_ *visit, err error) {
	c.noticeOnce.Do(func() { c.notice = signpost.Notice(ctx) })
	v := &visit{conn: c, notify: notify}
	if v.link, err = c.client.use(); err != nil {
		return nil, err
	}
	if v.Lease, err = v.link.asPort().OpenLease(ctx, v.relay); err != nil {
		c.client.done(v.link)
		return nil, err
	}
	if v.Facts().Has(port.HasMover) {
		v.mover = v.Mover()
		v.reader = signpost.NewReader(v.Lease)
		err = v.read(ctx)
	} else if c.paired {
		err = fmt.Errorf("the backend of %s cannot take part in a move: %w", c.place, errors.ErrUnsupported)
	}
	if err != nil {
		v.discard(ctx)
		return nil, err
	}
	return v, nil
}

// A wrongSideError refuses a lease, and says where to go.
type wrongSideError struct{ move signpost.Move }

func (w wrongSideError) Error() string {
	const use = "%v: %s; use the URL %q, with its credentials and parameters"
	switch m := w.move; m.Stage {
	case signpost.Moved:
		return fmt.Sprintf(use, core.ErrMoved, "the namespace has moved away", m.To)
	case signpost.Clearing:
		return fmt.Sprintf(use, core.ErrMoved, "the move to this namespace was aborted", m.From)
	default:
		return fmt.Sprintf(use, core.ErrMoved, "the namespace has yet to arrive here", m.URL())
	}
}

func (w wrongSideError) Unwrap() error {
	if w.move.Stage == signpost.Moved {
		return core.ErrMoved
	}
	return core.ErrMoving
}

// Unwrap returns the drivers' own clients behind a session's: one, or the two of a pair.
// They are not let go after that, since the caller may change how they behave.
func Unwrap(conn port.Conn) []driver.Conn {
	if c, ok := conn.(*Conn); ok {
		own := c.client.pin()
		if pair, ok := own.(pairDriver); ok {
			return Unwrap(pair.Pair)
		}
		return []driver.Conn{own}
	}
	pair := conn.(*Pair)
	return []driver.Conn{pair.from.client.pin(), pair.to.client.pin()}
}
