package consul

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// A link is a session's use of one agent, until that fails it.
type link struct {
	*agent
	ctx    context.Context
	cancel context.CancelFunc
}

func (c *conn) route() *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link == nil {
		c.link = &link{agent: c.agents[c.turn]}
		c.link.ctx, c.link.cancel = context.WithCancel(c.ctx)
	}
	return c.link
}

// drop moves on to the next agent, and ends the blocking queries on this one.
func (c *conn) drop(k *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link == k {
		c.link, c.turn = nil, (c.turn+1)%len(c.agents)
		k.cancel()
		k.hangUp()
	}
}

var (
	errNotFound  = fmt.Errorf("%w: status 404", driver.ErrUnavailable)
	errForbidden = fmt.Errorf("%w by Consul", driver.ErrDenied)
)

// do makes one HTTP request.
func (c *conn) do(ctx context.Context, lane lane, request func(context.Context, *api.Client) error) error {
	k := c.route()
	switch lane {
	case callLane:
		select {
		case k.calls <- struct{}{}:
			defer func() { <-k.calls }()
		case <-ctx.Done():
			return driverr.NotApplied(ctx.Err())
		}
	case pollLane:
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(k.ctx, cancel)()
	default:
	}

	var connected atomic.Bool
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	err := request(traced, k.clients[lane])
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // The URL adds nothing.
	}
	switch status, answered := errors.AsType[api.StatusError](err); {
	case answered:
		err = translate(status)
	case errors.Is(err, http.ErrSchemeMismatch):
		err = fmt.Errorf("%w: %w", driver.ErrDenied, err)
	case !connected.Load() || driverr.TLSRejection(err):
		err = driverr.Transport(err)
	}
	unanswered := !driverr.Answered(err) && !errors.Is(ctx.Err(), context.Canceled)
	if unanswered && (lane == vitalLane || !connected.Load() && ctx.Err() == nil) {
		c.drop(k)
	}
	return err
}

// translate leaves a status that it does not know as it is: an unknown outcome.
func translate(status api.StatusError) error {
	text := strings.TrimSpace(status.Body)
	as := func(sentinel error) error { return fmt.Errorf("%w: %.200q", sentinel, text) }
	switch {
	case status.Code == http.StatusConflict:
		return parseTxnErrors(status)
	case status.Code == http.StatusForbidden || status.Code == http.StatusUnauthorized || isDenial(text):
		return as(errForbidden)
	case status.Code == http.StatusTooManyRequests || strings.HasSuffix(text, "No cluster leader"):
		return as(driver.ErrUnavailable)
	case status.Code == http.StatusNotFound:
		return errNotFound
	case status.Code < http.StatusInternalServerError && status.Code != http.StatusRequestTimeout,
		strings.Contains(text, "Invalid Session TTL"), strings.Contains(text, missingNode):
		return as(driver.ErrRefused)
	}
	return fmt.Errorf("status %d: %.200q", status.Code, text)
}

// isDenial looks only at the start, since the rest may quote a key.
func isDenial(text string) bool {
	for strings.HasPrefix(text, "rpc error making call: ") {
		text = strings.TrimPrefix(text, "rpc error making call: ")
	}
	return strings.HasPrefix(text, "Permission denied") || strings.HasPrefix(text, "ACL not found")
}

// write makes a PUT through the raw client, which keeps a failure's status.
func write[In, Out any](ctx context.Context, c *conn, lane lane, endpoint string, in In, out *Out) error {
	return c.do(ctx, lane, func(ctx context.Context, client *api.Client) error {
		_, err := client.Raw().Write(endpoint, in, out, new(api.WriteOptions).WithContext(ctx))
		return err
	})
}

func consistent(ctx context.Context) *api.QueryOptions {
	return (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx)
}

// fromConsul refuses a 404 that has no index. It is a proxy's, and the client
// takes it for an absent key.
func fromConsul(meta *api.QueryMeta, err error) error {
	if err == nil && meta.LastIndex == 0 {
		return errNotFound
	}
	return err
}

// get returns nil for a key that is absent.
func (c *conn) get(ctx context.Context, key string) (pair *api.KVPair, err error) {
	err = c.do(ctx, callLane, func(ctx context.Context, client *api.Client) (err error) {
		var meta *api.QueryMeta
		pair, meta, err = client.KV().Get(key, consistent(ctx))
		return fromConsul(meta, err)
	})
	return pair, driverr.NotApplied(err)
}
