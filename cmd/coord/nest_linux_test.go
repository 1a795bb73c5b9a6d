package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/coord/coord/rig/testserver"
)

func TestCronAndLockExcludeEachOther(t *testing.T) {
	onEachServer(t, func(s site) {
		holder := s.start("lock", "/job", "--id", "by hand", "--", "sh", "-c", tokenThenWait)
		before := holder.stdout.number()
		cron := s.start("cron", "@every 100ms", "/job", "--", "sh", "-c", tokenThenWait)
		cron.stderr.await(`waits for the lock, which "by hand" holds`)
		cron.wantOutput("")
		holder.finish("0\n").wantExit(0)

		token := cron.stdout.number()
		if token <= before {
			s.Errorf("token %d followed token %d", token, before)
		}
		s.start("lock", "-n", "/job", "--", "echo", "ran").wantExit(exitBusy).wantOutput("")
		s.start("status", "/job").wantExit(0).wantMatch(fmt.Sprintf(`STATE.*\nholding +%d +.*:%d\n`, token, cron.cmd.Process.Pid))
	})
}

func TestCronNamesBothSchedules(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Etcd)
	first := s.startCron()
	first.nextTick()
	second := s.start("cron", "* * * * * *", "/job", "--", "sh", "-c", "echo $COORD_TICK")
	second.stderr.await(`"* * * * * *" waits until every replica of "@every 100ms" has stopped`)
	second.wantOutput("")
	first.signal(syscall.SIGTERM).stderr.await("stopping once")
	first.endJob("0").wantExit(0)
	second.nextTick()
}

func TestALockInsideAHolderOfItsPathGoesAhead(t *testing.T) {
	onEachServer(t, func(s site) {
		const inner = `echo $COORD_FENCING_TOKEN; env -i PATH="$PATH" COORD_URL="$COORD_URL" setsid -w ` +
			`coord lock $0 -- coord elect $0 -- sh -c 'echo $COORD_FENCING_TOKEN; read line'`
		for i, outer := range [][]string{{"lock"}, {"elect", "--id", "leader"}, {"cron", "@every 100ms"}} {
			path := fmt.Sprint("/job", i)
			p := s.start(slices.Concat(outer, []string{path, "--", "sh", "-c", inner, path})...)
			if outside, inside := p.stdout.number(), p.stdout.number(); inside != outside {
				s.Errorf("inside %s with the token %d, the token is %d", outer[0], outside, inside)
			}
			s.start("lock", "-n", path, "--", "true").wantExit(exitBusy)
			p.signal(syscall.SIGKILL).wantExit(137)
		}
	})
}

func TestLocksInsideOneHolderExcludeEachOther(t *testing.T) {
	t.Parallel()
	newSite(t, testserver.Etcd).start("lock", "/job", "--", "sh", "-c",
		`coord lock /job -- sh -c 'echo held; exec sleep 300' | { read line; coord lock -n /job -- true; echo $?; kill 0; }`).
		wantExit(143).wantOutput(fmt.Sprintln(exitBusy))
}

func TestALockOnOtherServersIsNotInside(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Etcd)
	s.lock("/job", "same")
	start(t, inMemory, "lock", "--id", "same", "/job", "--", "coord", "lock", "-n", "--url", s.url, "/job", "--", "true").wantExit(exitBusy)
}

func TestADaemonWaitsInLine(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Etcd)
	p := s.start("lock", "/job", "--", "sh", "-c", `setsid -f sh -c 'read line; exec coord lock /job -- echo daemon'; echo $$; exec sleep 300`)
	command := p.descendant()
	p.finish("\n")
	s.awaitLine("/job", 2)
	check(t, syscall.Kill(command, syscall.SIGTERM))
	p.wantExit(143).stdout.await("daemon")
}

