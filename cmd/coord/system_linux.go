package main

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// adoptOrphans keeps the child's orphans below coord. A container may also have nobody
// else to reap them, and unreaped they would keep the group alive.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// armTripwire has the kernel kill a process group when either end of a pipe is closed for the
// last time. Coord and its guard both have both ends, so that happens if both are killed. A
// parent-death signal would come too soon: it would cut the guard's way to the descendants.
func armTripwire(ends []*os.File, pgid int) {
	for _, end := range ends {
		fd := end.Fd()
		if _, err := unix.FcntlInt(fd, unix.F_SETSIG, int(syscall.SIGKILL)); err == nil { // It is only a second line of defence.
			_, _ = unix.FcntlInt(fd, unix.F_SETOWN, -pgid)
			_, _ = unix.FcntlInt(fd, unix.F_SETFL, unix.O_ASYNC)
		}
	}
}

// executable names this program, even if an upgrade has replaced its file.
func executable() (string, error) { return "/proc/self/exe", nil }
