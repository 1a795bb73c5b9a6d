package core

const (
	FewRequests = fewRequests
	Stalled     = stalled
)

// LinesKept returns how many lines the present lease remembers.
func (s *Session) LinesKept() int {
	lines := &s.status().lease.lines
	lines.mu.Lock()
	defer lines.mu.Unlock()
	return len(lines.byPath)
}

// JamLine takes the lock of the hold's line, as endless work on that would.
func (h *Hold) JamLine() (unjam func()) {
	h.ticket.line.mu.Lock()
	return h.ticket.line.mu.Unlock
}

// EndAsDeleted tells the holder that its entry has gone, and not yet the line.
func (h *Hold) EndAsDeleted() { h.ticket.end(errDeleted) }
