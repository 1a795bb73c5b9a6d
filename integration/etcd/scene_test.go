package etcd

import (
	"context"
	"log/slog"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { fixture.Main(m) }

var versions = []testserver.Kind{testserver.Etcd, testserver.Etcd34}

// A scene is a fixture with a stock client.
type scene struct {
	*fixture.Fixture
	operator *clientv3.Client
}

func newScene(t *testing.T, server *testserver.Server) *scene {
	f := fixture.New(t, server, time.Minute)
	return &scene{f, f.EtcdClient()}
}

// proxy starts a grpc-proxy, and returns its address as a list of hosts.
func (s *scene) proxy(endpoints ...string) []string {
	return []string{testserver.NewEtcdProxy(s, s.Server.Kind(), endpoints...)}
}

// openLease opens a lease that nothing renews but the test.
func (s *scene) openLease(hosts []string, timeout time.Duration) driver.Lease {
	d, _ := driver.Lookup("etcd")
	conn, err := d.Connect(driver.Config{Hosts: hosts, Namespace: s.Namespace, SessionTimeout: timeout, Logger: slog.New(slog.DiscardHandler)})
	s.Must(err)
	s.Cleanup(func() { _ = conn.Close() })
	lease, err := conn.OpenLease(s.Ctx, func(error) {})
	s.Must(err)
	return lease
}

// queue starts to wait for a lock that one other holds, and returns once it is in line.
func (s *scene) queue(session coord.Session, path string) <-chan error {
	result := make(chan error, 1)
	s.Go(func() { result <- fixture.ErrOf(session.Mutex(path).Lock(s.Ctx)) })
	s.AwaitEntries(path, 2)
	return result
}

func (s *scene) within(d time.Duration) context.Context { return s.Within(d).Ctx }
