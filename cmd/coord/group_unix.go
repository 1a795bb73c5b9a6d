//go:build unix

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// pollInterval paces the checks for what the system sends no news of.
const pollInterval = 20 * time.Millisecond

// lookInterval paces the searches for the family, which cost more.
const lookInterval = 250 * time.Millisecond

// childSignals mean nothing to coord, and are passed on.
var childSignals = []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH}

// A group is the child's process group, and those that its family has made.
type group struct {
	id       int
	charge   charge
	family   *family
	guard    *guard
	terminal terminal
	news     chan os.Signal

	emptied atomic.Bool // The child's own group has ended, and id may be another's now.
	killed  atomic.Bool
	telling sync.Mutex // keeps the guard's orders in order

	// These are wait's own.
	awaited  []int // the groups that it last found
	searched time.Time
}

func startGroup(cmd *exec.Cmd, c charge) (*group, error) {
	family := newFamily(cmd, c.nested)
	guard, err := startGuard(family.tag, c.mark)
	if err != nil {
		return nil, fmt.Errorf("start the guard process: %w", err)
	}
	g := &group{charge: c, family: family, guard: guard, terminal: openTerminal(), news: make(chan os.Signal, 1)}
	// A suspended coord would renew nothing while the child ran on, so the signals
	// that suspend are caught. Unlike ignoring them, that is not inherited.
	signal.Notify(g.news, syscall.SIGCHLD, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)

	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if g.terminal.unshared() {
		cmd.SysProcAttr.Foreground, cmd.SysProcAttr.Ctty = true, int(g.terminal.Fd())
	}
	adoptOrphans()
	err = cmd.Start()
	signal.Ignore(syscall.SIGTTOU) // Lets coord take the terminal back.
	if err != nil {
		if cmd.SysProcAttr.Foreground {
			g.terminal.give(syscall.Getpgrp())
		}
		g.close()
		return nil, cannotRun(cmd.Args[0], err)
	}
	g.id = cmd.Process.Pid
	armTripwire(guard.tripwire, g.id)
	g.tellGuard()
	_ = cmd.Process.Release() // wait reaps it.
	return g, nil
}

// close reports whether the guard has struck.
func (g *group) close() bool {
	signal.Stop(g.news)
	g.terminal.pass(g.id, syscall.Getpgrp())
	_ = g.terminal.Close()
	return g.guard.dismiss()
}

// tellGuard has the guard kill when coord itself would: with a quarter of the margin left.
func (g *group) tellGuard() {
	g.telling.Lock()
	defer g.telling.Unlock()
	o := orders{Coord: os.Getpid(), Members: g.family.roll(), KillAt: systemClock()}
	o.KillAt += time.Until(g.charge.hold.Deadline()) - g.charge.margin/4
	if !g.emptied.Load() {
		o.Group = g.id
	}
	g.guard.tell(o)
}

// repeat calls f at an interval, until stop is called.
func repeat(interval time.Duration, f func()) (stop func()) {
	return inBackground(context.Background(), func(ctx context.Context) {
		for {
			select {
			case <-time.After(interval):
				f()
			case <-ctx.Done():
				return
			}
		}
	})
}

// wait returns how the child ended, once nothing is left of its group.
func (g *group) wait() (result error) {
	defer func() {
		if g.close() {
			result = errFrozen
		}
	}()
	defer repeat(lookInterval, g.family.look)()
	// A renewal may come with only the margin left, and the guard has to hear of it in time.
	defer repeat(max(min(lookInterval, g.charge.margin/4), time.Millisecond), g.tellGuard)()
	var ended, wantsTerminal bool
	for {
		// Orphans may be children of this process too, and need reaping.
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		switch {
		case pid > 0 && status.Stopped():
			switch status.StopSignal() {
			case syscall.SIGTTIN, syscall.SIGTTOU:
				wantsTerminal = true
			case syscall.SIGTSTP: // Ctrl-Z would leave the lock held and the terminal dead.
				_ = signalGroups(syscall.SIGCONT, g.own()...)
			default:
			}
		case pid == g.id && !ended:
			ended, result = true, resultOf(status)
			if wasKilled(status) {
				g.family.keepOrphans()
			}
		}
		if pid > 0 || errors.Is(err, syscall.EINTR) {
			continue
		}

		if ended && !g.remains() {
			return result
		}
		if g.killed.Load() {
			_ = g.kill() // A process may have changed groups just as they were killed.
		}
		if wantsTerminal && !g.emptied.Load() && g.terminal.pass(syscall.Getpgrp(), g.id) {
			wantsTerminal = false
			_ = signalGroups(syscall.SIGCONT, g.id)
		}
		var poll <-chan time.Time
		if ended || wantsTerminal {
			poll = time.After(pollInterval)
		}
		select {
		case <-g.news:
		case <-poll:
		}
	}
}

