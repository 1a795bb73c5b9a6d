//go:build unix

package main

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/testserver"
)

// tokenThenWait prints the token, and ends with the code that it then reads.
const tokenThenWait = `echo $COORD_FENCING_TOKEN; read code; exit $code`

// viaProxy returns a proxy to the site's server, and a URL that goes through it.
func (s site) viaProxy(params ...string) (*faultproxy.Proxy, string) {
	proxy, err := faultproxy.New(s.server.Addr())
	check(s.T, err)
	s.Cleanup(proxy.Close)
	return proxy, s.server.Kind().URL([]string{proxy.Addr()}, s.namespace, params...)
}

func TestTwoProcessesTakeTurns(t *testing.T) {
	onEachServer(t, func(s site) {
		first := s.start("lock", "/job", "--id", "first", "--", "sh", "-c", tokenThenWait)
		firstToken := first.stdout.number()
		second := s.start("lock", "/job", "--id", "second", "--", "sh", "-c", tokenThenWait)
		s.awaitLine("/job", 2)

		s.start("lock", "--no-wait", "/job", "--", "echo", "ran").wantExit(exitBusy).wantOutput("").wantMessage("locked by another owner")
		status := s.start("status", "--json", "/job").wantExit(0)
		second.wantOutput("")

		first.finish("3\n").wantExit(3)
		secondToken := second.stdout.number()
		second.finish("0\n").wantExit(0)
		if secondToken <= firstToken {
			s.Errorf("token %d followed token %d", secondToken, firstToken)
		}
		status.wantOutput(fmt.Sprintf(`[{"id":"first","token":%d,"holding":true},{"id":"second","token":%d,"holding":false}]`+"\n", firstToken, secondToken))
		s.start("status", "/job").wantExit(0).wantOutput("free\n")
	})
}

func TestWaitEndsByTimeoutOrSignal(t *testing.T) {
	onEachServer(t, func(s site) {
		s.lock("/job", "holder")
		interrupted := s.start("lock", "/job", "--", "echo", "ran")
		s.awaitLine("/job", 2)
		interrupted.signal(syscall.SIGTERM).wantExit(143).wantOutput("")
		if entries, err := s.server.Entries(s.Context(), s.namespace, "/job"); err != nil || len(entries) != 1 {
			s.Errorf("the waiter left %d entries (%v), want only the holder's", len(entries), err)
		}
		s.start("lock", "--timeout", "8", "/job", "--", "echo", "ran").wantExit(exitBusy).wantOutput("").wantMessage("after 8s")
	})
}

func TestUnreachableIsNotBusy(t *testing.T) {
	onEachServer(t, func(s site) {
		s.lock("/job", "holder")
		proxy, url := s.viaProxy()
		waiter := start(s.T, url, "lock", "--timeout", "12s", "/job", "--", "echo", "ran")
		s.awaitLine("/job", 2)
		proxy.Refuse()
		start(s.T, url, "lock", "--timeout", "1s", "/job", "--", "echo", "ran").wantExit(exitUnreachable).wantMessage(proxy.Addr())
		start(s.T, url+"?connect_timeout=1s", "status", "/job").wantExit(exitUnreachable).wantOutput("").wantMessage(proxy.Addr())
		waiter.wantExit(exitUnreachable).wantOutput("")
	})
}

func TestSignalsReachTheChild(t *testing.T) {
	onEachServer(t, func(s site) {
		p := s.start("lock", "/job", "--", "sh", "-c", `
			for sig in HUP INT QUIT USR1 USR2; do trap "echo got $sig" $sig; done
			trap 'exit 9' TERM
			echo ready
			while :; do read line; done`)
		p.stdout.await("ready")
		for name, sig := range map[string]syscall.Signal{
			"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "QUIT": syscall.SIGQUIT, "USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2,
		} {
			p.signal(sig)
			// A shell that is about to read may not run its traps until it has.
			eventually(s.T, func() error {
				fmt.Fprintln(p.stdin)
				return p.stdout.has("got " + name)
			})
		}
		p.signal(syscall.SIGTERM).finish("").wantExit(9)
	})
}

func TestCutOffHolderIsKilledBeforeARivalHolds(t *testing.T) {
	onEachServer(t, func(s site) {
		proxy, url := s.viaProxy("session_timeout=8s")
		p := start(s.T, url, "lock", "--stop-margin", "2s", "/job", "--", "sh", "-c", `
			trap '' TERM; sleep 300 &
			trap 'echo asked to stop' TERM
			echo $$
			while :; do wait; done`)
		group := int(p.stdout.number())
		proxy.Drop(faultproxy.Both)

		s.lock("/job", "rival")
		if err := syscall.Kill(-group, 0); !errors.Is(err, syscall.ESRCH) {
			s.Errorf("the rival has the lock, and the child's group is still there (%v)", err)
		}
		p.wantExit(exitLost).wantMessage(`"/job": hold lost`).stdout.await("asked to stop")
	})
}

