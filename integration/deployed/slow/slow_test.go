package slow

import (
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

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

func (f far) lock(path string) coord.Hold {
	f.Helper()
	hold, err := f.session.Mutex(path).Lock(f.Ctx)
	f.Must(err)
	return hold
}

// outlast waits until renewals have moved a hold's deadline by a whole timeout.
func (f far) outlast(hold coord.Hold) {
	f.Helper()
	goal := hold.Deadline().Add(f.session.Timeout())
	f.Eventually("renewals", func() bool {
		f.Must(hold.Err())
		return hold.Deadline().After(goal)
	})
}

func (f far) wantState(want coord.State) {
	f.Helper()
	if state := f.session.State(); state != want {
		f.Fatalf("the session is %v, want %v", state, want)
	}
}

// The servers start before this package's tests run side by side. A server that is
// starting takes the processor from sessions that have little time to spare.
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
	t.Parallel()
	fixture.OnEach(t, kinds, func(t *testing.T, kind testserver.Kind) {
		for name, c := range map[string]struct {
			secure bool
			hosts  int
		}{"plain": {false, 1}, "secure, three hosts": {true, 3}} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				f := openFar(t, serverOf(t, kind, c.secure), c.hosts, timeout)
				f.outlast(f.lock("/lock"))
				f.wantState(coord.Connected)
			})
		}
	})
}

// ZooKeeper's renewals count late, so it has the least time to spare.
func TestZooKeeperComesBackOnASlowLink(t *testing.T) {
	t.Parallel()
	server := testserver.SharedWith(t, testserver.ZooKeeper, testserver.Options{Secure: true})
	t.Run("with the same lease", func(t *testing.T) {
		t.Parallel()
		f := openFar(t, server, 3, 24*roundTrip)
		hold := f.lock("/lock")
		for _, proxy := range f.proxies {
			proxy.Reset()
		}
		f.outlast(hold)
		f.wantState(coord.Reconnected)
	})
	t.Run("with a new lease", func(t *testing.T) {
		t.Parallel()
		f := openFar(t, server, 1, timeout)
		lost := f.lock("/lost")
		f.proxies[0].Refuse()
		fixture.Receive(f.Fixture, lost.Context().Done(), "the lease's end")
		f.proxies[0].Heal()
		f.outlast(f.lock("/lock"))
	})
}
