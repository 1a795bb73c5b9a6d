package quarantine

import "sync/atomic"

// A Mark is the highest position that a session has seen in the server's log, such as a revision.
// A position never falls, unless the server has lost writes. It is safe for concurrent use.
type Mark struct{ highest atomic.Uint64 }

// Highest must be read before a request is sent, since answers can overtake each other.
func (m *Mark) Highest() uint64 { return m.highest.Load() }

// Raise notes the position of an answer that may be stale, so a low position is no sign of a loss.
func (m *Mark) Raise(position uint64) {
	for old := m.Highest(); old < position && !m.highest.CompareAndSwap(old, position); {
		old = m.Highest()
	}
}

// Check takes in the position of an answer, and the least that it can be if no write was lost. If it is
// lower, Check calls lost, and only then lowers the mark. So no other answer passes before a period has begun.
func (m *Mark) Check(position, least uint64, lost func()) {
	if position < least {
		lost()
		m.highest.Store(position)
	}
	m.Raise(position)
}

// Forget starts again with no position.
func (m *Mark) Forget() { m.highest.Store(0) }
