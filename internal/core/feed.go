package core

import (
	"context"
	"errors"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/wait"
)

// A View is a copy of a subtree, which Feed keeps up to date.
type View interface {
	// Replace takes every node that there is.
	Replace(all []driver.Change)
	// Apply takes those that have changed since the call before.
	Apply(changes []driver.Change)
	// FallBehind says that changes after that moment may be missing until the next Replace.
	FallBehind(since time.Time)
}

// Feed follows a subtree, through outages and lost leases. Once it has listed the subtree, it
// rides out rebuffs too. It returns when ctx ends, or with an error that retrying cannot cure, such
// as errors.ErrUnsupported.
func (s *Session) Feed(ctx context.Context, subtree driver.Subtree, view View) error {
	var failures streak
	task := s.Task(0)
	rider := task.Rider(subtree.Path)
	for {
		l, err := s.ready(ctx)
		if err == nil {
			err = l.feed(ctx, subtree, view, func() {
				task.GotGoing()
				rider.Progress()
			})
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if rider.RideOut(ctx, err) {
			continue
		}
		if errors.Is(err, ErrClosed) || driverr.Answered(err) {
			return s.retrier(subtree.Path).explain(err)
		}
		failures.add(err)
		s.cfg.Log.Debug("coord: listing a subtree again", "path", subtree.Path, "error", err)
		pause, cancel := Both(ctx, s.ctx)
		_ = wait.Sleep(pause, s.backoff(failures.length-1)) // The next round reports the end of either.
		cancel()
	}
}

func (l *lease) feed(ctx context.Context, subtree driver.Subtree, view View, onListed func()) error {
	ctx, cancel := Both(ctx, l.ctx)
	defer cancel()
	listed := false
	err := l.port.Feed(ctx, subtree, func(changes []driver.Change) {
		if listed {
			view.Apply(changes)
		} else {
			view.Replace(changes)
		}
		listed = true
	})
	if listed {
		onListed()
		view.FallBehind(l.lastContact())
	}
	if ctx.Err() == nil {
		l.note(err)
	}
	return err
}

func (l *lease) lastContact() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.contact
}

// OutOfTouch reports whether the session lacks a connection, and when it last surely had one.
func (s *Session) OutOfTouch() (since time.Time, out bool) {
	s.endLeaseIfLapsed()
	if now := s.status(); !now.state.healthy() {
		return now.lease.lastContact(), true
	}
	return time.Time{}, false
}
