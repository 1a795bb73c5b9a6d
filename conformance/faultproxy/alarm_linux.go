package faultproxy

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/coord/coord/internal/wait"
)

// shortWait is the longest wait that is timed exactly, and cannot be interrupted.
const shortWait = 10 * time.Millisecond

// An alarm waits for a moment. The runtime's timers can be a millisecond late on
// Linux, which would double a short delay, so it uses a timer of the kernel's.
type alarm struct {
	fd   int
	file *os.File // nil until needed
}

func (a *alarm) wait(ctx context.Context, until time.Time) {
	if d := time.Until(until); d > shortWait || d > 0 && !a.ringAfter(d) {
		_ = wait.Sleep(ctx, d)
	}
}

func (a *alarm) ringAfter(d time.Duration) bool {
	if a.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return false
		}
		a.fd, a.file = fd, os.NewFile(uintptr(fd), "timer")
	}
	if unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil) != nil {
		return false
	}
	var expirations [8]byte
	_, err := a.file.Read(expirations[:])
	return err == nil
}

func (a *alarm) close() {
	if a.file != nil {
		_ = a.file.Close()
	}
}
