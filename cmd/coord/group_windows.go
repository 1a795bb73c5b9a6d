package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"unsafe"

	"github.com/spf13/cobra"
	"golang.org/x/sys/windows"
)

var childSignals []os.Signal

// A group is a job object that holds the child and its descendants. Windows
// kills them when its handle is closed, as it is when coord dies.
type group struct {
	cmd *exec.Cmd
	job *os.File // safe to close twice
}

func startGroup(cmd *exec.Cmd, _ charge) (*group, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, fmt.Errorf("create a job object: %w", err)
	}
	g := &group{cmd, os.NewFile(uintptr(job), "job")}
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
	if err := cmd.Start(); err != nil {
		return nil, cannotRun(cmd.Args[0], errors.Join(err, g.kill()))
	}
	if err := confine(job, cmd.Process); err != nil {
		return nil, fmt.Errorf("put the command in a job object: %w", errors.Join(err, cmd.Process.Kill(), g.kill()))
	}
	return g, nil
}

func confine(job windows.Handle, process *os.Process) (err error) {
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		return err
	}
	noHandle := process.WithHandle(func(handle uintptr) {
		err = windows.AssignProcessToJobObject(job, windows.Handle(handle))
	})
	return errors.Join(noHandle, err)
}

// wait returns how the child ended, and kills what it left behind.
func (g *group) wait() error {
	err := g.cmd.Wait()
	_ = g.kill()
	if exited, ok := errors.AsType[*exec.ExitError](err); ok {
		return statusError(exited.ExitCode())
	}
	return err
}

func (*group) leftDaemons() bool { return false }

// forward sends Ctrl-Break, the only request to stop that can be aimed at a group.
func (g *group) forward(syscall.Signal) {
	_ = windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, uint32(g.cmd.Process.Pid))
}

func (g *group) kill() error {
	if err := g.job.Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

func dieOfInterrupt() {}

func internalCommands() []*cobra.Command { return nil }
