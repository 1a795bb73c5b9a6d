// Package fleet runs gRPC servers that register themselves, and a client that calls them all the time.
package fleet

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/coord/coord/recipes/discovery"
	"github.com/coord/coord/recipes/discovery/grpcresolver"
	"github.com/coord/coord/rig/fixture"
)

// Service is the name that the servers register under.
const Service = "api"

// A Server is one instance.
type Server struct {
	grpc_health_v1.UnimplementedHealthServer
	*discovery.Registration

	f     *fixture.Fixture
	id    string
	grpc  *grpc.Server
	calls atomic.Int64
}

// Serve starts a server on loopback, which ends with the test.
func Serve(f *fixture.Fixture, registry *discovery.Registry, id string) *Server {
	f.Helper()
	listener, err := new(net.ListenConfig).Listen(f.Ctx, "tcp", "127.0.0.1:0")
	f.Must(err)
	s := &Server{f: f, id: id, grpc: grpc.NewServer()}
	grpc_health_v1.RegisterHealthServer(s.grpc, s)
	f.Go(func() { _ = s.grpc.Serve(listener) }) // A server that is down fails its calls.
	f.Cleanup(s.grpc.Stop)
	s.Registration, err = registry.Register(f.Ctx, discovery.Instance{Name: Service, ID: id, Address: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port})
	f.Must(err)
	return s
}

// Check is the call. It takes a moment, so that some are under way whenever a server stops.
func (s *Server) Check(context.Context, *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	s.calls.Add(1)
	time.Sleep(10 * time.Millisecond)
	return new(grpc_health_v1.HealthCheckResponse), nil
}

// AwaitCalls waits for the server to get more calls than can have been on their way to it.
func (s *Server) AwaitCalls() {
	s.f.Helper()
	before := s.calls.Load()
	s.f.Eventually("calls to reach "+s.id, func() bool { return s.calls.Load() > before+callers })
}

// Drain leaves the registry, and then finishes the calls in hand.
func (s *Server) Drain() {
	s.f.Must(s.Close())
	s.grpc.GracefulStop()
}

const callers = 4

// Call keeps calling the service, with no retries and no waiting for a server. A call that
// fails, fails the test. stop waits for those under way, and returns how many there were in all.
func Call(f *fixture.Fixture, registry *discovery.Registry) (stop func() int64) {
	f.Helper()
	conn, err := grpc.NewClient("coord:///"+Service,
		grpc.WithResolvers(grpcresolver.New(registry)),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"round_robin":{}}]}`),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	f.Must(err)
	var calls atomic.Int64
	var stopped atomic.Bool
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			for !stopped.Load() {
				n := calls.Add(1)
				if _, err := grpc_health_v1.NewHealthClient(conn).Check(f.Ctx, new(grpc_health_v1.HealthCheckRequest)); err != nil {
					f.Errorf("call %d: %v", n, err)
					return
				}
			}
		})
	}
	stop = sync.OnceValue(func() int64 {
		stopped.Store(true)
		running.Wait()
		_ = conn.Close()
		return calls.Load()
	})
	f.Cleanup(func() { stop() })
	return stop
}
