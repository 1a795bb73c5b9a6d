package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/workers"
	"github.com/coord/coord/internal/wait"
)

// A conn owns a session's links and goroutines.
type conn struct {
	namespace string
	timeout   time.Duration
	log       *slog.Logger

	dialer         *dialer
	work, renewals *pool
	// deaf says that notifications do not get through.
	deaf atomic.Bool
	// askedForUpgrade says that the log has the command for an administrator.
	askedForUpgrade atomic.Bool

	ctx     context.Context // ends at Close
	workers *workers.Group
}

// newConn takes a function that returns a new configuration each time, with its files as they are then.
func newConn(configure func() (*pgx.ConnConfig, error), cfg driver.Config) (driver.Conn, error) {
	files, err := newRereader(configure, cfg)
	if err != nil {
		return nil, err
	}
	return connOn(newDialer(files.config, files.current, cfg), cfg), nil
}

// newFixedConn is newConn for a configuration whose files are not known.
func newFixedConn(config *pgx.ConnConfig, cfg driver.Config) driver.Conn {
	return connOn(newDialer(config, func() *pgx.ConnConfig { return config }, cfg), cfg)
}

func connOn(d *dialer, cfg driver.Config) *conn {
	c := &conn{namespace: cfg.Namespace, timeout: cfg.SessionTimeout, log: cfg.Logger, dialer: d}
	c.renewals = &pool{conn: c, dial: c.dialForRenewals}
	// One timeout after an outage, each session that has outlived it has its links again.
	c.work = &pool{conn: c, dial: c.dialForWork, thrift: c.timeout}
	c.workers, c.ctx = workers.New()
	return c
}

func (c *conn) OpenLease(ctx context.Context, _ func(error)) (driver.Lease, error) {
	if err := c.dialer.checkHosts(ctx); err != nil {
		return nil, err
	}
	found, err := c.installed(ctx)
	if err != nil && !c.work.connected() {
		c.renewals.closeIdle() // One link is of no use, and another session may lack just that one.
	}
	if login, ok := errors.AsType[loginError](err); ok {
		return nil, login.denial
	}
	if readOnly, ok := errors.AsType[readOnlyError](err); ok {
		return nil, fmt.Errorf("%w: %w", driver.ErrRefused, readOnly)
	}
	if err != nil {
		return nil, driver.NotApplied(err)
	}
	l := &lease{conn: c, id: rand.Text(), gate: gate{turn: make(wait.Slots, 1)}}
	l.revision.Store(int64(found.Revision))
	if err := c.exec(ctx, "CALL coord.open_lease($1, $2, $3)", l.id, []byte(c.namespace), c.timeout); err != nil {
		return nil, err
	}
	var alive context.Context
	alive, l.stop = context.WithCancel(c.ctx)
	l.watcher = newWatcher(c, found.Salt)
	c.workers.Go(func() { l.watcher.run(alive) })
	c.workers.Go(func() { l.patrol(alive) })
	c.workers.Go(func() { l.keepUp(alive) })
	return l, nil
}

func (c *conn) Close() error {
	c.workers.Close()
	c.dialer.clusters.Close()
	c.closeIdle()
	return nil
}

func (c *conn) closeIdle() {
	c.work.closeIdle()
	c.renewals.closeIdle()
}

// patience is how long a request waits for a silent server, unless its caller says.
func (c *conn) patience() time.Duration { return max(c.timeout/2, 2*time.Second) }

func (c *conn) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, bounded := ctx.Deadline(); bounded {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, c.patience())
}

// exec runs a statement that has no result.
func (c *conn) exec(ctx context.Context, sql string, args ...any) error {
	_, err := query[struct{}](ctx, c.work, sql, args...)
	return err
}

// read is query for a statement that changes nothing.
func read[Row any](ctx context.Context, c *conn, sql string, args ...any) ([]Row, error) {
	rows, err := query[Row](ctx, c.work, sql, args...)
	return rows, driver.NotApplied(err)
}

// key returns a path as it is stored. The root's is the namespace, which may be empty.
func (c *conn) key(path string) []byte {
	if path == "/" {
		return []byte(c.namespace)
	}
	return []byte(c.namespace + path)
}

// path is the reverse of key.
func (c *conn) path(key []byte) string {
	if len(key) == len(c.namespace) {
		return "/"
	}
	return string(key[len(c.namespace):])
}