func TestDeletedEntryEndsTheChild(t *testing.T) {
	onEachServer(t, func(s site) {
		p := s.start("lock", "/job", "--", "sh", "-c", `trap '' TERM; `+tokenThenWait)
		check(s.T, s.server.DeleteEntry(s.Context(), s.namespace, "/job", p.stdout.number()))
		p.wantExit(exitLost).wantMessage("hold lost")
	})
}

func TestElectRunsTheChildInEachTerm(t *testing.T) {
	onEachServer(t, func(s site) {
		a := s.start("elect", "/leader", "--", "sh", "-c", tokenThenWait)
		first := a.stdout.number()
		b := s.start("elect", "/leader", "--", "sh", "-c", tokenThenWait)
		s.awaitLine("/leader", 2)
		b.wantOutput("")

		check(s.T, s.server.ExpireSession(s.Context(), s.namespace, "/leader", first))
		second := b.stdout.number()
		a.stderr.await("standing again")
		s.awaitLine("/leader", 2)
		a.wantOutput(fmt.Sprintln(first))

		b.signal(syscall.SIGTERM).wantExit(143)
		third := a.stdout.number()
		a.finish("4\n").wantExit(4)
		if first >= second || second >= third {
			s.Errorf("the terms had the tokens %d, %d and %d", first, second, third)
		}
	})
}

func TestLockAndEtcdctlExcludeEachOther(t *testing.T) {
	t.Parallel()
	s, etcdctl := newSite(t, testserver.Etcd), testserver.Etcdctl.Need(t)
	stockLock := func() *process {
		return startProgram(t, "", etcdctl, "--endpoints", s.server.Addr(), "--dial-timeout", patience.String(), "lock", s.namespace+"/job")
	}
	stock := stockLock()
	stock.stdout.await("/job/")
	s.start("lock", "-n", "/job", "--", "true").wantExit(exitBusy)
	ours := s.start("lock", "/job", "--", "sh", "-c", tokenThenWait)
	s.awaitLine("/job", 2)
	ours.wantOutput("")
	stock.signal(syscall.SIGTERM).wantExit(0)
	ours.stdout.number()

	stock = stockLock()
	s.awaitLine("/job", 2)
	s.start("status", "/job").wantExit(0).stdout.await("waiting")
	stock.wantOutput("")
	ours.finish("0\n").wantExit(0)
	stock.stdout.await("/job/")
}

func TestLockOutlastsWhatTheChildLeftRunning(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Etcd)
	p := s.start("lock", "/job", "--", "sh", "-c", `exec 3<&0; read line <&3 & echo $$; exit 5`)
	child := int(p.stdout.number())
	eventually(t, func() error {
		if syscall.Kill(child, 0) == nil {
			return errors.New("the child is still running")
		}
		return nil
	})
	s.start("lock", "--timeout", "0", "/job", "--", "true").wantExit(exitBusy)
	p.finish("\n").wantExit(5)
}

func TestChildsGroupDiesWithCoord(t *testing.T) {
	t.Parallel()
	p := start(t, inMemory, "lock", "/job", "--", "sh", "-c", `trap 'echo supervised' USR1; sleep 300 & echo ready; while :; do wait; done`)
	p.stdout.await("ready")
	p.signal(syscall.SIGUSR1).stdout.await("supervised")
	check(t, syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL))
	p.wantExit(137)
}

func TestChildGetsItsArgumentsAsTheyAre(t *testing.T) {
	t.Parallel()
	start(t, inMemory, "lock", "/job/", "--", "printf", "[%s]", "two words", "", "$HOME", "*", "--help", "--", "-n").
		wantExit(0).wantOutput("[two words][][$HOME][*][--help][--][-n]")
}

func TestURLFlagWinsAndIsNotPassedOn(t *testing.T) {
	t.Parallel()
	start(t, "wrong", "lock", "--url", inMemory, "/job", "--", "sh", "-c", "echo $COORD_URL").wantExit(0).wantOutput("wrong\n")
}

func TestIgnoredHangUpStaysIgnored(t *testing.T) {
	t.Parallel()
	startProgram(t, inMemory, "nohup", binary, "lock", "/job", "--", "sh", "-c", "kill -HUP $$ $PPID; echo alive").
		wantExit(0).wantOutput("alive\n")
}
