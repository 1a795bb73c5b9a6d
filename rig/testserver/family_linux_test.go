package testserver

import (
	"testing"

	"github.com/jackc/pgx/v5"
)

func TestSignalsReachPostgresChildren(t *testing.T) {
	t.Parallel()
	s := New(t, Postgres, Options{})
	conn, err := pgx.Connect(t.Context(), s.URL(""))
	check(t, err)
	defer conn.Close(t.Context())
	m, child := s.Members()[0], int(conn.PgConn().PID())

	check(t, m.Freeze())
	check(t, awaitState("T", child))
	check(t, m.Thaw())
	check(t, conn.Ping(t.Context()))

	check(t, m.Freeze())
	check(t, m.Kill())
	if state, _, ok := status(child); ok && state != "Z" {
		t.Errorf("a child outlives the server, in the state %s", state)
	}
	check(t, m.Start())
	check(t, asSession(t.Context(), s.URL(""), "SELECT"))
}
