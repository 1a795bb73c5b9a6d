package consul

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A suspension would depose a leader, so one renewal must get past both hosts.
func TestSilentHostsSuspendNobody(t *testing.T) {
	t.Parallel()
	const timeout = 12 * time.Second
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	var hosts []*faultproxy.Proxy
	var addrs []string
	for range 5 {
		host := fixture.Proxy(t, s.Server.Addr())
		hosts, addrs = append(hosts, host), append(addrs, host.Addr())
	}
	session := s.OpenAt(addrs, coord.WithSessionTimeout(timeout))
	hold, err := session.Mutex("/lock").Lock(s.Ctx)
	s.Must(err)
	hosts[0].Drop(faultproxy.Both)
	hosts[1].Drop(faultproxy.Both)

	renewed := time.Now().Add(timeout)
	s.Eventually("a renewal", func() bool { return session.State() != coord.Connected || hold.Deadline().After(renewed) })
	if state := session.State(); state != coord.Connected {
		t.Fatalf("the session is %v", state)
	}
	s.Must(hold.Release())
}

// A server that is cut off from the others answers, but only after seven seconds.
func TestOpenPassesOverAHostWithoutALeader(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	var writes atomic.Int32
	s.stage(func(_ http.ResponseWriter, r *http.Request) bool {
		if bodyOf(r); r.Method != http.MethodGet {
			writes.Add(1)
		}
		<-r.Context().Done()
		return true
	})
	s.OpenAt([]string{s.addr, s.Server.Addr()}, coord.WithSessionTimeout(time.Hour), coord.WithConnectTimeout(time.Hour))
	if writes.Load() > 0 {
		t.Error("the host was asked for a session, which nobody would have ended")
	}
}
