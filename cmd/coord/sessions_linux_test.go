package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/coord/coord/rig/testserver"
)

// deaf is a script that prints its id, and that only SIGKILL ends.
const deaf = `trap "" HUP TERM; echo $$; exec sleep 300`

// forEachWrapper tries the programs that run a script in another session, and wait for it.
func forEachWrapper(t *testing.T, test func(t *testing.T, wrap func(script string) []string)) {
	t.Parallel()
	lines := []string{"setsid -w sh -c", "env -i setsid -w sh -c", "script /dev/null -qc"}
	if os.Geteuid() == 0 { // Anyone else is asked for a password. A job that stays root gets no session.
		lines = append(lines, "su -s /bin/sh nobody -c", "su -s /bin/sh -l nobody -c", "runuser -s /bin/sh nobody -c")
	} else {
		t.Log("su and runuser are left out, as they need root; setsid -w makes the same kind of session")
	}
	for _, line := range lines {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			test(t, func(script string) []string { return append(strings.Fields(line), script) })
		})
	}
}

func TestOtherSessionsDieWithCoord(t *testing.T) {
	forEachWrapper(t, func(t *testing.T, wrap func(string) []string) {
		p := start(t, inMemory, append([]string{"lock", "/job", "--"}, wrap(deaf)...)...)
		job := p.descendant()
		p.signal(syscall.SIGKILL)
		awaitEnd(t, job)
	})
}

func TestOtherSessionsAreKilledOnALoss(t *testing.T) {
	forEachWrapper(t, func(t *testing.T, wrap func(string) []string) {
		s := newSite(t, testserver.Etcd)
		for i, command := range [][]string{{"lock"}, {"elect"}, {"cron", "@every 100ms"}} {
			path := fmt.Sprint("/job", i)
			p := s.start(slices.Concat(command, []string{path, "--"}, wrap(deaf))...)
			job := p.descendant()
			ctx, session := s.open()
			line, err := session.Mutex(path).Participants(ctx)
			check(t, err)
			check(t, session.Evict(ctx, path, line[0].Token))
			if p.stderr.await("hold lost"); running(job) {
				t.Errorf("%s has given the lock up, and its job is still running", command[0])
			}
			_ = p.cmd.Process.Kill() // Only lock ends by itself.
		}
	})
}

func TestAJobThatOutlivesItsParentKeepsTheLock(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(p *process, parent int){
		"coord passes SIGTERM on": func(p *process, _ int) { p.signal(syscall.SIGTERM) },
		"another sends it": func(p *process, parent int) {
			p.awaitSearches()
			check(p.t, syscall.Kill(parent, syscall.SIGTERM))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, testserver.Etcd)
			p := s.start("lock", "/job", "--", "env", "-i", "setsid", "-w", "sh", "-c", "echo $PPID; "+deaf)
			parent, job := p.descendant(), p.descendant()
			end(p, parent)
			awaitEnd(t, parent)
			s.start("lock", "--no-wait", "/job", "--", "true").wantExit(exitBusy)
			p.signal(syscall.SIGKILL)
			awaitEnd(t, job)
		})
	}
}

func TestAnOrphanWithNoEnvironmentDiesWithCoord(t *testing.T) {
	t.Parallel()
	p := start(t, inMemory, "lock", "/job", "--", "sh", "-c", `(env -i timeout 300 sh -c "$1" &); exec sleep 300`, "sh", deaf)
	job := p.descendant()
	p.awaitSearches()
	p.signal(syscall.SIGKILL)
	awaitEnd(t, job)
}

func TestTheGroupDiesWithCoordAndItsGuard(t *testing.T) {
	t.Parallel()
	p := start(t, inMemory, "lock", "/job", "--", "sh", "-c", `sh -c "$1" & wait`, "sh", deaf)
	job := p.descendant()
	p.awaitSearches()
	guard, found := p.guard()
	if !found {
		t.Fatal("there is no guard")
	}
	check(t, syscall.Kill(guard, syscall.SIGKILL))
	awaitEnd(t, guard)
	p.signal(syscall.SIGKILL)
	awaitEnd(t, job)
}

func TestAFrozenHoldersJobIsKilledBeforeARivalHolds(t *testing.T) {
	onEachServer(t, func(s site) {
		p := start(s.T, s.url+"?session_timeout=8s", "lock", "--stop-margin", "2s", "/job", "--", "env", "-i", "setsid", "-w", "sh", "-c", deaf)
		job := p.descendant()
		p.awaitSearches()
		p.signal(syscall.SIGSTOP)
		if s.lock("/job", "rival"); running(job) {
			s.Error("the rival has the lock, and the job is still running")
		}
		p.signal(syscall.SIGCONT).wantExit(exitLost)
	})
}

func TestADaemonIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	const script = `setsid sh -c 'echo $$; exec sleep 300 >/dev/null 2>&1' & read line`
	for _, inner := range [][]string{nil, {"coord", "lock", "/b", "--"}} {
		p := start(t, inMemory, slices.Concat([]string{"lock", "/a", "--"}, inner, []string{"sh", "-c", script})...)
		daemon := p.descendant()
		p.awaitSearches()
		if p.finish("\n").wantExit(0); !running(daemon) {
			t.Error("the daemon has ended")
		}
	}
}
