package testserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"
)

// Supervisor names the function that one goroutine runs for each live server
// process. A leak check passes it to goleak.IgnoreAnyFunction.
const Supervisor = "github.com/coord/coord/rig/testserver.supervise"

type process struct {
	*os.Process
	exited chan struct{}
}

// startProcess runs cmd with its output appended to logFile.
func startProcess(cmd *exec.Cmd, logFile string) (*process, error) {
	log, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(CleanEnv(), cmd.Env...)
	dieWithParent(cmd)

	started, exited := make(chan error), make(chan struct{})
	go supervise(cmd, started, exited)
	if err := <-started; err != nil {
		return nil, err
	}
	return &process{cmd.Process, exited}, nil
}

func supervise(cmd *exec.Cmd, started chan<- error, exited chan<- struct{}) {
	defer close(exited)
	// The parent-death signal follows the thread that forked, so keep that thread alive.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Start()
	started <- err
	if err == nil {
		_ = cmd.Wait() // the log says why it ended
	}
}

// CleanEnv returns the environment without the variables that configure etcd,
// Consul, PostgreSQL and their commands, so that a developer's own settings
// reach no test.
func CleanEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "ETCD") || strings.HasPrefix(variable, "CONSUL_") || strings.HasPrefix(variable, "PG")
	})
}

func (p *process) alive() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) end(signal os.Signal) error {
	if !p.alive() {
		return nil
	}
	// A Consul that has just started can miss a signal.
	const interval = 10 * time.Second
	for range patience / interval {
		if err := p.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
		select {
		case <-p.exited:
			return nil
		case <-time.After(interval):
		}
	}
	return fmt.Errorf("still running %v after signal %q", patience, signal)
}
