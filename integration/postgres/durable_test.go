package postgres

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestWritesOutlastACrashWhateverTheDefault(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{Args: hostile}))
	session := s.Open()
	hold := s.Lock(session, "/job")
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/last", nil)))
	s.Must(s.Server.Restart())

	other := s.Open()
	s.Must(fixture.ErrOf(other.Nodes().Get(s.Ctx, "/last")))
	s.WantErr(fixture.ErrOf(other.Mutex("/job").TryLock(s.Ctx)), coord.ErrLocked)
	s.Must(hold.Release())
}

func TestAFailoverThatLosesCommits(t *testing.T) {
	t.Parallel()
	t.Run("and a leap of the tokens", func(t *testing.T) {
		t.Parallel()
		loseCommits(t, func(s scene) { s.Must(s.Server.Members()[0].Restart()) })
	})
	t.Run("to a clock that is behind", func(t *testing.T) {
		t.Parallel()
		loseCommits(t, func(s scene) { s.stepClock(-time.Hour) })
	})
}

// loseCommits promotes a standby that has heard nothing since just before the upset.
func loseCommits(t *testing.T, upset func(scene)) {
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{Cluster: true, Asynchronous: true, FakeClock: true}))
	session := s.Open(persistent)
	released := s.Lock(session, "/released")
	behind := s.lag()

	upset(s)
	s.Must(released.Release())
	for range 100 {
		s.tokenOf(session, "/job")
	}
	lost := s.Lock(session, "/job")
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/lost", nil)))
	s.Must(behind.Promote())
	s.Must(s.Server.EndWait(s.Ctx))

	rival := s.Open()
	s.WantErr(fixture.ErrOf(rival.Nodes().Get(s.Ctx, "/lost")), coord.ErrNoNode)
	if token := s.tokenOf(rival, "/job"); token <= lost.Token() {
		s.Errorf("the token %d follows %d", token, lost.Token())
	}
	fixture.Receive(s.Fixture, lost.Context().Done(), "the holder to hear that its entry has gone")
	s.tokenOf(rival, "/released") // Its entry came back, and its session is alive.
}

// It puts back the rows and the sequence as pg_restore would, with no restart.
func TestTokensRiseAfterADumpIsLoaded(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	session := s.Open()
	dumped, last := s.tokenOf(session, "/job"), s.tokenOf(session, "/job")
	s.sql("WITH dump AS (DELETE FROM coord.state RETURNING *) INSERT INTO coord.state SELECT * FROM dump")
	s.sql("SELECT setval('coord.tokens', $1)", int64(dumped))
	s.Must(s.Server.EndWait(s.Ctx))
	if token := s.tokenOf(session, "/job"); token <= last {
		t.Errorf("the token %d follows %d", token, last)
	}
}

func TestAHoldOutlastsABrokenLinkOnAFullServer(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	hold := s.Lock(s.Open(brief), "/job")
	s.sql("ALTER ROLE coord CONNECTION LIMIT 0")
	s.Eventually("a link for work to be ended", func() bool {
		return s.count("SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE usename = 'coord' AND query LIKE '%FROM coord.leases%'") > 0
	})
	s.Outlast(hold, 4*time.Second)
}

func TestACommitThatNoStandbyHasConfirmedIsInDoubt(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{Cluster: true, Args: []string{"synchronous_commit=local", "client_min_messages=error"}}))
	nodes := s.Open().Nodes()
	s.Must(fixture.ErrOf(nodes.Create(s.Ctx, "/n", nil)))
	s.Must(s.Server.Members()[0].Isolate())
	result := make(chan error, 1)
	s.Go(func() { result <- fixture.ErrOf(nodes.Set(s.Ctx, "/n", []byte("unconfirmed"))) })

	s.Eventually("the write to wait for a standby, and be cancelled", func() bool {
		return s.count("SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%write_nodes%'") > 0
	})
	s.WantErr(fixture.Receive(s.Fixture, result, "the write's result"), coord.ErrUnknownOutcome)
}

// A transaction usually lasts until the client's last message, which here never comes.
func TestAClientThatStopsMidRequestBlocksNobody(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.Shared(t, testserver.Postgres))
	session := s.Open()
	frozen, err := pgconn.Connect(s.Ctx, s.Server.AdminURL(testserver.Account))
	s.Must(err)
	defer frozen.Conn().Close()
	wire := frozen.Frontend()
	wire.Send(&pgproto3.Parse{Query: "CALL coord.open_lease('frozen', '', '1 hour')"})
	wire.Send(&pgproto3.Bind{})
	wire.Send(&pgproto3.Execute{})
	s.Must(wire.Flush())

	s.Eventually("the write to commit", func() bool { return s.count("SELECT count(*) FROM coord.leases WHERE id = 'frozen'") == 1 })
	s.tokenOf(session, "/job")
}
