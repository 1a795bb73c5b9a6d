package core

import (
	"container/list"
	"log/slog"
	"sync"
	"time"

	"github.com/coord/coord/driver"
)

const (
	// settle is how long a hold lasts before its entry is watched for its own
	// sake. Short holds then cost no watch.
	settle = 50 * time.Millisecond
	// A watch costs the server more than a lock does. So after a burst of watches a lease starts
	// one in each watchGap, and other holds wait for theirs, but for no longer than maxSettle.
	watchBurst = 256
	watchGap   = 10 * time.Millisecond
	maxSettle  = time.Second
)

// A settler has a lease's granted tickets until their entries are watched. They share its one timer.
type settler struct {
	lease *lease

	mu      sync.Mutex
	tickets list.List   // of *ticket, oldest first
	timer   *time.Timer // nil unless it is running
	spent   time.Time   // the watches so far have used up their gaps until then
}

// A settling is a ticket's part of a settler, whose lock guards it.
type settling struct {
	since time.Time
	place *list.Element // nil unless it waits for its watch
}

func (s *settler) add(t *ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t.settling = settling{time.Now(), s.tickets.PushBack(t)}
	if s.timer == nil {
		s.timer = time.AfterFunc(settle, s.startWatches)
	}
}

// remove reports whether the ticket was still waiting for its watch.
func (s *settler) remove(t *ticket) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.removeLocked(t)
}

func (s *settler) removeLocked(t *ticket) bool {
	if t.settling.place == nil {
		return false
	}
	s.tickets.Remove(t.settling.place)
	t.settling.place = nil
	return true
}

func (s *settler) startWatches() {
	for t := s.next(); t != nil; t = s.next() {
		s.lease.s.spawn(t.watchOwnEntry)
	}
}

// next takes out a ticket whose watch is due. If there is none, it sets the timer for the oldest.
func (s *settler) next() *ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tickets.Len() == 0 {
		s.timer = nil
		return nil
	}
	t, now := s.tickets.Front().Value.(*ticket), time.Now()
	age, saved := now.Sub(t.settling.since), min(now.Sub(s.spent), watchBurst*watchGap)
	if pause := min(max(settle-age, watchGap-saved), maxSettle-age); pause > 0 {
		s.timer.Reset(pause)
		return nil
	}
	s.spent = now.Add(-max(saved-watchGap, 0))
	s.removeLocked(t)
	return t
}

// watchOwnEntry ends a granted ticket if its entry goes. It does not give up on a
// rebuff, since the ticket still has its turn.
func (t *ticket) watchOwnEntry() {
	l := t.lease
	rider := l.s.Task(Forever).Rider(t.claim.Path)
	for failures := 0; t.ctx.Err() == nil; failures++ {
		left, err := l.port.AwaitLeave(t.ctx, t.claim.Path, []driver.Entry{t.entry})
		if t.ctx.Err() != nil {
			return
		}
		if err == nil && len(left) > 0 {
			t.entryGone()
			return
		}
		if l.note(err); rider.RideOut(t.ctx, err) {
			continue
		}
		l.s.debug("coord: cannot watch a hold's entry", slog.String("path", t.claim.Path), slog.Any("error", err))
		_ = l.pause(t.ctx, failures)
	}
}
