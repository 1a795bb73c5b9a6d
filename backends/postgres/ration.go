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

// A session has two links: one for renewals, and one for all other work. A server has few connections,
// and after a restart a whole fleet asks for them at once. So a session gets its links in that order.

// dialLimit bounds a lane's dial.
func (c *conn) dialLimit() time.Duration { return c.patience() + grace }

// maxBackoff is the longest that a session waits between two dials for a renewal.
func (c *conn) maxBackoff() time.Duration { return min(c.timeout/20, 500*time.Millisecond) }

func (c *conn) backoff(failures int) time.Duration {
	d := min(10*time.Millisecond<<min(failures, 10), c.maxBackoff())
	return d - rand.N(d/2+1)
}

// dialForRenewals takes the link for work, if the server is there and lets no new one in.
func (c *conn) dialForRenewals(ctx context.Context) (*link, error) {
	k, err := c.dialer.dial(ctx)
	const startingOrStopping = "57"
	_, answered := errors.AsType[*pgconn.PgError](err)
	turnedAway := errors.Is(err, driver.ErrDenied) || answered && !hasState(err, startingOrStopping)
	if !turnedAway {
		return k, err
	}
	if k = c.work.surrender(); k == nil {
		return nil, err
	}
	c.watcher.restart()
	return c.drainOrReplace(ctx, k), nil
}

// drainOrReplace returns a link once it has its answers, or a new link if the server has room sooner.
// Each write that is under way can wait seconds for its turn, and a renewal would wait behind them all.
func (c *conn) drainOrReplace(ctx context.Context, busy *link) *link {
	for failures := 0; !busy.idle() && wait.Sleep(ctx, c.backoff(failures)) == nil; failures++ {
		if k, err := c.dialer.dial(ctx); err == nil {
			busy.retire()
			return k
		}
	}
	return busy
}

// dialForWork dials once the renewals have a link. After an outage, it first leaves the other
// sessions time to get theirs. Their pauses have grown with the outage's length.
func (c *conn) dialForWork(ctx context.Context) (k *link, err error) {
	if _, err = c.renewals.connect(ctx); err == nil {
		last := c.renewals.lastOutage()
		err = driver.NotApplied(wait.Sleep(ctx, time.Until(last.end.Add(min(last.length, c.maxBackoff())*3/2))))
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
