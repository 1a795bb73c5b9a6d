package postgres

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// A server has few connections, and after a restart a whole fleet asks for them at once. So
// a session gets its links in the order in which it needs them: one for renewals, one for
// work, one for watches, and then more for work. It can do without all but the first two.

var errNoRoom = fmt.Errorf("%w: the server has few connections left", driver.ErrUnavailable)

// dialLimit bounds a pool's dial.
func (c *conn) dialLimit() time.Duration { return c.patience() + grace }

// maxBackoff is the longest that a session waits between two dials for a renewal.
func (c *conn) maxBackoff() time.Duration { return min(c.timeout/20, 500*time.Millisecond) }

func (c *conn) backoff(failures int) time.Duration {
	d := min(10*time.Millisecond<<min(failures, 10), c.maxBackoff())
	return d - rand.N(d/2+1)
}

// dialForRenewals takes a link from work, if the server is there and lets no new one in.
func (c *conn) dialForRenewals(ctx context.Context, _ bool) (*link, error) {
	k, err := c.dialer.dial(ctx)
	const startingOrStopping = "57"
	_, answered := errors.AsType[*pgconn.PgError](err)
	turnedAway := errors.Is(err, driver.ErrDenied) || answered && !hasState(err, startingOrStopping)
	if !turnedAway || !c.work.connected() {
		return k, err
	}
	waiting, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	if k, _ = c.work.take(waiting, true); k == nil {
		return nil, err
	}
	c.work.writeOff()
	return k, nil
}

func (c *conn) dialForWork(ctx context.Context, extra bool) (*link, error) {
	k, err := c.dialAfter(ctx, c.renewals, 1)
	if err == nil && extra && k.direct && !k.leavesRoom(ctx) {
		k.close()
		return nil, errNoRoom
	}
	return k, err
}

func (c *conn) dialForWatches(ctx context.Context) (*link, error) {
	return c.dialAfter(ctx, c.work, 2)
}

// dialAfter dials once a pool that matters more has a link. After an outage, it first leaves the
// other sessions so many turns to do the same. Their pauses have grown with the outage's length.
func (c *conn) dialAfter(ctx context.Context, first *pool, turns int) (k *link, err error) {
	if err = first.connect(ctx); err == nil {
		last := c.renewals.lastOutage()
		turn := min(last.length, c.maxBackoff()) * 3 / 2
		err = driver.NotApplied(wait.Sleep(ctx, time.Until(last.end.Add(time.Duration(turns)*turn))))
	}
	if err == nil {
		k, err = c.dialer.dial(ctx)
	}
	if errors.Is(err, driver.ErrDenied) {
		err = fmt.Errorf("%w: %w", driver.ErrUnavailable, loginError{err})
	}
	return k, err
}

// A loginError hides that a new link was denied. That is final only for a new lease. One that
// is open keeps its places in line while a secret is replaced, and its renewals report the denial.
type loginError struct{ denial error }

func (e loginError) Error() string { return e.denial.Error() }

// leavesRoom reports whether a quarter of the connections are free, by the limits of the server, the
// database and the role. A server that will not say is taken to have room.
func (k *link) leavesRoom(ctx context.Context) bool {
	const sql = `
		SELECT bool_and(used <= most * 0.75) FROM (
			SELECT count(datid), count(*) FILTER (WHERE datname = current_database()), count(*) FILTER (WHERE usename = session_user) FROM pg_stat_activity
		) AS links (in_all, of_database, of_role), LATERAL (VALUES
			(in_all, current_setting('max_connections')::integer - current_setting('superuser_reserved_connections')::integer),
			(of_database, (SELECT datconnlimit FROM pg_database WHERE datname = current_database())),
			(of_role, (SELECT rolconnlimit FROM pg_roles WHERE rolname = session_user))
		) AS limits (used, most) WHERE most > 0`
	server, err := only(queryLink[struct{ HasRoom bool }](ctx, k, sql))
	return server.HasRoom || err != nil && !k.IsClosed()
}
