package move

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/setup"
	"github.com/coord/coord/internal/signpost"
)

// A visitor is one step's session on one side. It sees the driver's own numbers.
type visitor struct {
	name    string // in errors
	side    setup.Side
	session *core.Session // nil until it is opened
	base    uint64        // of its numbering, when it was opened
	trip    time.Duration // how long its first read took
}

// visitors returns one for each side. Neither is open, since a step may need only one.
func (m *Move) visitors(ctx context.Context) (from, to *visitor, closeBoth func(), _ error) {
	fromSide, toSide, err := m.resolve(driver.Config{})
	if err != nil {
		return nil, nil, nil, core.Invalid(err)
	}
	from, to = &visitor{name: "FROM", side: fromSide}, &visitor{name: "TO", side: toSide}
	return from, to, func() {
		var closing sync.WaitGroup
		closing.Go(func() { to.close(ctx) })
		from.close(ctx)
		closing.Wait()
	}, nil
}

// open connects, and reads the signpost.
func (v *visitor) open(ctx context.Context) (signpost.Post, error) {
	var err error
	if v.session, err = v.side.OpenBare(ctx); err != nil {
		return signpost.Post{}, v.blame(err)
	}
	if !v.session.Has(port.HasMover | port.HasSurveyor) {
		return signpost.Post{}, v.blame(fmt.Errorf("the backend cannot take part in a move, or have its tokens raised: %w", errors.ErrUnsupported))
	}
	asked := time.Now()
	post, err := v.read(ctx)
	if err == nil {
		v.base, v.trip = post.Numbering.Base, time.Since(asked)
	}
	return post, err
}

// The bounds of how long close waits once its context has ended.
const (
	minFarewell = 250 * time.Millisecond
	maxFarewell = time.Second
)

// close waits a few round trips longer than ctx lasts. The session's end is what ends a pause,
// and an interrupted program may exit next. After that the session gives up by itself.
func (v *visitor) close(ctx context.Context) {
	if v.session == nil {
		return
	}
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = v.session.Close() // What it leaves expires.
	}()
	select {
	case <-closed:
		return
	case <-ctx.Done():
	}
	select {
	case <-closed:
	case <-time.After(min(max(4*v.trip, minFarewell), maxFarewell)):
	}
}

func (v *visitor) blame(err error) error {
	if err == nil || v.name == "" {
		return err
	}
	return fmt.Errorf("%s: %w", v.name, err)
}

func (v *visitor) read(ctx context.Context) (signpost.Post, error) {
	post, err := core.Read(ctx, v.session, "", func(ctx context.Context, l port.Lease) (signpost.Post, error) {
		return signpost.Read(ctx, l.Mover())
	})
	return post, v.blame(err)
}

// maxUnanswered is how many writes of one record may get no answer before a step gives up.
const maxUnanswered = 4

// update writes what change makes of the signpost, if that differs. After a rival's write, or
// one of its own that got no answer, it reads again. So change must accept its own result.
func (v *visitor) update(ctx context.Context, change func(*signpost.Post) error) error {
	var unsure error
	for tries, unanswered := 0, 0; ; tries++ {
		v.session.Pace(ctx, tries)
		post, err := v.read(ctx)
		if err != nil {
			return errors.Join(unsure, err)
		}
		before := post.Stored()
		if err := change(&post); err != nil || bytes.Equal(post.Stored().Data, before.Data) {
			return err
		}
		if unanswered == maxUnanswered {
			return unsure
		}
		err = v.write(ctx, func(ctx context.Context, l port.Lease) error {
			return l.Mover().WriteSignpost(ctx, post.Stored())
		})
		switch {
		case err == nil:
			return nil
		case errors.Is(err, core.ErrUnknownOutcome):
			unsure, unanswered = err, unanswered+1
		case !errors.Is(err, driver.ErrBadVersion):
			return errors.Join(unsure, err)
		}
	}
}

func (v *visitor) write(ctx context.Context, op func(context.Context, port.Lease) error) error {
	return v.blame(v.session.Write(ctx, "", nil, func(ctx context.Context, l port.Lease, _ port.Fence) error { return op(ctx, l) }))
}

// list returns one of the move's lines. Its first detail entries have their tokens and data.
func (v *visitor) list(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	line, err := core.Read(ctx, v.session, path, func(ctx context.Context, l port.Lease) ([]driver.Entry, error) {
		return l.List(ctx, path, detail)
	})
	return line, v.blame(err)
}

// outwaitOverdue waits for the end of any dead lease in a line, on a server that leaves that to its clients.
func (v *visitor) outwaitOverdue(ctx context.Context, path string) (bool, error) {
	waited, err := core.ReadAtLength(ctx, v.session, path, func(ctx context.Context, l port.Lease) (bool, error) {
		return l.AwaitOverdue(ctx, path)
	})
	return waited, v.blame(err)
}

// takeTurn waits until no other start or switch runs. The turn lasts as long as the visitor.
func (v *visitor) takeTurn(ctx context.Context) (*core.Hold, error) {
	turn, err := v.session.Acquire(ctx, core.Claim{Path: signpost.Commands, Reserved: true, Kind: driver.Lock})
	return turn, v.blame(err)
}

// drawToken returns a token above every token and Created that the namespace has had.
func (v *visitor) drawToken(ctx context.Context) (uint64, error) {
	probe, err := v.session.Acquire(ctx, core.Claim{Path: signpost.Probes, Reserved: true, Kind: driver.Read})
	if err != nil {
		return 0, v.blame(err)
	}
	core.ReleaseInBackground(v.session, probe)
	return probe.Token(), nil
}
