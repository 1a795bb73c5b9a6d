//go:build unix

package moves

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/coord/coord/move"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/stepper"
)

// With this set, the test binary is a worker or a switch.
const roleVariable = "COORD_TEST_ROLE"

func TestMain(m *testing.M) {
	var err error
	switch os.Getenv(roleVariable) {
	case "worker":
		err = work(os.Args[1], os.Args[2])
	case "switch":
		err = switchByStep(os.Args[1], os.Args[2])
	default:
		fixture.Main(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, os.Getenv(roleVariable)+":", err)
		os.Exit(1)
	}
}

// now reads the clock that the machine's processes share.
func now() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // Every such system has it.
	return time.Duration(t.Nano())
}

var output sync.Mutex

func tell(e event) {
	output.Lock()
	defer output.Unlock()
	_ = json.NewEncoder(os.Stdout).Encode(e) // If the test has gone, so does the input.
}

// switchByStep tells of each step, and waits for a line of input before it goes on.
func switchByStep(from, to string) error {
	var turn sync.Mutex
	input := bufio.NewScanner(os.Stdin)
	s := &stepper.Stepper{At: func(step string) error {
		turn.Lock()
		defer turn.Unlock()
		tell(event{Kind: stepped, Text: step})
		input.Scan()
		return nil
	}}
	_, err := s.Move(from, to).Switch(atShortNotice(context.Background()), move.Options{})
	if err != nil {
		tell(event{Kind: gaveUp, Text: err.Error()})
	}
	return nil
}

// A process is the test binary in a role.
type process struct {
	*os.Process
	input io.WriteCloser
	ended chan struct{} // closed after its last event, which sets the next
	err   error
}

func startProcess(f *fixture.Fixture, role string, hear func(*process, event), args ...string) *process {
	f.Helper()
	self, err := os.Executable()
	f.Must(err)
	cmd := exec.Command(self, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	input, err := cmd.StdinPipe()
	f.Must(err)
	events, err := cmd.StdoutPipe()
	f.Must(err)
	f.Must(cmd.Start())
	p := &process{Process: cmd.Process, input: input, ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		for decoder := json.NewDecoder(events); ; {
			var e event
			if decoder.Decode(&e) != nil {
				break
			}
			hear(p, e)
		}
		p.err = cmd.Wait()
	}()
	f.Cleanup(func() {
		p.signal(syscall.SIGKILL)
		<-p.ended
	})
	return p
}

// signal does nothing to a process that has ended.
func (p *process) signal(sig syscall.Signal) { _ = p.Signal(sig) }
