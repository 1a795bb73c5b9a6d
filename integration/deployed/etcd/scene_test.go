package etcd

import (
	"context"
	"log/slog"
	"os"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }

var versions = []testserver.Kind{testserver.Etcd, testserver.Etcd34}

// A scene is a fixture with a stock client.
type scene struct {
	*fixture.Fixture
	operator *clientv3.Client
}

func newScene(t *testing.T, server *testserver.Server) *scene {
	operator, err := server.EtcdClient()
	fixture.Must(t, err)
	t.Cleanup(func() { _ = operator.Close() })
	return &scene{fixture.New(t, server, time.Minute), operator}
}

func sharedScene(t *testing.T) *scene { return newScene(t, testserver.Shared(t, testserver.Etcd)) }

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

func (s *scene) lock(session coord.Session, path string) coord.Hold {
	s.Helper()
	hold, err := session.Mutex(path).Lock(s.Ctx)
	s.Must(err)
	return hold
}

// queue starts to wait for a lock that one other holds, and returns once it is in line.
func (s *scene) queue(session coord.Session, path string) <-chan error {
	result := make(chan error, 1)
	s.Go(func() { result <- fixture.ErrOf(session.Mutex(path).Lock(s.Ctx)) })
	fixture.AwaitEqual(s.Fixture, "the entries of "+path, 2, func() int { return len(s.entries(path)) })
	return result
}

func (s *scene) entries(path string) []testserver.Entry {
	s.Helper()
	entries, err := s.Server.Entries(s.Ctx, s.Namespace, path)
	s.Must(err)
	return entries
}

// outlast waits until a hold has been renewed well beyond its present deadline.
func (s *scene) outlast(hold coord.Hold, by time.Duration) {
	s.Helper()
	safe := hold.Deadline().Add(by)
	s.Eventually("a later deadline", func() bool { return hold.Err() != nil || hold.Deadline().After(safe) })
	s.Must(hold.Err())
}

func (s *scene) within(d time.Duration) context.Context { return s.Within(d).Ctx }
