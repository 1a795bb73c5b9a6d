package kvtree

import (
	"errors"
	"sync"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// Seats numbers a lease's entries, and gives a number out again once its entry
// has gone for good. The stores remember deleted keys for a while and walk past
// them all in each listing, so new names would slow a line down with every use.
//
// The zero value is ready for use.
type Seats struct {
	mu    sync.Mutex
	taken map[string]int // by the entry's ID
	free  []int

	// For Sweep.
	keys   map[string]string // by the entry's ID
	left   map[string]bool   // the keys of those that have left since a sweep last began
	strays map[string]bool   // keys that a sweep has begun to remove
	used   bool              // an entry has left
}

// Take returns the seat of the entry with an ID, which is the same for each try.
func (s *Seats) Take(id string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	seat, ok := s.taken[id]
	if ok {
		return seat
	}
	if s.taken == nil {
		s.taken = map[string]int{}
	}
	seat = len(s.taken)
	if last := len(s.free) - 1; last >= 0 {
		seat, s.free = s.free[last], s.free[:last]
	}
	s.taken[id] = seat
	return seat
}

// AfterJoin frees the seat if Join's result shows that it has never been sat in.
func (s *Seats) AfterJoin(req driver.JoinRequest, err error) {
	if err != nil && req.Try == 0 && !driverr.InDoubt(err) {
		s.vacate(req.ID)
	}
}

// AfterLeave frees the seat if Leave's result shows that the entry has gone.
func (s *Seats) AfterLeave(e driver.Entry, err error) {
	if err == nil || errors.Is(err, driver.ErrNoEntry) {
		s.vacate(e.ID)
	}
}

func (s *Seats) vacate(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if seat, ok := s.taken[id]; ok {
		delete(s.taken, id)
		s.free = append(s.free, seat)
	}
	if key, ok := s.keys[id]; ok {
		delete(s.keys, id)
		s.noteLeft(key)
	}
}
