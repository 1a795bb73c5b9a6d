package kubernetes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/hosts"
	"github.com/coord/coord/internal/kit/onecluster"
	"github.com/coord/coord/internal/wait"
)

// warmUp is how long after an outage a server's denials are doubted. One that is
// starting denies everything until it has read the Roles.
const warmUp = 15 * time.Second

const (
	// maxCalls bounds the requests in flight that are neither vital nor watches. The core bounds
	// its own calls, but not those that the driver's watches and patrols make.
	maxCalls = 128
	// A renewal that is denied is sent again a few times, in case that was a stray answer.
	strayDenials, strayPause = 3, 100 * time.Millisecond
)

var errLinkDropped = errors.New("the connection to the API server was given up")

// A client sends requests about the Lease objects of one Kubernetes namespace, to one
// server at a time.
type client struct {
	access
	ctx       context.Context
	namespace string
	patience  time.Duration // bounds each request but a watch
	calls     wait.Slots    // of the calls that count against maxCalls
	route     hosts.Route[link]
	date      atomic.Pointer[dateline] // of the last successful answer

	clusters      *onecluster.Check
	home          atomic.Pointer[string] // the cluster that the session uses, if it has several servers
	newestSession atomic.Pointer[string]
	clones        sync.Map // has each onecluster.Host whose cluster is a copy of ours

	mu         sync.Mutex
	downAt     []time.Time // for each server, when a connection last failed
	retryAfter time.Time   // as a server that is overloaded has asked
}

// A link is the connections to one server.
type link struct {
	server   int
	pool     *pool
	ctx      context.Context
	cancel   context.CancelFunc
	admitted atomic.Bool
}

func newClient(ctx context.Context, with access, namespace string, timeout time.Duration) *client {
	c := &client{
		access: with, ctx: ctx, namespace: namespace,
		patience: max(timeout, 5*time.Second),
		calls:    make(wait.Slots, maxCalls),
		downAt:   make([]time.Time, len(with.servers)),
	}
	c.clusters = onecluster.New(c.identify)
	c.route.Open = func(ctx context.Context, cancel context.CancelFunc, server int) *link {
		return &link{server: server, pool: c.newPool(ctx, ""), ctx: ctx, cancel: cancel}
	}
	return c
}

// drop ends a link's requests and watches. Later ones go to the next server.
func (c *client) drop(k *link) {
	c.route.Leave(k, (k.server+1)%len(c.servers))
	k.cancel()
}

// retire has later requests use new connections to the same server. Those under way have time to finish.
func (c *client) retire(k *link) {
	if c.route.Leave(k, k.server) {
		time.AfterFunc(c.patience, k.cancel)
	}
}

// freshen reports whether there are newer credentials than those that a server has turned away.
// An API server checks a certificate with each request, but only a new connection can show another.
func (c *client) freshen(ctx context.Context, k *link, r request, token string) bool {
	outdated := k.pool.outdated()
	if outdated {
		c.retire(k)
	}
	return c.tokens[k.server].Replaced(ctx, token) || outdated && r.only == nil // The answer does not say which of the two it was.
}

// linkFor passes over the servers that cannot be reached, or are in another cluster.
func (c *client) linkFor(ctx context.Context, r request) (*link, error) {
	if r.only != nil {
		return r.only, nil
	}
	for tries := 1; ; tries++ {
		k := c.route.Current(c.ctx)
		if err := c.admit(ctx, k, r.vital); err == nil || k.ctx.Err() == nil || tries >= len(c.servers) || ctx.Err() != nil {
			return k, err
		}
	}
}

