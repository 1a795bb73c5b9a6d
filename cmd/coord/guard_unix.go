//go:build unix

package main

import (
	"fmt"
	"io"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

const guardName = "__guard"

// A guard is a second coord process that kills the child's group and family if coord
// dies, even by SIGKILL. It learns of that from the end of a pipe.
type guard struct {
	cmd  *exec.Cmd
	pipe io.Writer
}

func startGuard(tag string) (*guard, error) {
	self, err := executable()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path:        self,
		Args:        []string{"coord", guardName, tag},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // out of reach of signals to coord's group
	}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &guard{cmd, pipe}, cmd.Start()
}

// watch names the child's group, or with zero says that it has ended.
func (g *guard) watch(pgid int) { fmt.Fprintln(g.pipe, pgid) }

func (g *guard) dismiss() {
	_ = g.cmd.Process.Kill()
	_ = g.cmd.Wait()
}

func internalCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:    guardName,
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			signal.Ignore(endingSignals...)
			var pgid int
			for err := error(nil); err == nil; {
				_, err = fmt.Scanln(&pgid)
			}
			killFamily(args[0], pgid) // First, while the group still leads to its descendants.
			if pgid <= 1 {
				return nil
			}
			return signalGroups(syscall.SIGKILL, pgid)
		},
	}}
}
