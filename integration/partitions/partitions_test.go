//go:build unix

package partitions

import (
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// The victim's lease is short where a test waits for it to end.
const short, long = "4s", "40s"

func TestTerminatedWorker(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		first := s.terminate(s.start(victim, long, time.Hour))
		second := s.terminate(s.start(victim, long, 0))
		s.requireUndisturbed(first, second)
		s.requireUndisturbed(second, s.awaitShared("a", "b"))
	})
}

func TestKilledWorker(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		before := s.strike(s.start(victim, short, 0), syscall.SIGKILL)
		s.requireUndisturbed(before, s.awaitShared("a", "b"))
	})
}

func TestKilledWorkerComesBack(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		before := s.strike(s.start(victim, short, time.Hour), syscall.SIGKILL)
		s.start(victim, long, time.Hour) // The dead one's lease still has the id.
		s.requireUndisturbed(before, s.awaitShared("a", "b", victim))
	})
}

func TestPausedWorker(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		cmd := s.start(victim, short, 0)
		before := s.strike(cmd, syscall.SIGSTOP)
		s.requireUndisturbed(before, s.awaitShared("a", "b"))
		s.Must(cmd.Process.Signal(syscall.SIGCONT))
		s.requireEndings(before.of(victim), "lost")
		s.awaitShared("a", "b", victim)
	})
}

// strike signals the victim once it has its share, and returns the state before that.
func (s *scene) strike(cmd *exec.Cmd, signal syscall.Signal) state {
	before := s.awaitShared("a", "b", victim)
	s.struck = before.of(victim)
	s.Must(cmd.Process.Signal(signal))
	return before
}

// terminate is strike with SIGTERM, after which the victim finishes under its holds.
func (s *scene) terminate(cmd *exec.Cmd) state {
	before := s.awaitShared("a", "b", victim)
	s.Must(cmd.Process.Signal(syscall.SIGTERM))
	s.Must(cmd.Wait())
	s.requireEndings(before.of(victim), "ok")
	return before
}
