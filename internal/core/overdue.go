package core

import (
	"context"

	"github.com/coord/coord/driver"
)

// outwaitOverdue waits for the end of any dead lease in a line, on a server that leaves
// that to its clients. It reports whether the line is worth another try.
func (s *Session) outwaitOverdue(ctx context.Context, path string) (waited bool) {
	l := s.status().lease
	reaper, ok := driver.As[driver.Reaper](l.drv)
	if !ok {
		return false
	}
	ctx, cancel := Both(ctx, l.ctx)
	defer cancel()
	err := l.persist(ctx, func() (err error) {
		waited, err = reaper.AwaitOverdue(ctx, path)
		return err
	})
	return waited && err == nil
}
