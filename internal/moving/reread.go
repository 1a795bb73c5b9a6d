package moving

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/signpost"
)

// A move can begin at any time, so a lease reads the signposts again and again. It relies on
// each reading for the notice, which a switch waits out before it looks at what FROM has.

// readPatience is how long a reading may take at first. It doubles with each failure in a row.
const readPatience = 3 * time.Second

// A reading is what the signposts said, at some moment after it began.
type reading struct {
	began  time.Time
	post   signpost.Post
	closed closures
}

func takeReading(ctx context.Context, reader *signpost.Reader) (reading, error) {
	began := time.Now()
	post, neighbours, err := reader.Read(ctx)
	if errors.Is(err, driver.ErrDenied) {
		err = fmt.Errorf("%w; the account must be able to read all below _coord in its namespace", err)
	}
	if err != nil {
		return reading{}, fmt.Errorf("read the namespace's signpost: %w", driver.NotApplied(err))
	}
	return reading{began, post, closuresOf(post, neighbours)}, nil
}

// fresh reports whether a reading may still be relied on. The monotonic clock stands still
// while a machine sleeps, and the wall clock can be set back, so both must say so.
func (l *lease) fresh(r reading) bool {
	now := time.Now()
	return max(now.Sub(r.began), now.Round(0).Sub(r.began)) < l.v.conn.notice
}

// A standing is what a reading allows a lease to do.
type standing struct {
	reading
	// pass is nil unless a switch would wait for the lease. It guards the lease's writes.
	pass     *driver.Guard
	readOnly bool
	// overtaken says that a switch may have gone ahead, and over that the lease has handed over.
	overtaken, over bool
}

// A round is one attempt at a new standing.
type round struct {
	done     chan struct{} // closed once the others are set
	standing *standing
	err      error
}

func newRound() *round { return &round{done: make(chan struct{})} }

// keepReading runs the rounds. They come so often that a caller has to wait for one only
// after an outage, or a pause of the process.
func (l *lease) keepReading() {
	period := l.v.conn.notice * 2 / 5
	due := time.NewTimer(period)
	defer due.Stop()
	for patience := readPatience; ; {
		select {
		case <-due.C:
		case <-l.hurry:
		case <-l.open.Done():
			return
		}
		due.Reset(period)
		r := l.next.Swap(newRound())
		ctx, cancel := context.WithTimeout(l.open, patience)
		r.standing, r.err = l.reread(ctx)
		cancel()
		if close(r.done); r.err == nil {
			patience = max(readPatience, 3*time.Since(r.standing.began))
		} else {
			patience = min(2*patience, max(readPatience, l.Timeout()))
		}
	}
}

// readAgain returns a standing whose reading began after the call.
func (l *lease) readAgain(ctx context.Context) (*standing, error) {
	r := l.next.Load()
	l.hurry.Ring()
	select {
	case <-r.done:
		return r.standing, r.err
	case <-l.open.Done():
		return nil, driver.ErrLeaseGone
	case <-ctx.Done():
		return nil, driver.NotApplied(ctx.Err())
	}
}

// reread gives the lease a new standing, and hands it over if it may not go on.
func (l *lease) reread(ctx context.Context) (*standing, error) {
	v, last := l.v, l.standing.Load()
	r, err := takeReading(ctx, v.reader)
	if err != nil {
		return nil, err
	}
	s := &standing{reading: r, pass: last.pass}
	d, a := r.post.Departure, r.post.Arrival
	becameTo := a.Stage != "" && a.ID != v.post.Arrival.ID
	s.overtaken = becameTo || d.Stage == signpost.Stopping || d.Stage == signpost.Moved
	if !s.overtaken {
		s.pass = v.pass.granted // Safety: as in visit.enter, a pass counts only once a later reading has shown no pause.
	}
	s.readOnly = v.readOnly && s.pass == nil
	// One that was denied a pass asks again, since a denial may pass.
	if (d.Stage == signpost.Started || s.readOnly && !s.overtaken) && v.pass.granted == nil && !last.over {
		switch err := v.takePass(ctx, d); {
		case err == nil:
			l.watchPass(v.pass.granted)
			return l.reread(ctx)
		case s.readOnly:
		case d.Attempt == 0: // No switch has begun, so the notice is enough.
		case errors.Is(err, driver.ErrDenied):
			s.readOnly = true
		default:
			return nil, fmt.Errorf("take a pass for the move: %w", driver.NotApplied(err))
		}
	}
	// A pause alone ends no lease that has a pass or has only ever read: followSignpost sees to those.
	missedPause := d.Stage == signpost.Stopping && s.pass == nil && !v.readOnly
	moved := d.Stage == signpost.Moved || r.closed.toReads(only("/")) != nil
	s.over = last.over || missedPause || moved || becameTo || r.post.Numbering.Base > v.post.Numbering.Base
	if l.standing.Store(s); s.over || l.watchesStalePath(s) {
		v.notify(core.ErrHandOver)
	}
	if last.pass == nil && s.pass != nil {
		l.gotPass <- struct{}{}
	}
	return s, nil
}

// watchesStalePath reports whether the lease waits for news that will now be told elsewhere.
func (l *lease) watchesStalePath(s *standing) (found bool) {
	if len(s.closed) > 0 {
		for watched := range l.watches.Range {
			found = found || s.closed.toReads(*watched.(*driver.Subtree)) != nil
		}
	}
	return found
}
