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
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/wait"
)

// do makes one HTTP request, to the session's agent.
func (c *conn) do(ctx context.Context, lane lane, request func(context.Context, *api.Client) error) error {
	return c.doOn(ctx, c.route(), lane, request)
}

func (c *conn) doOn(ctx context.Context, k *link, lane lane, request func(context.Context, *api.Client) error) error {
	if lane == pollLane {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(k.ctx, cancel)()
	}
	var err error
	suspect := true
	if lane == vitalLane {
		err = k.insist(ctx, request)
	} else {
		var connected bool
		connected, err = k.send(ctx, lane, request)
		suspect = !connected && ctx.Err() == nil // Otherwise the next renewal will tell.
	}
	if suspect && unanswered(ctx, err) {
		c.drop(k)
	}
	return err
}

// unanswered reports whether a failure speaks against the agent.
func unanswered(ctx context.Context, err error) bool {
	return err != nil && !driverr.Answered(err) && !errors.Is(err, errLimited) && !errors.Is(ctx.Err(), context.Canceled)
}

// send makes one HTTP request, and reports whether it got a connection.
func (a *agent) send(ctx context.Context, lane lane, request func(context.Context, *api.Client) error) (bool, error) {
	arrived := time.Now()
	if lane == callLane {
		if err := a.calls.Take(ctx); err != nil {
			return false, driver.NotApplied(err)
		}
		defer a.calls.Free()
	}
	for rounds := 0; lane != vitalLane && a.starved.Load() > 0; rounds++ {
		if !backOff(ctx, rounds) {
			return false, fmt.Errorf("%w, and renewals go first: %w", errLimited, ctx.Err())
		}
	}
	if lane != vitalLane {
		if err := a.gate.pass(ctx, arrived); err != nil {
			return false, driver.NotApplied(err)
		}
	}

	connected, err := a.exchange(ctx, lane, request)
	if lane == vitalLane && a.vital != nil && unanswered(ctx, err) && !errors.Is(err, errNotFound) {
		a.vital.closeIdle() // The lane's other connections may have gone silent too.
	}
	return connected, err
}

// exchange is send without the waiting.
func (a *agent) exchange(ctx context.Context, lane lane, request func(context.Context, *api.Client) error) (bool, error) {
	var connected atomic.Bool
	sent := time.Now()
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	err := request(traced, a.clients[lane])
	if err == nil {
		a.gate.note(sent, nil)
		return true, nil
	}
	failure, broken := errors.AsType[*url.Error](err)
	if broken {
		err = failure.Err // The URL adds nothing.
	}
	if text, ok := strings.CutPrefix(err.Error(), "Failed request: "); ok { // The client's Txn drops the status.
		err = api.StatusError{Code: http.StatusInternalServerError, Body: text}
	}
	switch status, answered := errors.AsType[api.StatusError](err); {
	case answered:
		err = translate(status)
	case errors.Is(err, http.ErrSchemeMismatch):
		err = fmt.Errorf("%w: %w", driver.ErrDenied, err)
	case !connected.Load() || errors.Is(driver.NotSent(err), driver.ErrDenied):
		err = driver.NotSent(err)
	}
	switch {
	case ctx.Err() != nil: // The caller has given up, which says nothing of the agent.
	case broken:
		a.gate.note(sent, err)
	default:
		a.gate.note(sent, nil)
	}
	return connected.Load(), err
}

// insist sends a request that a lease depends on, and again while a rate limit turns it away.
// Meanwhile the process's other requests wait, or they would use up what the limit allows.
func (a *agent) insist(ctx context.Context, request func(context.Context, *api.Client) error) error {
	_, err := a.send(ctx, vitalLane, request)
	if errors.Is(err, errLimited) {
		a.starved.Add(1)
		defer a.starved.Add(-1)
		a.hangUp() // Newer agents give the same answer for too many connections.
	}
	for rounds := freeRounds; errors.Is(err, errLimited) && backOff(ctx, rounds); rounds++ {
		if _, again := a.send(ctx, vitalLane, request); again == nil || ctx.Err() == nil {
			err = again
		}
	}
	return err
}

// freeRounds is how often a loop may go round at once, as it does after a lost race.
const freeRounds = 2

// backOff paces a loop that has gone round in vain. It reports false if ctx has ended.
func backOff(ctx context.Context, rounds int) bool {
	if rounds < freeRounds {
		return ctx.Err() == nil
	}
	return wait.Sleep(ctx, time.Millisecond<<min(rounds, 7)) == nil
}

// put is a PUT through the raw client, which keeps a failure's status.
func put(endpoint string, in, out any) func(context.Context, *api.Client) error {
	return func(ctx context.Context, client *api.Client) error {
		_, err := client.Raw().Write(endpoint, in, out, new(api.WriteOptions).WithContext(ctx))
		return err
	}
}

func consistent(ctx context.Context) *api.QueryOptions {
	return (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx)
}

// get returns nil for a key that is absent.
func (c *conn) get(ctx context.Context, key string) (pair *api.KVPair, err error) {
	err = c.do(ctx, callLane, func(ctx context.Context, client *api.Client) (err error) {
		pair, _, err = c.reader(client).get(key, consistent(ctx))
		return err
	})
	return pair, driver.NotApplied(err)
}

// list returns the pairs whose keys have a prefix.
func (c *conn) list(ctx context.Context, prefix string) (pairs api.KVPairs, err error) {
	err = c.do(ctx, callLane, func(ctx context.Context, client *api.Client) (err error) {
		var meta *api.QueryMeta
		pairs, meta, err = c.reader(client).list(prefix, consistent(ctx))
		return unfiltered(meta, err)
	})
	return pairs, err
}

// listKeys returns the keys with a prefix, each cut after the next separator unless that is empty.
// With errFiltered, it returns the readable ones.
func (c *conn) listKeys(ctx context.Context, prefix, separator string) (keys []string, err error) {
	err = c.do(ctx, callLane, func(ctx context.Context, client *api.Client) (err error) {
		var meta *api.QueryMeta
		keys, meta, err = c.reader(client).keys(prefix, separator, consistent(ctx))
		return unfiltered(meta, err)
	})
	return keys, err
}

// readTxn runs a transaction that changes nothing. It reports false if a step has failed.
func (c *conn) readTxn(ctx context.Context, ops api.KVTxnOps) (ok bool, resp *api.KVTxnResponse, err error) {
	err = c.do(ctx, callLane, func(ctx context.Context, client *api.Client) (err error) {
		ok, resp, _, err = client.KV().Txn(ops, consistent(ctx))
		return err
	})
	return ok, resp, err
}
