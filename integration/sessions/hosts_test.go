package sessions

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// A scene has several hosts, each a proxy to the same server.
type scene struct {
	*fixture.Fixture
	hosts []*faultproxy.Proxy
	addrs []string
}

func newScene(t *testing.T, server *testserver.Server, hosts int) *scene {
	s := &scene{Fixture: fixture.New(t, server, 2*time.Minute)}
	for range hosts {
		proxy := fixture.Proxy(t, s.Server.Addr())
		s.hosts, s.addrs = append(s.hosts, proxy), append(s.addrs, proxy.Addr())
	}
	return s
}

func silence(host *faultproxy.Proxy) { host.Drop(faultproxy.Both) }

func TestOpenWithinASecond(t *testing.T) {
	faults := map[string]func(*faultproxy.Proxy){"silent": silence, "dead": (*faultproxy.Proxy).Refuse}
	fixture.OnEach(t, append(testserver.Kinds(), testserver.Postgres), func(t *testing.T, kind testserver.Kind) {
		for name, fault := range faults {
			for _, hosts := range []int{3, 5} {
				t.Run(fmt.Sprint(name, " of ", hosts), func(t *testing.T) {
					s := newScene(t, testserver.Shared(t, kind), hosts)
					s.Open() // A server's first session is slow.
					for _, host := range s.hosts[:hosts/2] {
						fault(host)
					}
					// A driver may take the hosts in the order given, or at random.
					for i := range 2 * hosts {
						s.openWithinASecond(slices.Concat(s.addrs[i%hosts:], s.addrs[:i%hosts]))
					}
				})
			}
		}
	})
}

func (s *scene) openWithinASecond(addrs []string) {
	ctx, cancel := context.WithTimeout(s.Ctx, time.Second)
	defer cancel()
	session, err := coord.Open(ctx, s.Server.Kind().URL(addrs, s.Namespace))
	s.Must(err)
	hold, err := session.Mutex("/lock").Lock(s.Ctx)
	s.Must(err)
	s.Must(hold.Release())
	s.Must(session.Close())
}

// The host in use falls silent, and of five one more: whichever the driver would try next.
func TestAHoldOutlastsSilentHosts(t *testing.T) {
	const timeout = 6 * time.Second
	fixture.OnEach(t, append(testserver.Kinds(), testserver.Postgres), func(t *testing.T, kind testserver.Kind) {
		for _, c := range []struct{ hosts, also int }{{3, 0}, {5, 1}, {5, 2}, {5, 3}, {5, 4}} {
			t.Run(fmt.Sprint(c.hosts, " hosts, also ", c.also), func(t *testing.T) {
				t.Parallel()
				s := newScene(t, testserver.Shared(t, kind), c.hosts)
				hold, err := s.OpenAt(s.addrs, coord.WithSessionTimeout(timeout)).Mutex("/lock").Lock(s.Ctx)
				s.Must(err)
				inUse := s.hostInUse()
				silence(s.hosts[inUse])
				silence(s.hosts[(inUse+c.also)%c.hosts])

				// Only a renewal that was sent after the old deadline can promise this.
				safe := time.Now().Add(2 * timeout)
				s.Eventually("a later deadline", func() bool { return hold.Err() != nil || hold.Deadline().After(safe) })
				s.Must(hold.Err())
				s.Must(hold.Release())
			})
		}
	})
}

// hostInUse returns the host that gets the next request, which is a renewal.
func (s *scene) hostInUse() (inUse int) {
	before := map[*faultproxy.Proxy]int64{}
	for _, host := range s.hosts {
		before[host] = host.Stats().RequestBytes
	}
	s.Eventually("a renewal", func() bool {
		inUse = slices.IndexFunc(s.hosts, func(host *faultproxy.Proxy) bool { return host.Stats().RequestBytes > before[host] })
		return inUse >= 0
	})
	return inUse
}
