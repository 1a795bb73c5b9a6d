package testserver

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// StepClock moves PostgreSQL's wall clock forward or back, on all members and while
// they run. Its monotonic clock stays true. It needs [Options.FakeClock].
func (s *Server) StepClock(step time.Duration) error {
	p, ok := s.Store().product.(*postgres)
	if !ok || !s.options.FakeClock {
		return fmt.Errorf("stepping the clock: only on PostgreSQL with FakeClock: %w", errors.ErrUnsupported)
	}
	return p.stepClock(s.Store(), step)
}

func (s *Server) clockFile() string { return filepath.Join(s.dir, "clock") }

func (p *postgres) stepClock(s *Server, step time.Duration) error {
	p.clock.Lock()
	defer p.clock.Unlock()
	p.offset += step
	// The server reads the file whenever it wants the time, so it must never be half written.
	next := s.clockFile() + ".next"
	if err := os.WriteFile(next, fmt.Appendf(nil, "%+f\n", p.offset.Seconds()), 0o600); err != nil {
		return err
	}
	return errors.Join(os.Chmod(next, 0o644), os.Rename(next, s.clockFile()))
}

// fakeClock returns the environment that puts a program under libfaketime.
func (p *postgres) fakeClock(s *Server) ([]string, error) {
	library, err := Faketime.Find()
	if err != nil {
		return nil, err
	}
	return []string{
		"LD_PRELOAD=" + library, "FAKETIME_TIMESTAMP_FILE=" + s.clockFile(),
		"FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1", "FAKETIME_DISABLE_SHM=1", "NO_FAKE_STAT=1",
	}, p.stepClock(s, 0)
}
