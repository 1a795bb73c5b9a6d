//go:build unix

package main

import (
	"strings"
	"testing"

	"github.com/coord/coord/rig/testserver"
)

// The server is the test's own, since any other session there would remove the dead one.
func TestNoWaitGetsPastAHolderThatDiedLongAgo(t *testing.T) {
	t.Parallel()
	server := testserver.New(t, testserver.Postgres, testserver.Options{})
	s := site{t, server, "/app", server.URL("/app")}
	proxy, url := s.viaProxy("session_timeout=3s")
	dead := start(t, url, "lock", "/job", "--", "sh", "-c", tokenThenWait)
	token := dead.stdout.number()
	s.start("lock", "--no-wait", "/job", "--", "true").wantExit(exitBusy)

	proxy.Close()
	dead.wantExit(exitLost)
	check(t, server.SQL(t.Context(), testserver.Account, "UPDATE coord.leases SET renewed = renewed - interval '1 day'"))
	s.awaitLine("/job", 1)
	next := s.start("lock", "--no-wait", "/job", "--", "sh", "-c", "echo $COORD_FENCING_TOKEN").wantExit(0).stdout.number()
	if next <= token {
		t.Errorf("token %d followed token %d", next, token)
	}
}

func TestTheSchemaLetsARoleInThatMayNotCreateOne(t *testing.T) {
	t.Parallel()
	server := testserver.New(t, testserver.Postgres, testserver.Options{})
	check(t, server.SQL(t.Context(), testserver.Account, `CREATE ROLE "night's ""Shift""" LOGIN`))
	url := strings.Replace(server.URL("/app"), "//"+testserver.Account+":", "//night's%20%22Shift%22:", 1)
	start(t, url, "lock", "/job", "--", "true").wantExit(exitDenied).wantMessage("coord schema ROLE")

	sql := start(t, "", "schema", `night's "Shift"`).wantExit(0).stdout.String()
	for range 2 {
		check(t, server.SQL(t.Context(), testserver.Account, sql))
	}
	start(t, url, "lock", "/job", "--", "echo", "ran").wantExit(0).wantOutput("ran\n")
	start(t, "", "schema", "").wantExit(exitUsage)
}

func TestALockSaysWhyItWaitsOnACopyOfTheSchema(t *testing.T) {
	t.Parallel()
	server := testserver.New(t, testserver.Postgres, testserver.Options{})
	start(t, server.URL("/app"), "lock", "/job", "--", "true").wantExit(0)
	load, err := server.Dump("--schema-only")
	check(t, err)
	check(t, load("copy"))

	waiter := start(t, strings.Replace(server.URL("/app"), "/"+testserver.Account+"/", "/copy/", 1), "lock", "/job", "--", "true")
	waiter.stderr.await("may have lost commits")
	check(t, server.SQL(t.Context(), "copy", "CALL coord.close_lease('forgotten')"))
	waiter.wantExit(0).wantMessage("(wait: 30s)")
}
