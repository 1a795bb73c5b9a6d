package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
)

// A link is one connection to a primary. One goroutine uses it at a time.
type link struct {
	*pgx.Conn
	socket net.Conn
	host   int
	// direct is false if a pooler, such as PgBouncer, is in between.
	direct bool
	// unconfirmed says that the server has stopped waiting for a standby to confirm a commit.
	unconfirmed bool
	idleSince   time.Time
}

var (
	errReadOnly = errors.New("the server is read-only")
	errNoCancel = errors.New("queries are not cancelled")
)

// connecting marks the context in which a link may dial.
type connecting struct{}

// connect returns a link to one address of a host.
func connect(ctx context.Context, host *pgx.ConnConfig, addr string) (*link, error) {
	k := &link{}
	config := host.Copy()
	config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{addr}, nil }
	config.DialFunc = func(ctx context.Context, network, addr string) (_ net.Conn, err error) {
		// pgx dials again to cancel a query that was given up. If that is waiting for a
		// standby, a cancel would show everyone a commit that a failover can still lose.
		if ctx.Value(connecting{}) != k {
			return nil, errNoCancel
		}
		k.socket, err = host.DialFunc(ctx, network, addr)
		return k.socket, err
	}
	config.BuildContextWatcherHandler = func(c *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: c.Conn()}
	}
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		k.unconfirmed = k.unconfirmed || strings.HasPrefix(notice.Code, operatorIntervention)
	}
	config.OnNotification, config.ValidateConnect = nil, nil
	// Named statements would collide behind a pooler.
	config.DefaultQueryExecMode, config.DescriptionCacheCapacity = pgx.QueryExecModeCacheDescribe, 64
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "coord"
	}

	var err error
	if k.Conn, err = pgx.ConnectConfig(context.WithValue(ctx, connecting{}, k), config); err != nil {
		if k.socket != nil {
			_ = k.socket.Close() // pgx may be waiting for the server to hang up.
		}
		return nil, err
	}
	if err := k.inspect(ctx); err != nil {
		k.close()
		return nil, fmt.Errorf("%s: %w", k.socket.RemoteAddr(), err)
	}
	return k, nil
}

// inspect finds out what is at the other end. A pooler makes up the process id that it
// gives its client. Without one, the link is ours alone, and can be rid of statement_timeout,
// which acts as a cancel does.
func (k *link) inspect(ctx context.Context) error {
	const query = `SELECT current_setting('transaction_read_only')::boolean,
		CASE WHEN pg_backend_pid() = $1::bigint THEN set_config('statement_timeout', '0', false) END IS NOT NULL`
	var readOnly bool
	err := k.QueryRow(ctx, query, pgx.QueryExecModeExec, int64(k.PgConn().PID())).Scan(&readOnly, &k.direct)
	if err == nil && readOnly {
		return errReadOnly
	}
	return err
}

// close says goodbye if that takes no waiting.
func (k *link) close() {
	hangUp := time.AfterFunc(20*time.Millisecond, func() { _ = k.socket.Close() })
	defer hangUp.Stop()
	_ = k.Close(context.Background())
	_ = k.socket.Close()
	<-k.PgConn().CleanupDone()
}
