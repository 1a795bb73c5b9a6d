package etcd

import (
	"fmt"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/etcd"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// borrow returns a stock client that is connected to each of some hosts, and so
// would go on sending to one that falls silent.
func (s *scene) borrow(count int) (*clientv3.Client, []*faultproxy.Proxy) {
	var hosts []*faultproxy.Proxy
	config := s.Server.EtcdConfig()
	config.Endpoints = nil
	for range count {
		host := fixture.Proxy(s, s.Server.Addr())
		hosts, config.Endpoints = append(hosts, host), append(config.Endpoints, host.Addr())
	}
	client, err := clientv3.New(config)
	s.Must(err)
	s.Cleanup(func() { _ = client.Close() })
	s.Eventually("a call to each host", func() bool {
		s.Must(fixture.ErrOf(client.Get(s.Ctx, "any")))
		return !slices.ContainsFunc(hosts, func(host *faultproxy.Proxy) bool { return host.Stats().RequestBytes < 200 })
	})
	return client, hosts
}

func TestABorrowedClientOpensPastSilentHosts(t *testing.T) {
	for _, count := range []int{3, 5} {
		t.Run(fmt.Sprint(count, " hosts"), func(t *testing.T) {
			s := newScene(t, testserver.Shared(t, testserver.Etcd))
			client, hosts := s.borrow(count)
			for _, host := range hosts[:count/2] {
				host.Drop(faultproxy.Both)
			}
			for range 3 * count {
				session := s.Within(time.Second).OpenDriver(etcd.FromClient(client))
				s.Must(s.Lock(session, "/lock").Release())
				s.Must(session.Close())
			}
		})
	}
}

func TestABorrowedClientsHoldsOutlastSilentHosts(t *testing.T) {
	t.Parallel()
	const timeout = 6 * time.Second
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	client, hosts := s.borrow(5)
	var holds []coord.Hold
	for i := range 20 { // Some will be on each host.
		holds = append(holds, s.Lock(s.OpenDriver(etcd.FromClient(client), coord.WithSessionTimeout(timeout)), fmt.Sprint("/lock", i)))
	}
	hosts[0].Drop(faultproxy.Both)
	hosts[1].Drop(faultproxy.Both)
	safe := time.Now().Add(2 * timeout)
	for _, hold := range holds {
		s.Outlast(hold, safe.Sub(hold.Deadline()))
		s.Must(hold.Release())
	}
}

// Such a host accepts connections and has no answer, or has none that will do.
func TestOpenPassesOverAHostThatIsCutOff(t *testing.T) {
	s := newScene(t, testserver.Shared(t, testserver.Etcd))
	behind := fixture.Proxy(t, s.Server.Addr())
	hosts := append(s.proxy(behind.Addr()), s.Server.Addr(), s.Server.Addr())
	behind.Drop(faultproxy.Both)
	for range 12 {
		s.Must(s.Within(time.Second).OpenAt(hosts).Close())
	}
}

func TestOpenPassesOverAMemberThatIsCutOff(t *testing.T) {
	s := newScene(t, testserver.New(t, testserver.Etcd, testserver.Options{Cluster: true}))
	followers, err := s.Server.Followers()
	s.Must(err)
	s.Must(followers[0].Isolate())
	for range 12 {
		s.Must(s.Within(time.Second).Open().Close())
	}
}
