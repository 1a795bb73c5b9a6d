package sessions

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

const roundTrip, timeout = 300 * time.Millisecond, 3 * time.Second

// A far session reaches its server through slow proxies, one for each host of its URL.
type far struct {
	*fixture.Fixture
	session coord.Session
	proxies []*faultproxy.Proxy
}

func openFar(t *testing.T, server *testserver.Server, hosts int, timeout time.Duration) far {
	f := far{Fixture: fixture.New(t, server, time.Minute)}
	var addrs []string
	for range hosts {
		proxy := fixture.Proxy(t, server.Addr())
		proxy.Delay(roundTrip / 2)
		f.proxies, addrs = append(f.proxies, proxy), append(addrs, proxy.Addr())
	}
	f.Must(f.OpenURL(f.urlAt(server.Addrs())).Close()) // A server's first session is slow for other reasons.
	f.session = f.OpenURL(f.urlAt(addrs), coord.WithSessionTimeout(timeout))
	return f
}

// urlAt has all that a secure server asks for.
func (f far) urlAt(addrs []string) string {
	address, c := f.Server.URLAt(addrs, f.Namespace), f.Server.Credentials()
	if c.CAFile == "" || strings.Contains(address, "?") { // It needs nothing, or has it.
		return address
	}
	params := url.Values{"tls_ca_file": {c.CAFile}, "tls_cert_file": {c.CertFile}, "tls_key_file": {c.KeyFile}}
	if strings.HasPrefix(address, "consul") {
		params.Set("token", c.Token)
	} else {
		address = strings.Replace(address, "://", "://"+c.User+":"+c.Password+"@", 1)
	}
	return address + "?" + params.Encode()
}

func (f far) wantState(want coord.State) {
	f.Helper()
	if state := f.session.State(); state != want {
		f.Fatalf("the session is %v, want %v", state, want)
	}
}

// A session on a slow link has little time to spare. So these tests are not parallel, and
// their servers start first, since a server that is starting takes the processor.
func TestANewLeaseIsKeptOnASlowLink(t *testing.T) {
	kinds := append(testserver.Kinds(), testserver.Postgres, testserver.Kubernetes)
	serverOf := func(t *testing.T, kind testserver.Kind, secure bool) *testserver.Server {
		return testserver.SharedWith(t, kind, testserver.Options{Secure: secure && kind != testserver.Kubernetes})
	}
	t.Run("start", func(t *testing.T) {
		fixture.OnEach(t, kinds, func(t *testing.T, kind testserver.Kind) {
			serverOf(t, kind, false)
			serverOf(t, kind, true)
		})
	})
	fixture.OnEach(t, kinds, func(t *testing.T, kind testserver.Kind) {
		for name, c := range map[string]struct {
			secure bool
			hosts  int
		}{"plain": {false, 1}, "secure, three hosts": {true, 3}} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				f := openFar(t, serverOf(t, kind, c.secure), c.hosts, timeout)
				f.Outlast(f.Lock(f.session, "/lock"), f.session.Timeout())
				f.wantState(coord.Connected)
			})
		}
	})
}

// ZooKeeper's renewals count late, so it has the least time to spare.
func TestZooKeeperComesBackOnASlowLink(t *testing.T) {
	server := testserver.SharedWith(t, testserver.ZooKeeper, testserver.Options{Secure: true})
	t.Run("with the same lease", func(t *testing.T) {
		t.Parallel()
		f := openFar(t, server, 3, 24*roundTrip)
		hold := f.Lock(f.session, "/lock")
		for _, proxy := range f.proxies {
			proxy.Reset()
		}
		f.Outlast(hold, f.session.Timeout())
		f.wantState(coord.Reconnected)
	})
	t.Run("with a new lease", func(t *testing.T) {
		t.Parallel()
		f := openFar(t, server, 1, timeout)
		lost := f.Lock(f.session, "/lost")
		f.proxies[0].Refuse()
		fixture.Receive(f.Fixture, lost.Context().Done(), "the lease's end")
		f.proxies[0].Heal()
		f.Outlast(f.Lock(f.session, "/lock"), f.session.Timeout())
	})
}
