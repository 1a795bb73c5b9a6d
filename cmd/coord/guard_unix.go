//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

const guardName = "__guard"

// A guard is a second coord process that kills the child's group if coord dies,
// even by SIGKILL. It learns of that from the end of a pipe.
type guard struct {
	cmd  *exec.Cmd
	pipe io.Writer
}

func startGuard() (*guard, error) {
	self, err := executable()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path:        self,
		Args:        []string{"coord", guardName},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // out of reach of signals to coord's group
	}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &guard{cmd, pipe}, cmd.Start()
}

func (g *guard) watch(pgid int) { fmt.Fprintln(g.pipe, pgid) }

func (g *guard) dismiss() {
	_ = g.cmd.Process.Kill()
	_ = g.cmd.Wait()
}

func internalCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:    guardName,
		Hidden: true,
		RunE: func(*cobra.Command, []string) error {
			signal.Ignore(endingSignals...)
			var pgid int
			if _, err := fmt.Scanln(&pgid); err != nil || pgid <= 1 {
				return err
			}
			_, _ = io.Copy(io.Discard, os.Stdin)
			return syscall.Kill(-pgid, syscall.SIGKILL)
		},
	}}
}
