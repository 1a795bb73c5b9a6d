package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/port"
)

// Evict removes the entry with a token from the line at a clean path. The entry is
// chosen once, so that a retry never reaches another.
func (s *Session) Evict(ctx context.Context, path string, token uint64) error {
	if !s.Has(port.HasEvictor) {
		return port.ErrNoEvictor
	}
	lines, err := s.survey(ctx, path, false)
	if err != nil {
		return err
	}
	for _, line := range lines {
		for _, e := range line.Entries {
			if line.Path == path && e.Token == token {
				return s.evict(ctx, path, e.Entry)
			}
		}
	}
	return driver.ErrNoEntry
}

func (s *Session) evict(ctx context.Context, path string, e driver.Entry) error {
	unsure := false
	err := s.retrier(path).run(ctx, func(l *lease) error {
		err := l.call(ctx, l.ctx, func(ctx context.Context) error { return l.port.Evict(ctx, path, e) })
		unsure = unsure || driverr.InDoubt(err)
		return transient(err)
	})
	switch {
	case err == nil || !unsure:
		return err
	case errors.Is(err, driver.ErrNoEntry): // It was there, a request went out, and it has gone.
		return nil
	}
	return interrupted(ctx, flat{ErrUnknownOutcome, fmt.Sprintf("%v: %v", ErrUnknownOutcome, err)})
}