// remains reports whether anything is left of a child that has ended.
func (g *group) remains() bool {
	if !g.emptied.Load() {
		if groupExists(g.id) {
			return true
		}
		g.emptied.Store(true)
		g.tellGuard()
		g.terminal.pass(g.id, syscall.Getpgrp()) // Or Ctrl-C would reach nobody.
	}
	// A search costs too much to repeat at every poll.
	g.awaited = slices.DeleteFunc(g.awaited, func(id int) bool { return !groupExists(id) })
	if len(g.awaited) == 0 || time.Since(g.searched) > lookInterval { // One may have become a daemon.
		g.awaited, g.searched = g.family.groups(), time.Now()
	}
	return len(g.awaited) > 0
}

// leftDaemons reports whether coord still has children, once wait has returned.
func (*group) leftDaemons() bool {
	_, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
	return !errors.Is(err, syscall.ECHILD)
}

// wasKilled reports whether a signal ended a process, or its exit code says that of its
// child, as a shell's or timeout's does.
func wasKilled(status syscall.WaitStatus) bool {
	const timedOut, lastSignal = 124, 64
	code := status.ExitStatus()
	return status.Signaled() || code == timedOut || exitSignal < code && code <= exitSignal+lastSignal
}

func groupExists(id int) bool { return !errors.Is(syscall.Kill(-id, 0), syscall.ESRCH) }

func resultOf(status syscall.WaitStatus) error {
	switch {
	case status.Signaled():
		return signalError(status.Signal())
	case status.ExitStatus() != 0:
		return statusError(status.ExitStatus())
	}
	return nil
}

// forward passes a signal on. SIGUSR1 and SIGUSR2 go to the child alone, as they
// would kill any process that does not expect them.
func (g *group) forward(sig syscall.Signal) {
	if sig == syscall.SIGUSR1 || sig == syscall.SIGUSR2 {
		if pgid, err := syscall.Getpgid(g.id); err == nil && pgid == g.id && !g.emptied.Load() {
			_ = syscall.Kill(g.id, sig)
		}
		return
	}
	groups := g.withOwn(g.family.groupsToSignal(sig))
	g.tellGuard() // The signal may make orphans, which the guard would not find.
	_ = signalGroups(sig, groups...)
	if slices.Contains(endingSignals, os.Signal(sig)) {
		_ = signalGroups(syscall.SIGCONT, groups...) // A stopped process could not act on it.
	}
}

// kill relies on no coord within the family.
func (g *group) kill() error {
	g.killed.Store(true)
	return cmp.Or(g.family.kill(), signalGroups(syscall.SIGKILL, g.own()...))
}

// own returns the child's own process group, while there is one.
func (g *group) own() []int {
	if g.emptied.Load() {
		return nil
	}
	return []int{g.id}
}

// withOwn returns the child's own process group and some others, each once.
func (g *group) withOwn(others []int) []int {
	groups := slices.Concat(others, g.own())
	slices.Sort(groups)
	return slices.Compact(groups)
}

func signalGroups(sig syscall.Signal, groups ...int) (failed error) {
	for _, id := range groups {
		if err := syscall.Kill(-id, sig); err != nil && !errors.Is(err, syscall.ESRCH) {
			failed = err
		}
	}
	return failed
}

// dieOfInterrupt ends the process by SIGINT. A shell leaves a loop only then,
// and not for the exit code 130. It returns if the signal is ignored.
func dieOfInterrupt() {
	signal.Reset(syscall.SIGINT)
	if !signal.Ignored(syscall.SIGINT) && syscall.Kill(os.Getpid(), syscall.SIGINT) == nil {
		time.Sleep(time.Second)
	}
}
