package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/coord/coord/rig/testserver"
)

// stubborn prints its id, and outlasts SIGTERM until it reads a line from descriptor 3.
const stubborn = `trap 'trap "" TERM; echo asked to stop; read line <&3; kill -KILL $!; exit' TERM; sleep 300 & echo $$; wait`

// strays are scripts that run $1 in a process group other than their own.
var strays = map[string]string{
	"timeout":     `exec 3<&0; timeout 300 bash -c "$1"; exit`,
	"job control": `exec 3<&0; set -m; bash -c "$1" & wait`,
	"orphan":      `exec 3<&0; (timeout 300 bash -c "$1" &); exec sleep 300`,
}

func forEachStray(t *testing.T, test func(t *testing.T, script string)) {
	t.Parallel()
	for name, script := range strays {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, script)
		})
	}
}

// running reports whether a process exists and is no zombie.
func running(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err == nil && !strings.Contains(string(status), "(zombie)")
}

// descendant reads a process id from the output, and ends that process with the test.
func (p *process) descendant() int {
	p.t.Helper()
	found, err := os.FindProcess(int(p.stdout.number()))
	check(p.t, err)
	p.t.Cleanup(func() { _ = found.Kill() })
	return found.Pid
}

func awaitEnd(t *testing.T, pid int) {
	t.Helper()
	eventually(t, func() error {
		if running(pid) {
			return errors.New("the process is still running")
		}
		return nil
	})
}

func TestOtherGroupsAreSignalledAndWaitedFor(t *testing.T) {
	forEachStray(t, func(t *testing.T, script string) {
		s := newSite(t, testserver.Etcd)
		p := s.start("lock", "/job", "--", "bash", "-c", "echo $$; "+script, "bash", stubborn)
		child := p.descendant()
		p.descendant()
		p.signal(syscall.SIGTERM).stdout.await("asked to stop")
		awaitEnd(t, child)
		s.start("lock", "--no-wait", "/job", "--", "true").wantExit(exitBusy)
		p.finish("\n").wantExit(143)
	})
}

func TestOtherGroupsAreKilledOnALoss(t *testing.T) {
	forEachStray(t, func(t *testing.T, script string) {
		s := newSite(t, testserver.Etcd)
		p := s.start("elect", "/job", "--", "bash", "-c", "echo $COORD_FENCING_TOKEN; "+script, "bash", `trap "" TERM; echo $$; read line <&3`)
		token, stray := p.stdout.number(), p.descendant()
		check(t, s.server.DeleteEntry(t.Context(), s.namespace, "/job", token))
		p.stderr.await("standing again")
		if running(stray) {
			t.Error("coord stands again, and the last term's work is still running")
		}
	})
}

func TestOtherGroupsDieWithCoord(t *testing.T) {
	forEachStray(t, func(t *testing.T, script string) {
		p := start(t, inMemory, "lock", "/job", "--", "bash", "-c", script, "bash", `trap "" HUP; echo $$; exec sleep 300`)
		p.descendant()
		p.signal(syscall.SIGKILL).wantExit(137)
	})
}

func TestDaemonsAndBystandersAreLeftAlone(t *testing.T) {
	t.Parallel()
	// Each prints its id once it is in place. The first two become coord's children by exec.
	const script = `
		idle='echo $$; exec sleep 300 >/dev/null 2>&1'
		sh -c "$idle" &
		set -m; sh -c "$idle" & set +m
		exec coord lock /job -- sh -c 'echo $(setsid -f sh -c "$1"); exec sleep 300' sh "$idle"`
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		p := startProgram(t, inMemory, "bash", "-c", script)
		others := []int{p.descendant(), p.descendant(), p.descendant()}
		p.awaitSearches()
		p.signal(sig).wantExit(128 + int(sig))
		eventually(t, func() error { return guardHasEnded(p) })
		for _, pid := range others {
			if !running(pid) {
				t.Errorf("after %q to coord, process %d of %v has ended", sig, pid, others)
			}
		}
	}
}

// guard looks for the guard of a coord that led its session.
func (p *process) guard() (pid int, found bool) {
	for _, guard := range guards() {
		if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", guard.pid)); strings.Contains(string(line), fmt.Sprintf("%s\x00%d.", guardName, p.cmd.Process.Pid)) {
			return guard.pid, true
		}
	}
	return 0, false
}

func guardHasEnded(p *process) error {
	if _, found := p.guard(); found {
		return errors.New("the guard is still running")
	}
	return nil
}

// awaitSearches waits until coord has had its turn to search for the family a few times. It
// counts the guard's reads, since coord writes to the guard as often as it searches.
func (p *process) awaitSearches() {
	p.t.Helper()
	guard, _ := p.guard()
	last, changes := "", 0
	eventually(p.t, func() error {
		counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", guard))
		if check(p.t, err); string(counts) != last {
			last, changes = string(counts), changes+1
		}
		if changes < 8 {
			return errors.New("the guard gets no orders")
		}
		return nil
	})
}

func TestCtrlCReachesAGroupThatOutlivesTheChild(t *testing.T) {
	t.Parallel()
	c := openConsole(t, inMemory)
	// The job prints once the terminal has passed from the child's group to coord's.
	c.press(`coord lock /job -- bash -c 'set -m; (until [ $(cut -d" " -f8 /proc/self/stat) = $PPID ]; do sleep 0.1; done; echo alone; exec sleep 300) &'; echo code $?` + "\n")
	c.await("alone")
	c.press(ctrlC)
	c.await("code 0")
}
