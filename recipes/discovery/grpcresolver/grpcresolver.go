// Package grpcresolver lets a gRPC client find its servers in a [discovery.Registry]. The
// target "coord:///billing" stands for the instances of the service "billing".
//
// gRPC sends every call to one server, unless the client's service config names a policy
// such as round_robin.
package grpcresolver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/resolver"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/recipes/discovery"
)

const scheme = "coord"

// linger is how long the last addresses stay once a service has none. An instance is absent
// for a moment while its id is taken over, and an empty list would fail calls meanwhile.
const linger = 10 * time.Second

// An Option configures a resolver.
type Option func(*builder)

// WithAddress sets the function that gives an instance's host:port, or "" to leave it out.
// It hears only of instances that are in service. By default that is Address with Port. A
// client with TLS prefers SSLPort, and every client prefers grpc-spring's metadata "gRPC_port".
func WithAddress(address func(discovery.Instance) string) Option {
	return func(b *builder) { b.address = address }
}

// New returns a resolver for grpc.WithResolvers. It leaves out the instances that are
// disabled, and those that Spring Cloud has marked as out of service. Through an outage it
// keeps its addresses, as [discovery.Registry.Watch] does. When the last instance has gone, its
// address stays for ten seconds more.
//
// gRPC drops the addresses of a client that is idle, and in an outage cannot get them
// again. grpc.WithIdleTimeout(0) prevents that.
func New(registry *discovery.Registry, opts ...Option) resolver.Builder {
	return builder{registry: registry, opts: slices.Clone(opts)}
}

type builder struct {
	registry *discovery.Registry
	opts     []Option
	address  func(discovery.Instance) string
}

func (builder) Scheme() string { return scheme }

func (b builder) Build(target resolver.Target, client resolver.ClientConn, settings resolver.BuildOptions) (resolver.Resolver, error) {
	switch {
	case b.registry == nil:
		return nil, fmt.Errorf("%w: the registry is nil", coord.ErrInvalid)
	case target.URL.Host != "" || target.URL.RawQuery != "" || target.Endpoint() == "":
		return nil, fmt.Errorf("%w: the target %q is not of the form %s:///service", coord.ErrInvalid, target.URL.Redacted(), scheme)
	}
	for _, opt := range b.opts {
		if opt == nil {
			return nil, fmt.Errorf("%w: an option is nil", coord.ErrInvalid)
		}
		opt(&b)
	}
	if b.address == nil {
		creds := settings.DialCreds
		if settings.CredsBundle != nil {
			creds = settings.CredsBundle.TransportCredentials()
		}
		secure := creds != nil && creds.Info().SecurityProtocol == "tls"
		b.address = func(in discovery.Instance) string { return hostPort(in, secure) }
	}

	ctx, cancel := context.WithCancel(context.Background())
	w := &watcher{cancel: cancel}
	lists := make(chan []string)
	w.running.Go(func() { b.follow(ctx, target.Endpoint(), lists, client) })
	w.running.Go(func() { deliver(ctx, lists, client) })
	return w, nil
}

// follow sends the service's addresses whenever its instances change.
func (b builder) follow(ctx context.Context, service string, lists chan<- []string, client resolver.ClientConn) {
	for {
		for instances, err := range b.registry.Watch(ctx, service) {
			if err != nil {
				client.ReportError(err) // gRPC goes on with the addresses that it has.
				if errors.Is(err, coord.ErrClosed) || errors.Is(err, coord.ErrInvalid) {
					return
				}
				break
			}
			select {
			case lists <- b.addresses(instances):
			case <-ctx.Done():
			}
		}
		if wait.Sleep(ctx, time.Second) != nil { // A server that has refused may think better of it.
			return
		}
	}
}

func (b builder) addresses(instances []discovery.Instance) (addresses []string) {
	for _, in := range instances {
		if !inService(in) {
			continue
		}
		if address := b.address(in); address != "" {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses) // A crashed instance may linger at its successor's address.
}

// deliver passes lists on to gRPC. An empty one waits, if it follows one that was not.
func deliver(ctx context.Context, lists <-chan []string, client resolver.ClientConn) {
	var given []string
	var lingered <-chan time.Time
	for {
		select {
		case list := <-lists:
			if len(list) == 0 && len(given) > 0 {
				if lingered == nil {
					lingered = time.After(linger)
				}
				continue
			}
			given = list
		case <-lingered:
			given = nil
		case <-ctx.Done():
			return
		}
		lingered = nil
		var state resolver.State
		for _, address := range given {
			state.Addresses = append(state.Addresses, resolver.Address{Addr: address})
		}
		_ = client.UpdateState(state) // An error asks for another look, which a watch does not need.
	}
}

type watcher struct {
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (*watcher) ResolveNow(resolver.ResolveNowOptions) {}

func (w *watcher) Close() {
	w.cancel()
	w.running.Wait()
}
