// Package stepper lets a test stop a move's command at each of its writes.
package stepper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/address"
	"github.com/coord/coord/internal/signpost"
	"github.com/coord/coord/move"
)

// SwitchSteps are those of a switch, in order. The last nodes are written only if some have changed.
// The manifest has further steps: "pages", "last pages" and "no pages".
var SwitchSteps = Around("FROM started", "TO copying", "nodes", "FROM stopping", "last nodes", "TO prepared", "FROM moved", "TO live")

// Around returns the steps before and after each write.
func Around(writes ...string) (steps []string) {
	for _, write := range writes {
		steps = append(steps, "before "+write, "after "+write)
	}
	return steps
}

// A Stepper is one command.
type Stepper struct {
	// At is called at each step, on several goroutines at once. If it fails before a write,
	// that is not sent. Otherwise it is, however late, and even if its lease has ended.
	At func(step string) error
	// Silent keeps its leases from being renewed or closed, as if its process were frozen.
	Silent atomic.Bool

	paused atomic.Bool
}

// Move returns the move between two URLs, whose parameters it ignores but for the timeout.
func (s *Stepper) Move(from, to string) *move.Move {
	return move.New(s.side("FROM", from), s.side("TO", to))
}

func (s *Stepper) side(name, url string) move.Side {
	u, err := address.Parse(url)
	if err != nil {
		panic(err)
	}
	params := address.Params{Values: u.Params}
	d, _ := driver.Lookup(u.Scheme)
	return move.Side{Driver: backend{s, name, d, u}, Namespace: u.Namespace, SessionTimeout: params.Duration("session_timeout", 0)}
}

type backend struct {
	*Stepper
	name  string
	inner driver.Driver
	url   address.URL
}

func (b backend) Connect(cfg driver.Config) (driver.Conn, error) {
	cfg.Hosts, cfg.User, cfg.Password = b.url.Hosts, b.url.User, b.url.Password
	inner, err := b.inner.Connect(cfg)
	return conn{inner, b}, err
}

type conn struct {
	driver.Conn
	backend backend
}

func (c conn) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	inner, err := c.Conn.OpenLease(ctx, notify)
	if err != nil {
		return nil, err
	}
	l := lease{Lease: inner, conn: c}
	l.Mover, _ = driver.As[driver.Mover](inner)
	l.Copier, _ = driver.As[driver.Copier](inner)
	return l, nil
}

type lease struct {
	driver.Lease
	driver.Mover
	driver.Copier
	conn conn
}

func (l lease) Unwrap() driver.Lease { return l.Lease }

var errSilent = fmt.Errorf("%w: the command is frozen", driver.ErrUnavailable)

func (l lease) Renew(ctx context.Context) (time.Time, error) {
	if l.conn.backend.Silent.Load() {
		return time.Time{}, errSilent
	}
	return l.Lease.Renew(ctx)
}

func (l lease) Close(ctx context.Context) error {
	if l.conn.backend.Silent.Load() {
		return errSilent
	}
	return l.Lease.Close(ctx)
}

func (l lease) WriteSignpost(ctx context.Context, next driver.Signpost) error {
	post, _ := signpost.Parse(driver.Signpost{Data: next.Data, Version: 1})
	b, stage := l.conn.backend, post.Arrival.Stage
	if b.name == "FROM" {
		stage = post.Departure.Stage
	}
	if stage == signpost.Stopping {
		b.paused.Store(true)
	}
	return l.step(ctx, b.name+" "+cmp.Or(string(stage), "blank"), func(ctx context.Context, inner driver.Lease) error {
		mover, _ := driver.As[driver.Mover](inner)
		return mover.WriteSignpost(ctx, next)
	})
}

func (l lease) WriteTree(ctx context.Context, version uint64, steps []driver.Step) error {
	name := "nodes"
	if strings.HasPrefix(steps[0].Path, "/_copies-") {
		name = "pages"
	}
	switch {
	case name == "pages" && steps[0].Action == driver.DeleteNode:
		name = "no pages"
	case l.conn.backend.paused.Load():
		name = "last " + name
	}
	return l.step(ctx, name, func(ctx context.Context, inner driver.Lease) error {
		copier, _ := driver.As[driver.Copier](inner)
		return copier.WriteTree(ctx, version, steps)
	})
}

func (l lease) step(ctx context.Context, name string, write func(context.Context, driver.Lease) error) error {
	at := l.conn.backend.At
	if err := at("before " + name); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	err := write(ctx, l.Lease)
	if errors.Is(err, driver.ErrLeaseGone) { // Some servers would have taken it all the same.
		var fresh driver.Lease
		if fresh, err = l.conn.Conn.OpenLease(ctx, func(error) {}); err == nil {
			err = write(ctx, fresh)
			_ = fresh.Close(ctx)
		}
	}
	return cmp.Or(at("after "+name), err)
}