// send returns the body of a successful answer. It repeats only a request that surely took no effect.
func (c *client) send(ctx context.Context, r request) (io.ReadCloser, error) {
	if err := c.awaitRetryAfter(ctx, r); err != nil {
		return nil, driver.NotApplied(err)
	}
	for tries, denials := 1, 0; ; tries++ {
		k, err := c.linkFor(ctx, r)
		if err != nil {
			return nil, err
		}
		token, err := c.tokens[k.server].Current(ctx)
		if err != nil {
			return nil, err
		}
		response, err := c.roundTrip(ctx, k, r, token)
		switch {
		case err != nil && neverSent(err):
			if !r.vital && k.pool.connected() { // A server may limit connections, and the renewals keep theirs.
				return nil, driver.NotSent(err)
			}
			if c.drop(k); tries >= len(c.servers) || r.only != nil || ctx.Err() != nil {
				return nil, driver.NotSent(err)
			}
		case err != nil:
			if r.vital && r.blamesServer(ctx) {
				c.drop(k)
			}
			return nil, err
		case response.StatusCode < http.StatusMultipleChoices:
			c.date.Store(&dateline{response.Header.Get("Date"), time.Now()})
			return response.Body, nil
		case response.StatusCode == http.StatusUnauthorized && tries <= len(c.servers)+denials && c.freshen(ctx, k, r, token):
			_ = response.Body.Close()
		case r.renews && denies(response.StatusCode) && denials < strayDenials:
			_ = response.Body.Close()
			denials++
			if err := wait.Sleep(ctx, strayPause); err != nil {
				return nil, driver.NotApplied(err)
			}
		default:
			refused, err := readStatus(response)
			if err != nil {
				return nil, err
			}
			return nil, c.heed(k, r, refused)
		}
	}
}

// roundTrip goes around http.Client, which would follow a redirect with the token.
func (c *client) roundTrip(caller context.Context, k *link, r request, token string) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(caller)
	forget := context.AfterFunc(k.ctx, func() { cancel(errLinkDropped) })
	end := func() {
		forget()
		cancel(nil)
	}
	req, err := http.NewRequestWithContext(ctx, r.verb.method(), c.servers[k.server]+r.target(c.namespace), bytes.NewReader(r.body))
	if err != nil {
		end()
		return nil, fmt.Errorf("%w: %w", driver.ErrRefused, err)
	}
	req.Header.Set("User-Agent", "coord")
	req.Header.Set("Accept", "application/json")
	req.Header.Set("Content-Type", r.verb.contentType())
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := k.pool.roundTrip(req, r.vital)
	if err != nil {
		if end(); k.ctx.Err() == nil && r.blamesServer(caller) {
			c.mu.Lock()
			c.downAt[k.server] = time.Now()
			c.mu.Unlock()
		}
		return nil, fmt.Errorf("%s: %w", req.URL.Host, err)
	}
	response.Body = body{response.Body, end}
	return response, nil
}

// A body ends its request when it is closed.
type body struct {
	io.ReadCloser
	end func()
}

func (b body) Close() error {
	defer b.end()
	return b.ReadCloser.Close()
}

func neverSent(err error) bool {
	_, undialed := errors.AsType[dialError](err)
	op, isOp := errors.AsType[*net.OpError](err) // from a borrowed client
	return undialed || isOp && op.Op == "dial" || errors.Is(driver.NotSent(err), driver.ErrDenied)
}

// heed returns the error of a refusal, and acts on what that says about the server.
func (c *client) heed(k *link, r request, s status) error {
	c.mu.Lock()
	starting := denies(s.Code) && time.Since(c.downAt[k.server]) < warmUp
	if s.Code == http.StatusTooManyRequests {
		c.retryAfter = time.Now().Add(min(s.retryAfter, c.patience/5))
	}
	c.mu.Unlock()
	err := s.errorOf(r, c.namespace)
	// Another server may be less busy or better set up, whatever this one has against the request.
	if r.vital && (starting || s.Code >= http.StatusInternalServerError || len(c.servers) > 1 && !overtaken(err)) {
		c.drop(k)
	}
	if starting {
		return fmt.Errorf("%w: the API server may still be starting: %s", driver.ErrUnavailable, s)
	}
	return err
}

// awaitRetryAfter leaves what room an overloaded server has to renewals.
func (c *client) awaitRetryAfter(ctx context.Context, r request) error {
	c.mu.Lock()
	pause := time.Until(c.retryAfter)
	c.mu.Unlock()
	if r.vital {
		return ctx.Err()
	}
	return wait.Sleep(ctx, pause)
}
