//go:build unix

package main

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coord/coord/rig/testserver"
)

// startCron starts a replica whose job prints its tick, and ends with the code that it reads.
func (s site) startCron(flags ...string) *process {
	const job = `echo $COORD_TICK; read code; exit $code`
	return s.start(append(append([]string{"cron"}, flags...), "@every 100ms", "/job", "--", "sh", "-c", job)...)
}

func (p *process) nextTick() time.Time {
	p.t.Helper()
	tick, err := time.Parse(time.RFC3339, p.stdout.await("\n"))
	check(p.t, err)
	return tick
}

func (p *process) wantTick(want time.Time) {
	p.t.Helper()
	if got := p.nextTick(); !got.Equal(want) {
		p.t.Fatalf("the tick of %v has started, want %v", got, want)
	}
}

func (p *process) endJob(code string) *process {
	p.t.Helper()
	_, err := p.stdin.Write([]byte(code + "\n"))
	check(p.t, err)
	return p
}

func TestCronGoesOnWhereAnotherStopped(t *testing.T) {
	onEachServer(t, func(s site) {
		const interval = 100 * time.Millisecond
		a := s.startCron("--grace", "1h")
		tick := a.nextTick()
		a.endJob("3").wantTick(tick.Add(interval))
		a.stderr.await("failed: exit status 3\n")

		a.signal(syscall.SIGTERM).stderr.await("stopping once")
		a.endJob("4").wantExit(4)
		b := s.startCron("--grace", "1ns", "--catch-up", "1000000")
		b.wantTick(tick.Add(2 * interval))
		b.stderr.await("catching up")

		b.signal(syscall.SIGTERM).stderr.await("stopping once")
		b.signal(syscall.SIGTERM).wantExit(exitSignal + int(syscall.SIGTERM)).wantMessage("left to be run again")
		c := s.startCron("--grace", "1ns")
		c.wantTick(tick.Add(2 * interval))
		c.endJob("0").stderr.await("skipping")
		c.signal(syscall.SIGTERM).wantExit(exitSignal + int(syscall.SIGTERM))
	})
}

func TestCronRunsALostTickAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Etcd)
	p := s.startCron()
	tick := p.nextTick()
	ctx, session := s.open()
	line, err := session.Mutex("/job/lock").Participants(ctx)
	check(t, err)
	check(t, session.Evict(ctx, "/job/lock", line[0].Token))
	p.wantTick(tick)
	p.wantMessage("hold lost").signal(syscall.SIGHUP).wantExit(exitSignal + int(syscall.SIGHUP))
}

func TestCronEndsWithAnInterruptedCommand(t *testing.T) {
	t.Parallel()
	start(t, inMemory, "cron", "TZ=Asia/Tokyo * * * * * *", "/job", "--", "sh", "-c", `echo $COORD_FENCING_TOKEN; kill -INT $$`).
		wantExit(exitSignal + int(syscall.SIGINT)).wantMatch(`\d+\n`)
}

func TestCronSaysWhenItsNextTickIs(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ env, spec, want string }{
		{"TZ=UTC", "47 6 * * 7", " 06:47:00 +0000 (UTC)\n"},
		{"TZ=UTC", "CRON_TZ=Asia/Tokyo 47 6 * * 7", " 06:47:00 +0900 (Asia/Tokyo)\n"},
		{"TZ=Asia/Tokyo", "47 6 * * 7", " 06:47:00 +0000 (UTC); for the zone of $TZ, start SPEC with CRON_TZ=Asia/Tokyo\n"},
		{"CRON_TZ=Asia/Tokyo", "47 6 * * 7", " 06:47:00 +0000 (UTC); for the zone of $CRON_TZ, start SPEC with CRON_TZ=Asia/Tokyo\n"},
		{"TZ=Asia/Tokyo", "@every 1h", ":00:00 +0000 (UTC)\n"},
	} {
		p := startProgram(t, inMemory, "env", c.env, binary, "cron", c.spec, "/job", "--", "true")
		p.stderr.await("the next tick is on ")
		p.stderr.await(c.want)
		p.signal(syscall.SIGTERM).wantExit(exitSignal + int(syscall.SIGTERM))
	}
}

func TestCatchUpIsDecimal(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{"010": "10", "08": "8", "  24  ": "24", "0x10": "", "1_0": "", "1e3": "", "99999999999999999999": ""} {
		flags := new(app).cronCommand().Flags()
		var got string
		if err := flags.Set("catch-up", text); err == nil {
			got = flags.Lookup("catch-up").Value.String()
		}
		if got != want {
			t.Errorf("--catch-up %q is read as %q, want %q", text, got, want)
		}
	}
}

func TestTimeZonesAreBuiltIn(t *testing.T) {
	t.Parallel()
	linked, err := exec.Command("go", "list", "-deps", ".").Output()
	if check(t, err); !strings.Contains(string(linked), "\ntime/tzdata\n") {
		t.Error("the command does not link time/tzdata")
	}
}