func TestAnInnerLockThatBecomesADaemonStaysInside(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, testserver.Etcd)
			p := start(t, s.url+"?session_timeout=8s", "lock", "--stop-margin", "2s", "/job", "--", "sh", "-c",
				`echo $$; setsid coord lock /job -- sh -c "$0" & read line`, deaf)
			parent, job := p.descendant(), p.descendant()
			p.finish("\n")
			awaitEnd(t, parent)
			p.awaitSearches()
			p.signal(sig)
			if s.lock("/job", "rival"); running(job) {
				t.Error("the rival has the lock, and the job is still running")
			}
			_ = p.cmd.Process.Kill()
		})
	}
}

// The test stands for an inner coord that has its lock, and no guard yet to be found by.
func TestTheInnerLockOfADaemonIsWaitedFor(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Etcd)
	inner := s.lock("/job"+nestedSuffix, "inner")
	p := s.start("lock", "/job", "--", "sh", "-c", `setsid sh -c 'echo $$; exec sleep 300 >/dev/null 2>&1' & read line`)
	p.descendant()
	p.finish("\n")
	s.awaitLine("/job"+nestedSuffix, 2)
	check(t, inner.Release())
	p.wantExit(0)
}

func TestCronInsideAHolderOfItsPathIsRefused(t *testing.T) {
	t.Parallel()
	newSite(t, testserver.Etcd).start("lock", "/job", "--", "coord", "cron", "@daily", "/job", "--", "true").
		wantExit(exitUsage).wantMessage("give it another path")
}

// The variable stands for a coord whose processes cannot be seen, as from a container.
func TestAMarkInTheEnvironmentNamesOneHolder(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Etcd)
	token := s.lock("/job", "outer").Token()
	for m, want := range map[mark]int{
		markOf("/job", token, "outer"):   0,
		markOf("/job", token+1, "outer"): exitBusy,
		markOf("/job", token, "other"):   exitBusy,
	} {
		startProgram(t, s.url, "env", fmt.Sprint(marksVariable, "=", m, "@elsewhere"), binary, "lock", "-n", "/job", "--", "true").wantExit(want)
	}
}

func TestAnInnerLockIsLostWithTheOuterHold(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Etcd)
	outer := s.lock("/job", "outer")
	p := startProgram(t, s.url, "env", fmt.Sprint(marksVariable, "=", markOf("/job", outer.Token(), "outer"), "@elsewhere"),
		binary, "lock", "/job", "--", "sh", "-c", deaf)
	job := p.descendant()
	check(t, outer.Release())
	awaitEnd(t, job)
	p.wantExit(exitLost).wantMessage("the outer coord no longer holds it")
}

func TestTheMarkOfATickIsOfNoUseInTheNext(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Etcd)
	file := filepath.Join(t.TempDir(), "mark")
	const job = `[ -e "$0" ] || echo "${COORD_HELD%@*}" >"$0"; COORD_HELD="$(cat "$0")@elsewhere" setsid -f sh -c "$1" $PPID | cat`
	const daemon = `while [ $(cut -d" " -f4 /proc/$$/stat) != $0 ]; do kill -0 $0 || exit; sleep 0.01; done; coord lock -n /job -- true; echo $?`
	p := s.start("cron", "@every 100ms", "/job", "--", "sh", "-c", job, file, daemon)
	if first, next := p.stdout.number(), p.stdout.number(); first != 0 || next != exitBusy {
		t.Errorf("a lock with the first tick's mark ended with %d in that tick, and with %d in the next", first, next)
	}
	_ = p.cmd.Process.Kill()
}

func TestALockIsInsideUnderAnotherSplitOfNamespaceAndPath(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Etcd)
	s.start("lock", "--url", s.url+"/app", "/job", "--", "coord", "lock", "-n", "/app/job", "--", "true").wantExit(0)
	s.lock("/other/job", "same")
	s.start("lock", "--id", "same", "/app/job", "--", "coord", "lock", "-n", "/other/job", "--", "true").wantExit(exitBusy)
}
