// Package longlines lets a driver remember which lines are long. There it asks about
// single entries, where it would otherwise list the line.
package longlines

import "sync"

const (
	// Threshold is the most entries that a line has without being long.
	Threshold = 256
	// CrowdThreshold is the same for a crowded one.
	CrowdThreshold = 32
	// maxRemembered bounds a Set. To forget a line costs only one more listing.
	maxRemembered = 256
)

// A Set has the lines that were crowded when they were last listed. The zero value is
// ready for use.
type Set struct {
	mu      sync.Mutex
	lengths map[string]int
}

// Listed takes in a line's length.
func (s *Set) Listed(line string, length int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if length <= CrowdThreshold {
		delete(s.lengths, line)
		return
	}
	if s.lengths == nil || len(s.lengths) >= maxRemembered {
		s.lengths = map[string]int{}
	}
	s.lengths[line] = length
}

// Length returns the length of a long line, and zero for any other.
func (s *Set) Length(line string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if length := s.lengths[line]; length > Threshold {
		return length
	}
	return 0
}

// Crowded reports whether a line was crowded. Every long one is.
func (s *Set) Crowded(line string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lengths[line] > 0
}
