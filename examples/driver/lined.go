// Package lined is a small coord driver, for the toy service in package server.
// It has leases and lines, which is all that locks and elections need.
// docs/writing-a-backend.md explains it.
//
//	lined://host[:port][/namespace]
package lined

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord/driver"

	"example.com/lined/server"
)

func init() { driver.Register("lined", backend{}) }

type backend struct{}

func (backend) Connect(cfg driver.Config) (driver.Conn, error) {
	if err := cfg.CheckParams(); err != nil {
		return nil, err
	}
	if len(cfg.Hosts) != 1 || cfg.User != "" || cfg.TLS != nil {
		return nil, errors.New("lined:// takes one host, and has no users or TLS")
	}
	url := "http://" + cfg.Addrs("7070")[0]
	return &conn{cfg: cfg, url: url, client: &http.Client{Transport: &http.Transport{}}}, nil
}

type conn struct {
	cfg     driver.Config
	url     string
	client  *http.Client
	watches sync.WaitGroup
}

func (c *conn) call(ctx context.Context, req server.Request) (resp server.Response, err error) {
	body, err := json.Marshal(req)
	if err != nil {
		return resp, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return resp, err
	}
	answer, err := c.client.Do(post)
	if err != nil {
		return resp, err // The outcome is unknown.
	}
	defer answer.Body.Close()

	switch answer.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(answer.Body).Decode(&resp)
	case server.StatusNoLease:
		err = driver.ErrLeaseGone
	case server.StatusNoEntry:
		err = driver.ErrNoEntry
	default:
		err = fmt.Errorf("%w: %s", driver.ErrRefused, answer.Status)
	}
	return resp, err
}

func (c *conn) OpenLease(ctx context.Context, _ func(error)) (driver.Lease, error) {
	resp, err := c.call(ctx, server.Request{Op: "open", TTL: c.cfg.SessionTimeout})
	if err != nil {
		return nil, err
	}
	return &lease{c, resp.Lease}, nil
}

func (c *conn) Close() error {
	c.watches.Wait()
	c.client.CloseIdleConnections()
	return nil
}

type lease struct {
	conn *conn
	id   string
}

func (l *lease) Timeout() time.Duration { return l.conn.cfg.SessionTimeout }

func (l *lease) Renew(ctx context.Context) (time.Time, error) {
	sent := time.Now()
	_, err := l.conn.call(ctx, server.Request{Op: "renew", Lease: l.id})
	return sent, err
}

func (l *lease) Close(ctx context.Context) error {
	_, err := l.conn.call(ctx, server.Request{Op: "close", Lease: l.id})
	if errors.Is(err, driver.ErrLeaseGone) {
		return nil
	}
	return err
}

// onLine makes a call about a path, and returns its line and the line's version.
func (l *lease) onLine(ctx context.Context, path string, req server.Request) ([]driver.Entry, uint64, error) {
	req.Lease, req.Line = l.id, l.conn.cfg.Namespace+path
	resp, err := l.conn.call(ctx, req)
	line := make([]driver.Entry, len(resp.Entries))
	for i, e := range resp.Entries {
		line[i] = driver.Entry{Name: e.ID, ID: e.ID, Kind: driver.Kind(e.Kind), Token: e.Number, Data: e.Data}
	}
	return line, resp.Version, err
}

func (l *lease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	join := server.Request{Op: "join", Entry: server.Entry{ID: req.ID, Kind: string(req.Kind), Data: req.Data}, Try: req.Try}
	if req.Beside != nil {
		join.Behind = req.Beside.ID
	}
	line, _, err := l.onLine(ctx, path, join)
	return line, err
}

func (l *lease) List(ctx context.Context, path string, _ int) ([]driver.Entry, error) {
	line, _, err := l.onLine(ctx, path, server.Request{Op: "list"})
	return line, err
}

func (l *lease) Leave(ctx context.Context, path string, e driver.Entry) error {
	_, _, err := l.onLine(ctx, path, server.Request{Op: "leave", Entry: server.Entry{ID: e.ID}})
	return err
}

func (l *lease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) ([]driver.Entry, error) {
	for seen := uint64(0); ; {
		line, version, err := l.onLine(ctx, path, server.Request{Op: "list", After: seen})
		if err != nil {
			return nil, err
		}
		left := slices.DeleteFunc(slices.Clone(entries), func(asked driver.Entry) bool {
			return slices.ContainsFunc(line, func(e driver.Entry) bool { return e.Name == asked.Name })
		})
		if len(left) > 0 {
			return left, nil
		}
		seen = version
	}
}

func (l *lease) WatchLine(ctx context.Context, path string) (driver.Signal, error) {
	_, version, err := l.onLine(ctx, path, server.Request{Op: "list"})
	if err != nil {
		return nil, err
	}
	signal := make(chan struct{})
	l.conn.watches.Go(func() {
		defer close(signal) // After an error too: a change could be missed.
		_, _, _ = l.onLine(ctx, path, server.Request{Op: "list", After: version})
	})
	return signal, nil
}
