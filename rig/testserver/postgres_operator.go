package testserver

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// AdminURL returns the URL by which pgx or libpq reaches a database as the superuser:
// on the primary of the moment, and past any PgBouncer.
func (s *Server) AdminURL(database string) string { return s.primary().AdminURL(database) }

// AdminURL is like [Server.AdminURL] for this member, which may be a standby or a PgBouncer.
func (m *Member) AdminURL(database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?%s", superuser, PostgresPassword, m.Addr(), url.PathEscape(database), strings.Join(m.server.sslParams(), "&"))
}

func (s *Server) sslParams() []string {
	if !s.options.Secure {
		return []string{"sslmode=disable"}
	}
	return []string{"sslmode=verify-full", "sslrootcert=" + url.QueryEscape(s.credentials.CAFile)}
}

// SQL runs statements at [Server.AdminURL]. Several make one transaction, and take no arguments.
func (s *Server) SQL(ctx context.Context, database, sql string, args ...any) error {
	return s.primary().withSQL(ctx, database, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql, args...)
		return err
	})
}

// Scan runs a query at [Server.AdminURL], and reads its first row.
func (s *Server) Scan(ctx context.Context, database, query string, into ...any) error {
	return s.primary().scan(ctx, database, query, into...)
}

func (m *Member) scan(ctx context.Context, database, query string, into ...any) error {
	return m.withSQL(ctx, database, func(conn *pgx.Conn) error { return conn.QueryRow(ctx, query).Scan(into...) })
}

func (m *Member) withSQL(ctx context.Context, database string, use func(*pgx.Conn) error) error {
	// Named prepared statements would collide behind PgBouncer.
	conn, err := pgx.Connect(ctx, m.AdminURL(database)+"&default_query_exec_mode=exec")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return use(conn)
}

// postgresOperator acts on the driver's tables, in the database [Account].
type postgresOperator struct{}

func (postgresOperator) entries(ctx context.Context, s *Server, namespace, path string) (entries []Entry, err error) {
	err = s.primary().withSQL(ctx, Account, func(conn *pgx.Conn) error {
		const query = "SELECT convert_from(path, 'UTF8'), token, lease::text, data FROM coord.entries WHERE path = $1"
		rows, _ := conn.Query(ctx, query, []byte(namespace+path)) // The rows carry the error.
		entries, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Entry])
		return err
	})
	const undefinedTable = "42P01" // No session has come yet.
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == undefinedTable {
		return nil, nil
	}
	return entries, err
}

func (postgresOperator) deleteEntry(ctx context.Context, s *Server, e Entry) error {
	return s.SQL(ctx, Account, "DELETE FROM coord.entries WHERE path = $1 AND token = $2", []byte(e.Key), e.Token)
}

func (postgresOperator) expireSession(ctx context.Context, s *Server, e Entry) error {
	return s.SQL(ctx, Account, "DELETE FROM coord.leases WHERE id = $1", e.Session)
}
