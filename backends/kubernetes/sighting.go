package kubernetes

import (
	"cmp"
	"maps"
	"sync"
	"time"
)

// A sighting is what a client has seen of a Lease that someone else renews.
type sighting struct {
	absent  bool // its object has gone
	gone    bool // and its holder has stopped
	version uint64
	timeout time.Duration
	renewed time.Time // by its holder's clock, and so only a hint
	since   time.Time // when this version was first seen
	looked  time.Time // when it was last
}

// left is how long its holder may still rely on this version.
//
// Safety: the holder counts from before it sent the renewal, and this from after that
// was seen, by this process's monotonic clock. No other clock ends a lease.
func (s sighting) left() time.Duration { return s.timeout - time.Since(s.since) }

// overdue reports whether it looks dead by any clock.
func (s sighting) overdue() bool {
	return s.absent || s.left() <= 0 || time.Since(s.renewed) > s.timeout
}

// ailing reports whether it has missed a renewal or two.
func (s sighting) ailing() bool { return s.overdue() || s.left() < s.timeout/2 }

// untilNextLook is not above zero for one that was never seen.
func (s sighting) untilNextLook() time.Duration {
	return min(s.timeout/4-time.Since(s.looked), s.left())
}

// sightings are by the object's name. They outlast the calls that make them, which are often brief.
type sightings struct {
	mu     sync.Mutex
	byName map[string]sighting
}

func (t *sightings) of(name string) sighting {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byName[name]
}

// note takes in an object that has just been read, or nil if there was none.
func (t *sightings) note(name string, o *object) sighting {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.byName[name]
	switch {
	case o == nil:
		s = sighting{absent: true, gone: true}
	case o.Version != s.version || s.absent:
		s = sighting{version: o.Version, timeout: time.Duration(max(o.Spec.Seconds, 1)) * time.Second, renewed: o.Spec.Renewed.Time, since: time.Now()}
	}
	return t.keep(name, s)
}

// noteAbsent takes in that another client has deleted a session, which has a timeout.
//
// Safety: that may have been an operator, and the holder may not have heard. So the session lasts
// for its timeout from now, unless it was last seen to have stopped renewing, and so was reaped.
func (t *sightings) noteAbsent(name string, timeout time.Duration) sighting {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.byName[name]
	if !s.absent {
		reaped := s.looked.Sub(s.since) > s.timeout/3 && time.Since(s.looked) < s.timeout/2
		if s.absent, s.timeout = true, cmp.Or(s.timeout, timeout); !reaped {
			s.since = time.Now()
		}
	}
	s.gone = s.left() <= 0
	return t.keep(name, s)
}

// keep stores what a look has shown. The caller holds t.mu.
func (t *sightings) keep(name string, s sighting) sighting {
	if s.looked = time.Now(); t.byName == nil {
		t.byName = map[string]sighting{}
	}
	t.byName[name] = s
	return s
}

// forget drops those that nobody has looked at for twice their timeout before a moment.
func (t *sightings) forget(before time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.byName, func(_ string, s sighting) bool { return before.Sub(s.looked) > 2*s.timeout })
}
