package roundtrips

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/coord/coord/backends/consul"
	"github.com/coord/coord/backends/etcd"
	"github.com/coord/coord/backends/zookeeper"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
)

// A trip is the requests that travel together, by name.
type trip []string

// A gate lets a client make the planned round trips and no others, so a call
// that needs one more never returns. A trip's requests are held until all have
// been made, which shows that none waits for another's reply. Renewals pass.
type gate struct {
	mu      sync.Mutex
	shut    bool
	plan    []trip
	planned time.Time
	held    []func()
	refused []string
	spent   chan struct{}
}

// allow shuts the gate to all but some trips. The channel closes when they are made.
func (g *gate) allow(trips ...trip) <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shut, g.plan, g.spent = true, slices.Clone(trips), make(chan struct{})
	g.planned = time.Now()
	return g.spent
}

func (g *gate) sincePlanned() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Since(g.planned)
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shut = false
}

// offer calls send if and when the request may go.
func (g *gate) offer(name string, send func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.shut || name == "" {
		send()
		return
	}
	if len(g.plan) == 0 || !slices.Contains(g.plan[0], name) {
		g.refused = append(g.refused, name)
		return
	}
	i := slices.Index(g.plan[0], name)
	g.plan[0], g.held = slices.Concat(g.plan[0][:i], g.plan[0][i+1:]), append(g.held, send)
	if len(g.plan[0]) > 0 {
		return
	}
	for _, send := range g.held {
		send()
	}
	if g.plan, g.held = g.plan[1:], nil; len(g.plan) == 0 {
		close(g.spent)
	}
}

func (g *gate) pass(ctx context.Context, name string) error {
	passed := make(chan struct{})
	g.offer(name, func() { close(passed) })
	select {
	case <-passed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *gate) String() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return fmt.Sprintf("requests beyond the plan: %v; trips not made: %v", g.refused, g.plan)
}

var zooKeeperRequests = map[fixture.Op]string{
	fixture.OpCreate:          "create",
	fixture.OpDelete:          "delete",
	fixture.OpExists:          "exists",
	fixture.OpGetData:         "getData",
	fixture.OpSync:            "sync",
	fixture.OpGetChildren:     "getChildren",
	fixture.OpCreateContainer: "createContainer",
	fixture.OpMulti:           "multi",
	fixture.OpGetACL:          "getACL",
}

func zooKeeperDriver(_ *testing.T, addr string, g *gate) driver.Driver {
	tap := fixture.ZooKeeperTap(func(conn net.Conn, op fixture.Op, frame []byte) (int, error) {
		frame = slices.Clone(frame)
		name := zooKeeperRequests[op]
		isCheck := op == fixture.OpMulti && fixture.Op(binary.BigEndian.Uint32(frame[12:])) == fixture.OpCheck
		if isCheck || op == fixture.OpSync && bytes.HasSuffix(frame, []byte("/zookeeper")) { // a renewal's
			name = ""
		}
		g.offer(name, func() { _, _ = conn.Write(frame) })
		return len(frame), nil
	})
	return zookeeper.FromSettings(zookeeper.Settings{Servers: []string{addr}, Dial: tap.Dial})
}

// gatedStream takes a watch's confirmation for the request, so that a test which
// has seen the trip made knows that the watch is in place.
type gatedStream struct {
	grpc.ClientStream
	gate *gate
}

func (s gatedStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if resp, ok := m.(*pb.WatchResponse); ok && err == nil && resp.Created {
		return s.gate.pass(s.Context(), "Watch")
	}
	return err
}

func etcdDriver(t *testing.T, addr string, g *gate) driver.Driver {
	t.Helper()
	unary := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if read, ok := req.(*pb.RangeRequest); !ok || !read.CountOnly {
			if err := g.pass(ctx, path.Base(method)); err != nil {
				return err
			}
		}
		return invoke(ctx, method, req, reply, cc, opts...)
	}
	streams := func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, cc, method, opts...)
		return gatedStream{stream, g}, err
	}
	client, err := clientv3.New(clientv3.Config{
		Endpoints:   []string{addr},
		Logger:      zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(unary), grpc.WithChainStreamInterceptor(streams)},
	})
	fixture.Must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return etcd.FromClient(client)
}

// lookLasts is how long a join's look for holders of api.Lock stays good. A hand-off that
// comes later must look again, so the gate lets that pass on a slow machine.
const lookLasts = 100 * time.Millisecond

type gatedHTTP struct{ gate *gate }

func (h gatedHTTP) RoundTrip(req *http.Request) (*http.Response, error) {
	name := strings.Split(req.URL.Path, "/")[2]
	look := name == "kv" && !strings.Contains(req.URL.Path, "/_coord/")
	switch {
	case name == "session", look && h.gate.sincePlanned() > lookLasts:
		name = ""
	case req.URL.Query().Has("index"):
		name = "blocking kv"
	}
	if err := h.gate.pass(req.Context(), name); err != nil {
		return nil, err
	}
	return http.DefaultTransport.RoundTrip(req)
}

func consulDriver(t *testing.T, addr string, g *gate) driver.Driver {
	t.Helper()
	client, err := api.NewClient(&api.Config{Address: addr, HttpClient: &http.Client{Transport: gatedHTTP{g}}})
	fixture.Must(t, err)
	return consul.FromClient(client, consul.Options{})
}
