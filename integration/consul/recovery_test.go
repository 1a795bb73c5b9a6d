package consul

import (
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/testserver"
)

// The relay plays an agent that has reached its limit: it keeps its connections, and takes no more.
func TestRenewalKeepsItsConnection(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Consul))
	full := httptest.NewServer(s.proxy)
	t.Cleanup(full.Close)
	session := s.OpenAt([]string{full.Listener.Addr().String()}, coord.WithSessionTimeout(10*time.Second))
	hold, err := session.Mutex("/lock").Lock(s.Ctx)
	s.Must(err)
	s.Must(full.Listener.Close())

	for i := range 10 { // Each needs a connection for its blocking query.
		s.Go(func() { _, _ = session.Mutex("/more/" + strconv.Itoa(i)).Lock(s.Ctx) })
	}
	renewed := time.Now().Add(session.Timeout() * 3 / 2)
	s.Eventually("several renewals", func() bool { return hold.Err() != nil || hold.Deadline().After(renewed) })
	s.Must(hold.Err())
}
