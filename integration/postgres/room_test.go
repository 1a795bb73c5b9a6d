package postgres

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// failWrites has every write that draws a number fail with an error of the server's, until the function is called.
func (s scene) failWrites(code, message string) (pass func()) {
	s.sql(fmt.Sprintf(`CREATE FUNCTION public.fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE SQLSTATE '%s' USING MESSAGE = '%s'; END $$;
		CREATE TRIGGER fail AFTER INSERT ON coord.changes EXECUTE FUNCTION public.fail()`, code, message))
	return func() { s.sql("DROP FUNCTION public.fail CASCADE") }
}

// fillNotifyQueue does so from another database. Before PostgreSQL 17 the queue always takes 8 GB, so there it only fakes the error.
func (s scene) fillNotifyQueue() (drain func()) {
	if s.count("SELECT count(*) FROM pg_settings WHERE name = 'max_notify_queue_pages'") == 0 {
		return s.failWrites("54000", "too many notifications in the NOTIFY queue")
	}
	listener, err := pgx.Connect(s.Ctx, s.Server.AdminURL("postgres"))
	s.Must(err)
	for _, sql := range []string{"LISTEN filler", "BEGIN"} { // A listener reads nothing while it is in a transaction.
		s.Must(fixture.ErrOf(listener.Exec(s.Ctx, sql)))
	}
	for i := 0; i < 100 && err == nil; i++ {
		err = s.Server.SQL(s.Ctx, "postgres", "SELECT pg_notify('filler', repeat('x', 7900))")
	}
	s.wantFailure(err, "54000")
	return func() { s.Must(listener.Close(s.Ctx)) }
}

func TestALatchOutlastsAServerThatIsOutOfRoom(t *testing.T) {
	t.Parallel()
	for name, fill := range map[string]func(scene) (pass func()){
		"notifications": scene.fillNotifyQueue,
		"disk":          func(s scene) func() { return s.failWrites("53100", "could not extend file") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
			if s.count("SELECT count(*) FROM pg_settings WHERE name = 'max_notify_queue_pages'") > 0 {
				s.sql("ALTER SYSTEM SET max_notify_queue_pages = 64")
				s.Must(errors.Join(s.Server.Members()[0].Stop(), s.Server.StartAll()))
			}
			reported := make(chan error, 1)
			// A latch that is refused from the start is given up after the connect timeout.
			standby := s.Open(coord.WithConnectTimeout(time.Hour), coord.WithHook(func(_ context.Context, e coord.Event) {
				if e.Kind == coord.EventTurnedAway && e.Path == "/job" {
					select {
					case reported <- e.Err:
					default:
					}
				}
			}))
			hold := s.Lock(s.Open(steady), "/job")
			// A join sends a notification only if the line is watched.
			s.Must(fixture.ErrOf(s.OpenLease(s.Server.Addr(), time.Hour).WatchLine(s.Ctx, "/job")))
			pass := fill(s)

			_, err := standby.Nodes().Create(s.Ctx, "/n", nil)
			if !errors.Is(err, coord.ErrRefused) || errors.Is(err, coord.ErrUnknownOutcome) {
				t.Errorf("a write has failed with %v, want only ErrRefused", err)
			}
			latch, err := coord.NewLeaderLatch(standby, "/job", coord.LatchConfig{})
			s.Must(err)
			defer latch.Close()
			s.WantErr(fixture.Receive(s.Fixture, reported, "a report of the refusal"), coord.ErrRefused)
			s.Outlast(hold, time.Second)
			_ = hold.Release() // It is refused for now, and goes on in the background.
			pass()
			s.Must(fixture.ErrOf(latch.Await(s.Ctx)))
		})
	}
}
