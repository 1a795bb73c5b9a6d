package testserver

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// asSession runs statements with the URL that a session would be given.
func asSession(ctx context.Context, url, sql string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}

func TestPostgresAccountIsOrdinaryAndSecure(t *testing.T) {
	t.Parallel()
	s := New(t, PgBouncer, Options{Secure: true})
	for _, url := range []string{s.URL(""), s.Behind().URL("")} {
		check(t, asSession(t.Context(), url, "CREATE SCHEMA mine; DROP SCHEMA mine"))
		if asSession(t.Context(), url, "CREATE ROLE another") == nil {
			t.Errorf("%s may create roles", url)
		}
		if asSession(t.Context(), strings.Replace(url, PostgresPassword, "wrong", 1), "SELECT") == nil {
			t.Errorf("%s takes a wrong password", url)
		}
		if asSession(t.Context(), strings.Replace(url, "verify-full", "disable", 1), "SELECT") == nil {
			t.Errorf("%s works without TLS", url)
		}
	}
}

func TestPostgresClockSteps(t *testing.T) {
	t.Parallel()
	s := New(t, Postgres, Options{FakeClock: true})
	conn, err := pgx.Connect(t.Context(), s.URL(""))
	check(t, err)
	defer conn.Close(t.Context())
	var offset time.Duration
	for _, step := range []time.Duration{time.Hour, -3 * time.Hour} {
		check(t, s.StepClock(step))
		offset += step
		var now time.Time
		check(t, conn.QueryRow(t.Context(), "SELECT clock_timestamp()").Scan(&now))
		if got := time.Until(now).Round(time.Hour); got != offset {
			t.Errorf("the clock is off by %v, want %v", got, offset)
		}
	}
}

func wantRows(t *testing.T, m *Member, want int) {
	t.Helper()
	check(t, await(func(ctx context.Context) (err error) {
		var got int
		if err = m.scan(ctx, Account, "SELECT count(*) FROM rows", &got); err == nil && got != want {
			err = fmt.Errorf("%s has %d rows, want %d", m, got, want)
		}
		return err
	}))
}

func TestClusterOfPostgresFailsOver(t *testing.T) {
	needClusters(t)
	t.Parallel()
	s := New(t, Postgres, Options{Cluster: true})
	check(t, s.SQL(t.Context(), Account, "CREATE TABLE rows ()"))
	for i := range 2 {
		check(t, s.SQL(t.Context(), Account, "INSERT INTO rows DEFAULT VALUES"))
		deposed, err := s.Failover()
		check(t, err)
		check(t, s.Restart())
		if leader, err := s.Leader(); err != nil || leader == deposed {
			t.Fatalf("after %s the leader is %v, with the error %v", deposed, leader, err)
		}
		for _, m := range s.Members() {
			wantRows(t, m, i+1)
		}
	}
}

func TestClusterOfPostgresLosesCommitsToAStandbyBehind(t *testing.T) {
	needClusters(t)
	t.Parallel()
	s := New(t, Postgres, Options{Cluster: true, Asynchronous: true, Secure: true})
	behind, ahead := s.Members()[1], s.Members()[2]
	check(t, s.SQL(t.Context(), Account, "CREATE TABLE rows ()"))
	wantRows(t, behind, 0)
	check(t, behind.Isolate())
	check(t, s.SQL(t.Context(), Account, "INSERT INTO rows DEFAULT VALUES"))
	wantRows(t, ahead, 1)
	check(t, behind.Promote())
	check(t, s.StartAll())
	for _, m := range s.Members() {
		wantRows(t, m, 0)
	}
}
