//go:build unix

package discovery

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

const shortLease = "session_timeout=3s"

type process struct {
	s   scene
	cmd *exec.Cmd
}

// start returns a process that has registered. It is killed when the test ends.
func (s scene) start(port int, lease string) process {
	s.Helper()
	self, err := os.Executable()
	s.Must(err)
	cmd := exec.CommandContext(s.Ctx, self)
	cmd.Env = append(testserver.CleanEnv(), urlVariable+"="+s.URL(lease), fmt.Sprint(portVariable, "=", port))
	cmd.Stderr = s.Output()
	output, err := cmd.StdoutPipe()
	s.Must(err)
	s.Must(cmd.Start())
	s.Cleanup(func() { _ = cmd.Wait() }) // A test that cares has called wantExit.
	s.Must(fixture.ErrOf(bufio.NewReader(output).ReadString('\n')))
	return process{s, cmd}
}

func (p process) signal(signal syscall.Signal) { p.s.Must(p.cmd.Process.Signal(signal)) }

func (p process) wantExit(code int) {
	p.s.Helper()
	if err := p.cmd.Wait(); p.cmd.ProcessState.ExitCode() != code {
		p.s.Fatalf("the process ended with %v, want the exit code %d", err, code)
	}
}

func (s scene) node() coord.Node {
	node, err := s.witness.Nodes().Get(s.Ctx, servicePath+"/a")
	s.Must(err)
	return node
}

// succeed starts the successor "a:2". untouched requires that its node is still the same.
func (s scene) succeed() (untouched func()) {
	s.start(2, longLease)
	before := s.node()
	return func() {
		s.Helper()
		if now := s.node(); now.Created != before.Created || now.Version != 0 || s.listed() != "a:2" {
			s.Errorf("the successor's node was %s, and is now %s", before.Data, now.Data)
		}
	}
}

func TestTerminatedInstanceLeavesAtOnce(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s scene) {
		p := s.start(1, longLease)
		s.awaitListed("a:1")
		p.signal(syscall.SIGTERM)
		p.wantExit(0)
		if listed := s.listed(); listed != "" {
			s.Errorf("%s is still listed", listed)
		}
	})
}

func TestKilledInstanceLeavesWithItsLease(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s scene) {
		s.start(1, shortLease).signal(syscall.SIGKILL)
		s.awaitListed("")
		fixture.AwaitEqual(s.Fixture, "the claims", 0, s.claims)
	})
}

func TestKilledInstanceIsSucceededBeforeItsLeaseEnds(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s scene) {
		s.start(1, longLease).signal(syscall.SIGKILL)
		s.succeed()()
		if claims := s.claims(); claims != 2 {
			s.Errorf("there are %d claims, want the dead instance's and its successor's", claims)
		}
	})
}

func TestPausedInstanceComesBack(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s scene) {
		p := s.start(1, shortLease)
		p.signal(syscall.SIGSTOP)
		s.awaitListed("")
		p.signal(syscall.SIGCONT)
		s.awaitListed("a:1")
	})
}

func TestPausedInstanceWakesDisplaced(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s scene) {
		p := s.start(1, longLease)
		p.signal(syscall.SIGSTOP)
		untouched := s.succeed()
		p.signal(syscall.SIGCONT)
		p.wantExit(exitDisplaced)
		untouched()
	})
}

func TestPausedInstanceWakesDisplacedWithNoLease(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s scene) {
		p := s.start(1, shortLease)
		p.signal(syscall.SIGSTOP)
		untouched := s.succeed()
		fixture.AwaitEqual(s.Fixture, "the claims", 1, s.claims)
		p.signal(syscall.SIGCONT)
		p.wantExit(exitDisplaced)
		untouched()
	})
}
