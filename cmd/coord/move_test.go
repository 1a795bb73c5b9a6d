//go:build unix

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coord/coord/rig/testserver"
)

func TestAMoveByTheRunbook(t *testing.T) {
	t.Parallel()
	from, to := newSite(t, testserver.ZooKeeper), newSite(t, testserver.Etcd)
	pair := from.url + " to " + to.url
	run := func(args ...string) *process { return start(t, pair, args...) }
	awaitStatus := func(text string) {
		eventually(t, func() error {
			if out := run("move", "status").wantExit(0).stdout.String(); !strings.Contains(out, text) {
				return fmt.Errorf("the status lacks %q:\n%s", text, out)
			}
			return nil
		})
	}
	from.start("set", "/config", "blue").wantExit(0)
	from.start("tokens", "raise", "--above", "5000000000000").wantExit(0).wantOutput("raised: tokens are now above 5000000000000\n")
	run("move", "switch").wantExit(exitConflict).wantMessage("no move has been started")
	run("move", "status").wantExit(0).wantOutput("stage: not started\n")
	run("move", "start").wantExit(0)
	run("move", "start").wantExit(exitConflict).wantMessage("already moving")
	to.start("get", "/config").wantExit(exitUsage).wantMessage(" to etcd://")

	straggler := from.start("lock", "/other", "--", "sh", "-c", tokenThenWait)
	straggler.stdout.number()
	holder := run("lock", "/job", "--", "sh", "-c", tokenThenWait)
	before := holder.stdout.number()
	awaitStatus("1 of 2 sessions ready")
	awaitStatus("not ready: its URL is plain")
	run("move", "status", "--json").wantExit(0).wantMatch(`\{"stage":"started","from":"zk://.*"plain":true,"ready":false.*"ready":true\}\]\}\n`)
	run("move", "switch").wantExit(exitBusy).wantMessage(fmt.Sprintf(":%d (", straggler.cmd.Process.Pid))
	straggler.finish("\n").wantExit(0)

	run("move", "switch").wantExit(0).wantMessage("catching up").wantMatch(`switched: 1 session and \d nodes? are on TO; the fleet paused for .+\n`)
	holder.wantExit(exitLost)
	run("move", "switch").wantExit(0).wantOutput("switched already: the fleet is on TO\n")
	run("move", "abort").wantExit(exitConflict).wantMessage("committed")
	awaitStatus("stage: switched")
	from.start("get", "/config").wantExit(exitUsage).wantMessage(`use the URL "etcd://`)
	to.start("get", "/config").wantExit(0).wantMatch(`blue\n?`)
	next := to.start("lock", "/job", "--", "sh", "-c", tokenThenWait)
	if after := next.stdout.number(); after <= before {
		t.Errorf("the token %d follows %d", after, before)
	}
	to.start("tokens", "raise", "--above", "9000000000000").wantExit(exitBusy).wantMessage(`"/job"`)
	next.finish("\n").wantExit(0)
}

func TestMistakesInAMove(t *testing.T) {
	t.Parallel()
	const pair = "mem://a/app to mem://b/app"
	for _, c := range []struct {
		url, args string
		code      int
		says      string
	}{
		{pair, "move", exitUsage, "COMMAND is missing"},
		{pair, "move begin", exitUsage, `"begin"`},
		{"", "move start", exitUsage, "URL is missing"},
		{"mem://a/app", "move start", exitUsage, "only one side"},
		{"mem://a/app to ", "ls /", exitUsage, "two whole URLs"},
		{"mem://a/app to zk://me:s3cr3t@b/app?acl=wrong", "ls /", exitUsage, "TO: "},
		{"mem://a to mem://b/app", "move start", exitConflict, "--allow-root"},
		{pair, "move switch --max-pause 0", exitUsage, "above zero"},
		{pair, "move start --max-skip 0", exitUsage, "above zero"},
		{pair, "tokens raise --above 5", exitUsage, "one side is wanted"},
		{"mem://a/app", "tokens raise", exitUsage, "--above is missing"},
		{"mem://a/app", "tokens raise --above 18446744073709551615", exitUsage, "the limit"},
	} {
		p := start(t, c.url, strings.Fields(c.args)...).wantExit(c.code).wantMessage(c.says)
		if strings.Contains(p.stderr.String(), "s3cr3t") {
			t.Errorf("the secret shows in %q", p.stderr.String())
		}
	}
}
