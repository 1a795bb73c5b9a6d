//go:build unix

package main

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A terminal is the controlling terminal, which only its foreground process
// group can read. Without one, the file is nil and the methods do nothing.
type terminal struct{ *os.File }

func openTerminal() terminal {
	tty, _ := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	return terminal{tty}
}

func (t terminal) belongsTo(pgid int) bool {
	foreground, err := unix.IoctlGetInt(int(t.Fd()), unix.TIOCGPGRP)
	return err == nil && foreground == pgid
}

// unshared reports whether coord was typed by itself at a prompt, so that the
// child can have the terminal from the start. In a script or a pipeline the
// others keep it, and with it Ctrl-C, until the child asks for it.
func (t terminal) unshared() bool {
	return t.belongsTo(os.Getpid()) && syscall.Getpgrp() == os.Getpid() && isTerminal(os.Stdin) && isTerminal(os.Stdout)
}

func (t terminal) give(pgid int) bool {
	return unix.IoctlSetPointerInt(int(t.Fd()), unix.TIOCSPGRP, pgid) == nil
}

// pass gives the terminal to one process group, if another has it.
func (t terminal) pass(from, to int) bool { return t.belongsTo(from) && t.give(to) }
