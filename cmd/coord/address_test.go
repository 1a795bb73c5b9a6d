//go:build unix

package main

import (
	"net"
	"strings"
	"testing"

	"github.com/coord/coord/rig/testserver"
)

func TestTheCommandTakesPostgreSQLsKeywords(t *testing.T) {
	t.Parallel()
	host, port, _ := net.SplitHostPort(testserver.Shared(t, testserver.Postgres).Addr())
	address := "host=" + host + " port=" + port + " user=coord password='a hunter2'"
	start(t, address, "lock", "/by-keywords", "--", "echo", "ran").wantExit(0).wantOutput("ran\n")

	for message, args := range map[string][]string{
		"unknown command":     {address, "ls"},
		"PATH is a URL":       {"ls", address},
		"want a whole number": {"counter", "set", "/a", "password=hunter2 and more than fits into an error"},
		"list of settings":    {"ls", "--url", "Host=db;Database=shop;Password=hunter2"},
		"names a Unix socket": {"ls", "--url", "consul://unix:///run/consul.sock?token=hunter2"},
	} {
		if said := start(t, "", args...).wantExit(exitUsage).wantMessage(message).stderr.String(); strings.Contains(said, "hunter2") {
			t.Errorf("%q shows the password: %s", args, said)
		}
	}
}
