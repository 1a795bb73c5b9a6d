package core

// LinesKept returns how many lines the present lease remembers.
func (s *Session) LinesKept() int {
	s.mu.Lock()
	defer s.unlock()
	return len(s.lease.lines)
}
