package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"
)

// letOrdersExpire has the guard kill a job whose hold is alive. That happens to a coord which
// freezes between a renewal and its next orders, and thaws before the renewal has run out.
func (p *process) letOrdersExpire(job int) {
	p.t.Helper()
	p.awaitSearches()
	guard, _ := p.guard()
	pipe, err := os.OpenFile(fmt.Sprintf("/proc/%d/fd/0", guard), os.O_WRONLY, 0)
	check(p.t, err)
	defer pipe.Close()
	eventually(p.t, func() error {
		if !running(job) {
			return nil
		}
		err := json.NewEncoder(pipe).Encode(orders{Coord: p.cmd.Process.Pid, Group: job})
		return errors.Join(errors.New("the job is still running"), err)
	})
}

func TestAKillByTheGuardCountsAsALoss(t *testing.T) {
	t.Parallel()
	p := start(t, inMemory, "lock", "/job", "--", "sh", "-c", deaf)
	p.letOrdersExpire(p.descendant())
	p.wantExit(exitLost).wantMessage("frozen")
}

func TestATickThatTheGuardKilledRunsAgain(t *testing.T) {
	t.Parallel()
	p := start(t, inMemory, "cron", "@every 1s", "/job", "--", "sh", "-c", `date -d "$COORD_TICK" +%s; `+deaf)
	tick := p.stdout.number()
	p.letOrdersExpire(p.descendant())
	if next := p.stdout.number(); next != tick {
		t.Errorf("the tick %d was killed, and %d ran next", tick, next)
	}
	p.descendant()
	_ = p.cmd.Process.Kill()
}
