package core

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/wait"
)

// A Lookout follows the head of a line. It watches only that entry, so joins and
// the leaving of waiters cost it nothing.
type Lookout struct {
	s    *Session
	path string

	mu     sync.Mutex
	head   driver.Entry // zero for an empty line
	during *stateChange // in which head was listed; nil once it may have left
}

// Lookout returns one for a clean path. It sees nothing until it runs.
func (s *Session) Lookout(path string) *Lookout { return &Lookout{s: s, path: path} }

// Head returns the entry that was last seen at the head, and whether the session has
// been watching it ever since.
func (o *Lookout) Head() (head driver.Entry, fresh bool) {
	o.s.endLeaseIfLapsed()
	now := o.s.status().stateChange
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.head, o.during == now
}

// Run follows the line through outages and lost leases, until ctx or the session ends.
func (o *Lookout) Run(ctx context.Context) {
	ctx, cancel := Both(ctx, o.s.ctx)
	defer cancel()
	for ctx.Err() == nil {
		now := o.s.status()
		lasting, stop := Both(ctx, now.lease.ctx)
		var follower sync.WaitGroup
		if now.state.healthy() {
			follower.Go(func() { o.follow(lasting, now) })
		}
		select {
		case <-now.over: // News may have been missed, so a new listing must follow.
		case <-ctx.Done():
		}
		stop()
		follower.Wait()
	}
}

// follow is Run for as long as the session is in one state.
func (o *Lookout) follow(ctx context.Context, now status) {
	rider := o.s.Task(Forever).Rider(o.path)
	for failures := 0; ctx.Err() == nil; {
		err := o.look(ctx, now)
		o.mu.Lock()
		o.during = nil
		o.mu.Unlock()
		if err == nil || ctx.Err() != nil {
			failures = 0
			rider.Progress()
			continue
		}
		if rider.RideOut(ctx, err) {
			continue
		}
		o.s.debug("coord: cannot follow the leader", slog.String("path", o.path), slog.Any("error", err))
		_ = wait.Sleep(ctx, o.s.backoff(failures))
		failures++
	}
}

// look finds the head, and returns when that may have changed.
func (o *Lookout) look(ctx context.Context, now status) error {
	l := now.lease
	list := Query[[]driver.Entry](func(ctx context.Context, lease port.Lease) ([]driver.Entry, error) {
		return lease.List(ctx, o.path, 1)
	})
	line, err := list.once(ctx, l)
	if err != nil {
		return err
	}
	// A native lock can change the head of a line although no entry leaves.
	byEntry := func() bool { return len(line) > 0 && !l.abilities.Has(port.HasNativeLocker) }
	if byEntry() {
		o.see(line[0], now)
		if _, err = l.port.AwaitLeave(ctx, o.path, line[:1]); ctx.Err() == nil {
			l.note(err)
		}
		return err
	}

	armed := time.Now()
	w, err := l.watch(ctx, func(ctx context.Context, lease port.Lease) (driver.Signal, error) {
		return lease.WatchLine(ctx, o.path)
	})
	if err != nil {
		return err
	}
	w.after(func() bool {
		if line, err = list.once(ctx, l); err != nil || byEntry() {
			return false
		}
		var head driver.Entry
		if len(line) > 0 {
			head = line[0]
		}
		o.see(head, now)
		return true
	})
	_ = wait.Sleep(ctx, o.s.backoff(0)-time.Since(armed)) // Signals that bring no news must not make this spin.
	return err
}

func (o *Lookout) see(head driver.Entry, now status) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.head, o.during = head, now.stateChange
}
