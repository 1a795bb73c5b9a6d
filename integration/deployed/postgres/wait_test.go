package postgres

import (
	"context"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/internal/rig/fixture"
	"github.com/coord/coord/internal/rig/testserver"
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
	s := newScene(t, testserver.Options{Cluster: true, Asynchronous: true, FakeClock: true})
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
