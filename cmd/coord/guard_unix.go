//go:build unix

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

const guardName = "__guard"

// A guard is a second coord process that kills the child's group and family if coord cannot.
// It learns of coord's death from the end of a pipe, and of a frozen coord from its silence.
type guard struct {
	cmd      *exec.Cmd
	pipe     *os.File
	tripwire []*os.File
	report   bytes.Buffer // the guard's output, which it writes before it kills
}

// orders are one line to the guard, and replace those before.
type orders struct {
	Coord   int           // its process id
	Group   int           // the child's, or zero once that has ended
	Members []string      // of the family
	KillAt  time.Duration // by systemClock
}

// systemClock reads a clock that is never set, and that all processes share.
func systemClock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Every system has this clock.
	return time.Duration(now.Nano())
}

// startGuard shows the mark in the guard's arguments, for a coord within the family to find.
func startGuard(tag string, m mark) (*guard, error) {
	self, err := executable()
	if err != nil {
		return nil, err
	}
	input, pipe, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	r, w, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, pipe.Close())
	}
	g := &guard{pipe: pipe, tripwire: []*os.File{r, w}}
	g.cmd = &exec.Cmd{
		Path:        self,
		Args:        []string{"coord", guardName, tag, string(m)},
		Stdin:       input,
		Stdout:      &g.report,
		ExtraFiles:  g.tripwire,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // out of reach of signals to coord's group
	}
	if err := g.cmd.Start(); err != nil {
		g.closeFiles()
		return nil, err
	}
	return g, nil
}

// tell does not wait long for a guard that has stopped reading.
func (g *guard) tell(o orders) {
	_ = g.pipe.SetWriteDeadline(time.Now().Add(time.Second))
	_ = json.NewEncoder(g.pipe).Encode(o)
}

// dismiss ends the guard, and reports whether it had set about killing.
func (g *guard) dismiss() (struck bool) {
	_ = g.cmd.Process.Kill()
	_ = g.cmd.Wait()
	g.closeFiles()
	return g.report.Len() > 0
}

func (g *guard) closeFiles() {
	for _, file := range append(g.tripwire, g.pipe) {
		_ = file.Close()
	}
}

func internalCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:    guardName,
		Hidden: true,
		Args:   cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			signal.Ignore(endingSignals...)
			signal.Ignore(syscall.SIGPIPE) // A dead coord reads no report.
			last := awaitFailure(os.Stdin)
			_, _ = os.Stdout.WriteString("killing\n")
			killFamily(args[0], last) // First, while the group still leads to its descendants.
			if last.Group <= 1 {
				return nil
			}
			return signalGroups(syscall.SIGKILL, last.Group)
		},
	}}
}

// awaitFailure returns the last orders, once coord has died or has let their time come.
func awaitFailure(pipe io.Reader) (last orders) {
	news := make(chan orders)
	go func() { // It ends with the process.
		defer close(news)
		lines := bufio.NewScanner(pipe)
		for lines.Buffer(nil, math.MaxInt); lines.Scan(); {
			var o orders
			if json.Unmarshal(lines.Bytes(), &o) == nil { // A write may have been cut short.
				news <- o
			}
		}
	}()
	var due <-chan time.Time
	for {
		select {
		case o, alive := <-news:
			if !alive {
				return last
			}
			last, due = o, time.After(o.KillAt-systemClock())
		case <-due:
			return last
		}
	}
}
