package main

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// bindToParent makes the child die with coord, even if the guard does too. It
// also has coord adopt the child's orphans: a container may have nobody else to
// reap them, and unreaped they would keep the group alive.
func bindToParent(attr *syscall.SysProcAttr) {
	attr.Pdeathsig = syscall.SIGKILL
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

// executable names this program, even if an upgrade has replaced its file.
func executable() (string, error) { return "/proc/self/exe", nil }
