package conformance_test

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/harness"
)

type call = func(context.Context) error

// A route makes a call of a driver's method in its own way: slowly, or over a network.
type route func(ctx context.Context, method string, do call) error

// full is a lease with nodes, for a wrapper to embed.
type full struct {
	driver.Lease
	driver.Nodes
}

func fullOf(l driver.Lease) full {
	nodes, _ := driver.As[driver.Nodes](l)
	return full{l, nodes}
}

// routed makes each call by a route.
type routed struct {
	full
	via route
}

func along(r route) flaw {
	return func(_ *testing.T, l driver.Lease) driver.Lease { return routed{fullOf(l), r} }
}

// fetch passes the result through a channel, since a call may outlast its caller.
func fetch[T any](ctx context.Context, via route, method string, f func(context.Context) (T, error)) (T, error) {
	results := make(chan T, 1)
	err := via(ctx, method, func(ctx context.Context) error {
		result, err := f(ctx)
		results <- result
		return err
	})
	if err != nil {
		return *new(T), err
	}
	return <-results, nil
}

func (l routed) Renew(ctx context.Context) (time.Time, error) {
	sent := time.Now()
	_, err := fetch(ctx, l.via, "Renew", l.full.Renew)
	return sent, err
}

func (l routed) Close(ctx context.Context) error { return l.via(ctx, "Close", l.full.Close) }

func (l routed) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	return fetch(ctx, l.via, "Join", func(ctx context.Context) ([]driver.Entry, error) { return l.full.Join(ctx, path, req) })
}

func (l routed) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	return fetch(ctx, l.via, "List", func(ctx context.Context) ([]driver.Entry, error) { return l.full.List(ctx, path, detail) })
}

func (l routed) Leave(ctx context.Context, path string, e driver.Entry) error {
	return l.via(ctx, "Leave", func(ctx context.Context) error { return l.full.Leave(ctx, path, e) })
}

func (l routed) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	return fetch(ctx, l.via, "AwaitLeave", func(ctx context.Context) ([]driver.Entry, error) { return l.full.AwaitLeave(ctx, path, entries) })
}

func (l routed) Get(ctx context.Context, path string) (driver.Node, error) {
	return fetch(ctx, l.via, "Get", func(ctx context.Context) (driver.Node, error) { return l.full.Get(ctx, path) })
}

func (l routed) Children(ctx context.Context, path string) ([]string, error) {
	return fetch(ctx, l.via, "Children", func(ctx context.Context) ([]string, error) { return l.full.Children(ctx, path) })
}

func (l routed) Create(ctx context.Context, path string, req driver.CreateRequest) (string, error) {
	return fetch(ctx, l.via, "Create", func(ctx context.Context) (string, error) { return l.full.Create(ctx, path, req) })
}

func (l routed) Set(ctx context.Context, path string, data []byte, cond driver.Condition) (int64, error) {
	return fetch(ctx, l.via, "Set", func(ctx context.Context) (int64, error) { return l.full.Set(ctx, path, data, cond) })
}

func (l routed) Delete(ctx context.Context, path string, cond driver.Condition) error {
	return l.via(ctx, "Delete", func(ctx context.Context) error { return l.full.Delete(ctx, path, cond) })
}

// routedBatcher makes each batch by a route.
type routedBatcher struct {
	driver.Batcher
	via route
}

func (b routedBatcher) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	return fetch(ctx, b.via, "Batch", func(ctx context.Context) ([]driver.LineResult, error) { return b.Batcher.Batch(ctx, calls) })
}

// A wire puts the memory backend behind TCP. A request only names a call, which the
// server then makes, so the proxy decides when that happens.
type wire struct {
	store driver.Driver
	name  []string
	calls sync.Map // by the request's path
	// goodbye makes Conn.Close wait for one more answer.
	goodbye bool
}

// wired returns the harness of a sound driver that uses TCP.
func wired(t *testing.T) conformance.Harness {
	h := harness.Memory()
	w := &wire{store: h.Driver, name: h.Config.Hosts}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if serve, ok := w.calls.LoadAndDelete(r.URL.Path); ok {
			serve.(func())()
		}
	}))
	t.Cleanup(server.Close)
	h.Driver, h.Addrs, h.Config = w, []string{server.Listener.Addr().String()}, driver.Config{SessionTimeout: 6 * time.Second} // as harness.Busy has, since many cases run at once
	return h
}

func (w *wire) Connect(cfg driver.Config) (driver.Conn, error) {
	c := &wireConn{w: w, url: "http://" + cfg.Hosts[0], client: &http.Client{Transport: &http.Transport{}}}
	cfg.Hosts = w.name
	var err error
	c.Conn, err = w.store.Connect(cfg)
	return c, err
}

type wireConn struct {
	driver.Conn
	w      *wire
	url    string
	client *http.Client
}

func (c *wireConn) OpenLease(ctx context.Context, _ func(error)) (driver.Lease, error) {
	l, err := c.Conn.OpenLease(ctx, func(error) {})
	if err != nil {
		return nil, err
	}
	numbers := &numbering{applied: map[string]int64{}}
	return numbered{routed{fullOf(numberChecked{fullOf(l), numbers}), c.send}, routedBatcher{l.(driver.Batcher), c.send}, numbers}, nil
}

func (c *wireConn) send(ctx context.Context, method string, do call) error {
	onServer := context.WithoutCancel(ctx)
	if strings.HasPrefix(method, "Await") {
		onServer = ctx
	}
	id, result := "/"+rand.Text(), make(chan error, 1)
	c.w.calls.Store(id, func() { result <- do(onServer) })
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+id, nil)
	if err != nil {
		return err
	}
	reply, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	return <-result
}

func (c *wireConn) Close() error {
	if c.w.goodbye {
		_ = c.send(context.Background(), "Goodbye", func(context.Context) error { return nil })
	}
	c.client.CloseIdleConnections()
	return c.Conn.Close()
}

// A numbering turns late writes away as the guide suggests: the client numbers each
// Create and Delete, and the server refuses one that has been overtaken.
type numbering struct {
	sent    atomic.Int64
	mu      sync.Mutex
	applied map[string]int64 // by path
}

type numberKey struct{}

// numbered is the client's half. Without it, all numbers are zero.
type numbered struct {
	routed
	driver.Batcher
	numbers *numbering
}

func (l numbered) Create(ctx context.Context, path string, req driver.CreateRequest) (string, error) {
	return l.routed.Create(context.WithValue(ctx, numberKey{}, l.numbers.sent.Add(1)), path, req)
}

func (l numbered) Delete(ctx context.Context, path string, cond driver.Condition) error {
	return l.routed.Delete(context.WithValue(ctx, numberKey{}, l.numbers.sent.Add(1)), path, cond)
}

// numberChecked is the server's half.
type numberChecked struct {
	full
	numbers *numbering
}

func (n *numbering) apply(ctx context.Context, path string, write func() error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	number, _ := ctx.Value(numberKey{}).(int64)
	if number < n.applied[path] {
		return driver.ErrUnavailable
	}
	n.applied[path] = number
	return write()
}

func (l numberChecked) Create(ctx context.Context, path string, req driver.CreateRequest) (made string, err error) {
	err = l.numbers.apply(ctx, path, func() error {
		made, err = l.full.Create(ctx, path, req)
		return err
	})
	return made, err
}

func (l numberChecked) Delete(ctx context.Context, path string, cond driver.Condition) error {
	return l.numbers.apply(ctx, path, func() error { return l.full.Delete(ctx, path, cond) })
}
