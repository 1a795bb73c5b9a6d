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
	work, renewals *lane
	watcher        *watcher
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
	// The next renewal cannot wait long for a link that has fallen silent.
	c.renewals = &lane{conn: c, dial: c.dialForRenewals, grace: c.maxBackoff()}
	c.work = &lane{conn: c, dial: c.dialForWork, grace: grace}
	c.watcher = newWatcher(c)
	c.workers, c.ctx = workers.New()
	c.workers.Go(func() { c.watcher.run(c.ctx) })
	return c
}

func (c *conn) OpenLease(ctx context.Context, _ func(error)) (driver.Lease, error) {
	if err := c.dialer.checkHosts(ctx); err != nil {
		return nil, err
	}
	found, err := c.installed(ctx)
	if err != nil && c.work.current() == nil {
		c.renewals.retire() // One link is of no use, and another session may lack just that one.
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
	l := &lease{conn: c, id: rand.Text(), salt: found.Salt, barrier: barrier{turn: make(wait.Slots, 1)}}
	l.inbox = inboxTopic.channel(l.salt, []byte(l.id))
	l.revision.Store(int64(found.Revision))
	l.lineAsks.turn = make(wait.Slots, 1)
	open := "CALL coord.open_lease($1, $2, $3, true)"
	if !l.has(hasFastPath) {
		open = "CALL coord.open_lease($1, $2, $3)"
	}
	if err := c.exec(ctx, open, l.id, []byte(c.namespace), c.timeout); err != nil {
		return nil, err
	}
	l.alive, l.stop = context.WithCancel(c.ctx)
	c.watcher.useSalt(l.salt)
	c.workers.Go(func() { l.patrol(l.alive) })
	c.workers.Go(func() {
		for l.alive.Err() == nil { // A restore can bring an earlier revision back.
			l.keepUp(l.alive)
			l.tidyAsks(l.alive)
		}
	})
	return l, nil
}

func (c *conn) Close() error {
	c.workers.Close()
	c.dialer.clusters.Close()
	return nil
}

// own has a link closed when it breaks or the session ends. It reports false if the session has ended.
func (c *conn) own(k *link) bool {
	return c.workers.Go(func() {
		_ = wait.For(c.ctx, k.broken)
		k.close()
	})
}

// patience is how long a request waits for a silent server, unless its caller says.
func (c *conn) patience() time.Duration { return max(c.timeout/2, 2*time.Second) }

func (c *conn) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, bounded := ctx.Deadline(); bounded {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, c.patience())
}

// exec calls a procedure that has no result.
func (c *conn) exec(ctx context.Context, sql string, args ...any) error {
	_, err := call[struct{}](ctx, c.work, sql, args...)
	return err
}

// read is query on the link for work. Its error says that it may be tried again.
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
