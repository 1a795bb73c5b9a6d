package postgres

import (
	"context"
	"errors"
	"net"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
)

var (
	errReadOnly = errors.New("the server is read-only")
	errNoCancel = errors.New("queries are not cancelled")
)

// connecting marks the context in which a link may dial.
type connecting struct{}

// connect returns a link to one address of a host. It has yet to be inspected.
func connect(ctx context.Context, host *pgx.ConnConfig, addr string) (*link, error) {
	k := newLink()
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
	config.OnNotice, config.OnNotification, config.ValidateConnect = nil, nil, nil
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "coord"
	}

	opened, err := pgconn.ConnectConfig(context.WithValue(ctx, connecting{}, k), &config.Config)
	var wire *pgconn.HijackedConn
	if err == nil {
		wire, err = opened.Hijack() // pgx cannot send while it waits for an answer or a notification.
	}
	if err != nil {
		if k.socket != nil {
			_ = k.socket.Close() // pgx may be waiting for the server to hang up.
		}
		return nil, err
	}
	k.start(wire)
	return k, nil
}

// inspect finds out what is at the other end. A pooler makes up the process id that it
// gives its client. Without one, the link is ours alone, and can be rid of statement_timeout,
// which acts as a cancel does, and of idle_session_timeout, which would end it between two renewals.
// The server can also hang up on a process that has stopped reading its notifications, whose
// backend would hold back vacuum.
func (k *link) inspect(ctx context.Context) error {
	const sql = `SELECT current_setting('transaction_read_only')::boolean,
		CASE WHEN pg_backend_pid() = $1 THEN set_config('statement_timeout', '0', false) || set_config('idle_session_timeout', '0', false)
			|| set_config('tcp_user_timeout', '30s', false) END IS NOT NULL`
	server, err := only(query[struct{ ReadOnly, Direct bool }](ctx, k, sql, int64(k.wire.PID)))
	k.direct.Store(server.Direct)
	// A standby answers no query at all if its default is to be serializable.
	if server.ReadOnly || err != nil && k.wire.ParameterStatuses["in_hot_standby"] == "on" {
		return errReadOnly
	}
	return err
}
