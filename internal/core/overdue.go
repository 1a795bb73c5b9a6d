package core

import (
	"context"

	"github.com/coord/coord/internal/port"
)

// outwaitOverdue waits for the end of any dead lease in a line, on a server that leaves
// that to its clients. It reports whether the line is worth another try.
func (s *Session) outwaitOverdue(ctx context.Context, path string) (waited bool) {
	l := s.status().lease
	if !l.abilities.Has(port.HasReaper) {
		return false
	}
	ctx, cancel := Both(ctx, l.ctx)
	defer cancel()
	err := l.persist(ctx, func() (err error) {
		waited, err = l.port.AwaitOverdue(ctx, path)
		return err
	})
	return waited && err == nil
}
