package kubernetes

import (
	"cmp"
	"maps"
	"sync"
	"time"

	"github.com/coord/coord/internal/kit/reap"
)

// A sighting is what a client has seen of a Lease that someone else renews.
type sighting struct {
	reap.Vigil[uint64] // whose pulse is the version of the object

	absent  bool      // its object has gone
	gone    bool      // and its holder has stopped
	renewed time.Time // by its holder's clock, and so only a hint
	looked  time.Time // when it was last read
}

func (s sighting) left() time.Duration { return s.Left(time.Now()) }

// overdue reports whether it looks dead by any clock.
func (s sighting) overdue() bool {
	return s.absent || s.left() <= 0 || time.Since(s.renewed) > s.Timeout
}

// ailing reports whether it has missed a renewal or two.
func (s sighting) ailing() bool { return s.overdue() || s.left() < s.Timeout/2 }

// untilNextLook is not above zero for one that was never seen.
func (s sighting) untilNextLook() time.Duration {
	return min(s.Timeout/4-time.Since(s.looked), s.left())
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
	if o == nil {
		return t.keep(name, sighting{absent: true, gone: true})
	}
	if s.absent {
		s = sighting{}
	}
	s.Saw(o.Version, time.Duration(max(o.Spec.Seconds, 1))*time.Second, time.Now())
	s.renewed = o.Spec.Renewed.Time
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
		reaped := s.looked.Sub(s.Since) > s.Timeout/3 && time.Since(s.looked) < s.Timeout/2
		if s.absent, s.Timeout = true, cmp.Or(s.Timeout, timeout); !reaped {
			s.Since = time.Now()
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
	maps.DeleteFunc(t.byName, func(_ string, s sighting) bool { return before.Sub(s.looked) > 2*s.Timeout })
}
