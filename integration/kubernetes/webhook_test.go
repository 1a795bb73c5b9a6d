package kubernetes

import (
	"context"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// While a token webhook is down, the server answers 401 to tokens that are good. The relay
// gets the server's own answer by spoiling the token of each watch.
func TestAStandbyLeadsAfterA401OnItsWatch(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Kubernetes)).apart()
	var down atomic.Bool
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: s.Server.Addr()})
	transport := &http.Transport{TLSClientConfig: s.Server.Credentials().TLSConfig()}
	transport.TLSClientConfig.Certificates = nil
	forward.Transport, forward.FlushInterval = transport, -1
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	relay := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() && r.URL.Query().Has("watch") {
			r.Header.Set("Authorization", "Bearer unknown")
		}
		forward.ServeHTTP(w, r)
	}))
	relay.EnableHTTP2 = true
	relay.StartTLS()
	t.Cleanup(transport.CloseIdleConnections)
	t.Cleanup(relay.Close)

	authority := filepath.Join(t.TempDir(), "ca.pem")
	s.Must(os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: relay.Certificate().Raw}), 0o600))
	address := url.URL{
		Scheme: "kubernetes", Host: relay.Listener.Addr().String(), Path: "/" + s.scope,
		RawQuery: url.Values{"token": {s.token}, "tls_ca_file": {authority}}.Encode() + "&" + lasting,
	}
	reported := make(chan error, 1)
	standby := s.OpenURL(address.String(), coord.WithHook(func(_ context.Context, e coord.Event) {
		if e.Kind == coord.EventTurnedAway && e.Path == "/job" {
			select {
			case reported <- e.Err:
			default:
			}
		}
	}))

	leader := s.Lock(s.open(lasting), "/job")
	down.Store(true)
	latch, err := coord.NewLeaderLatch(standby, "/job", coord.LatchConfig{})
	s.Must(err)
	defer latch.Close()
	s.WantErr(fixture.Receive(s.Fixture, reported, "a report of the 401"), coord.ErrDenied)
	down.Store(false)
	s.Must(leader.Release())
	s.Must(fixture.ErrOf(latch.Await(s.Ctx)))
}
