package core

import "time"

// After fastestLasts, a caller that is alone inside sets the fastest stay anew. The server may have moved.
const fastestLasts = 10 * time.Second

// A stay is one caller's time inside a throttle. The zero stay is that of a caller who is not counted.
type stay struct {
	throttle *Throttle
	era      int
	company  int // how many were inside once it had begun
	began    time.Time
	took     time.Duration // once it has ended
}

// end makes room for another caller. A quick stay raises the limit, and a slow one
// lowers it by more. So the limit settles where most stays are quick.
func (s *stay) end(served bool) {
	t := s.throttle
	if t == nil {
		return
	}
	now := time.Now()
	s.took = now.Sub(s.began)
	t.mu.Lock()
	defer t.mu.Unlock()
	if served && (s.took < t.fastest || t.fastestAt.IsZero() || s.company == 1 && now.Sub(t.fastestAt) > fastestLasts) {
		t.fastest, t.fastestAt = s.took, now
	}
	switch {
	case !served || !t.acts(now):
	case s.took > t.brief()+3*t.fastest:
		s.lower(0.5)
	default:
		t.limit += 0.25
	}
	if s.era == t.era {
		t.inside--
	}
	for t.outside.Len() > 0 && t.hasRoom() { // The newest go first, because they have the most time left.
		t.outside.Remove(t.outside.Back()).(chan stay) <- t.admit(now)
	}
}

// regret takes in that the caller has given up, at the end of its stay or later. It lowers the limit if a
// quicker stay might have helped. That is not so if the server is merely far away.
func (s *stay) regret() {
	t := s.throttle
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	unavoidable := min(2*t.fastest, t.patience*3/4)
	if t.acts(time.Now()) && s.took > max(t.brief(), unavoidable) {
		s.lower(2)
	}
}

// The callers of the following methods hold the throttle's lock.

func (s *stay) lower(by float64) {
	if t := s.throttle; s.company > t.few {
		t.limit = max(min(t.limit, float64(s.company))-by, float64(t.few), 1)
	}
}

// brief returns a time that matters little to a caller, whose lock may take several round trips.
func (t *Throttle) brief() time.Duration { return t.patience / 8 }
