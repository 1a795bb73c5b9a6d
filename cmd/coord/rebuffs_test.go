//go:build unix

package main

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/coord/coord/rig/testserver"
)

func TestCommandsThatRunOnRideOutA401(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Consul)
	var denying atomic.Bool
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.server.Addr()})
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if denying.Load() && !strings.HasPrefix(r.URL.Path, "/v1/session/") {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(relay.Close)
	relayed := s
	relayed.url = testserver.Consul.URL([]string{relay.Listener.Addr().String()}, s.namespace)

	leader := s.lock("/job", "leader")
	get, status, locks := relayed.start("get", "--watch", "/a"), relayed.start("status", "--watch", "/job"), relayed.start("locks", "--watch")
	elect := relayed.start("elect", "--id", "standby", "/job", "--", "sh", "-c", "echo elected; read line")
	cron := relayed.start("cron", "@every 200ms", "/tick", "--", "echo", "tick")
	get.stderr.await("there is no node")
	status.stdout.await("standby")
	locks.stdout.await("standby")
	cron.stdout.await("tick")

	denying.Store(true)
	relay.CloseClientConnections()
	for _, p := range []*process{get, status, locks, elect, cron} {
		p.stderr.await("trying again")
	}
	denying.Store(false)

	s.start("set", "/a", "after").wantExit(0)
	get.stdout.await("after")
	check(t, leader.Release())
	elect.stdout.await("elected")
	s.lock("/other", "newcomer")
	locks.stdout.await("newcomer")
	elect.finish("\n").wantExit(0)
	status.stdout.await("free")
	cron.stdout.seen = len(cron.stdout.String())
	cron.stdout.await("tick")
	s.lock("/tick", "between ticks") // During a tick, coord would exit with the command's code.
	cron.signal(syscall.SIGTERM).wantExit(exitSignal + int(syscall.SIGTERM))
}
