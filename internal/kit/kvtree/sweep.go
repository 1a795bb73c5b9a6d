package kvtree

import (
	"fmt"
	"maps"
	"slices"

	"github.com/coord/coord/driver"
)

// A stray is an entry that has left, and that a restore from a backup has brought back.

// maxLeft bounds what is remembered for a sweep, in case none comes.
const maxLeft = 1 << 16

// Sit takes in the key that a join is about to make. It refuses one that a stray has,
// since the join would take over an entry whose delete is on its way.
func (s *Seats) Sit(id, key string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.strays[key] {
		return fmt.Errorf("%w: an entry that a restore brought back is being removed", driver.ErrUnavailable)
	}
	if s.keys == nil {
		s.keys = map[string]string{}
	}
	s.keys[id] = key
	return nil
}

// noteLeft remembers a key for the next sweep. The caller holds s.mu.
func (s *Seats) noteLeft(key string) {
	if s.left == nil {
		s.left = map[string]bool{}
	}
	if s.used = true; len(s.left) < maxLeft {
		s.left[key] = true
	}
}

// Sweep implements driver.Sweeper. Given the keys that have left since the last sweep,
// find returns keys of the lease's entries, with all strays among them. A request of
// remove that comes late must spare a later entry with the same key.
func (s *Seats) Sweep(find func(left []string) ([]string, error), remove func(key string) error) error {
	s.mu.Lock()
	left, used := slices.Collect(maps.Keys(s.left)), s.used
	s.left = nil
	s.mu.Unlock()
	if !used {
		return nil
	}
	found, err := find(left)
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, key := range left {
			s.noteLeft(key)
		}
		return err
	}
	for _, key := range s.markStrays(found) {
		if err := remove(key); err != nil {
			return err
		}
		s.mu.Lock()
		delete(s.strays, key)
		s.mu.Unlock()
	}
	return nil
}

// markStrays adds the keys that no entry has had since the sweep began, and returns
// all the strays that are yet to be removed.
func (s *Seats) markStrays(found []string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	inUse := make(map[string]bool, len(s.keys))
	for _, key := range s.keys {
		inUse[key] = true
	}
	if s.strays == nil {
		s.strays = map[string]bool{}
	}
	for _, key := range found {
		if !inUse[key] && !s.left[key] {
			s.strays[key] = true
		}
	}
	return slices.Collect(maps.Keys(s.strays))
}
