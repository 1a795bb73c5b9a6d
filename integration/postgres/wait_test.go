package postgres

import (
	"context"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// As jobs that cron starts, and that give up on a lock sooner than the wait is over.
func TestBriefSessionsSeeTheWaitOutBetweenThem(t *testing.T) {
	t.Parallel()
	s := forgetfulScene(t, testserver.Options{})
	s.Must(s.Open().Close()) // The wait is as long as its timeout.
	earliest := time.Now().Add(3 * time.Second)
	s.sql("SELECT coord.hold_back()")
	s.Eventually("one of the sessions to be granted", func() bool {
		sessions := [...]coord.Session{s.Open(), s.Open()} // The time that both have watched counts once.
		soon, cancel := context.WithTimeout(s.Ctx, 500*time.Millisecond)
		defer cancel()
		err := fixture.ErrOf(sessions[0].Mutex("/job").TryLock(soon))
		if early := time.Until(earliest); err == nil && early > 0 {
			t.Errorf("the lock was granted %v too soon", early)
		}
		for _, session := range sessions {
			s.Must(session.Close())
		}
		return err == nil
	})
}

func TestANewSchemaWaitsOnlySoonAfterAPromotion(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{Cluster: true, Asynchronous: true, FakeClock: true}))
	waits := func() bool {
		s.sql("DROP SCHEMA IF EXISTS coord CASCADE")
		s.sql(postgres.Schema())
		return s.count("SELECT count(*) FROM coord.leases WHERE id = 'forgotten'") > 0
	}
	s.Must(s.lag().Promote())
	s.sql("CHECKPOINT")
	if !waits() {
		t.Error("grants are not held back, though an earlier schema may just have been lost")
	}
	s.stepClock(time.Hour)
	if waits() {
		t.Error("grants are held back an hour after the promotion")
	}
}

func TestBriefSessionsReapADeadLeaseBetweenThem(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	s.Must(s.Open().Close())
	earliest := time.Now().Add(3 * time.Second)
	s.sql("INSERT INTO coord.leases (id, namespace, timeout, renewed) VALUES ('dead', '', '3 seconds', now() - interval '1 hour')")
	s.sql("INSERT INTO coord.entries VALUES (1, $1, 1, 'dead', 'id', 'lock', '')", []byte(s.Namespace+"/job"))
	s.Eventually("one of the sessions to be granted", func() bool {
		session := s.Open()
		soon, cancel := context.WithTimeout(s.Ctx, 300*time.Millisecond)
		defer cancel()
		err := fixture.ErrOf(session.Mutex("/job").Lock(soon))
		if early := time.Until(earliest); err == nil && early > 0 {
			t.Errorf("the lock was granted %v too soon", early)
		}
		s.Must(session.Close())
		return err == nil
	})
}

func TestARenewalUndoesWhatBriefSessionsHaveWatched(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	s.Must(s.Open().Close())
	s.sql(`INSERT INTO coord.leases (id, namespace, timeout, beat, renewed, watched_beat, watched_boot, watched_rest)
		SELECT id, '', '1 hour', beat, now() - interval '1 hour', 1, boot, '0' FROM (VALUES
			('dead', 1, pg_postmaster_start_time()), ('renewed', 2, pg_postmaster_start_time()), ('restarted', 1, now())) AS leases (id, beat, boot)`)
	session := s.Open()
	s.Eventually("the dead lease to be reaped", func() bool { return s.count("SELECT count(*) FROM coord.leases WHERE id = 'dead'") == 0 })
	s.Must(session.Close())
	if left := s.count("SELECT count(*) FROM coord.leases"); left != 2 {
		t.Errorf("%d leases are left, want the 2 that nobody has watched for their timeout", left)
	}
}
