package postgres

import (
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// Upgrades from a release are tested in integration/compat.

func TestANewerSchemaIsLeftAlone(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	s.Open()
	s.sql("UPDATE coord.state SET revision = 1000; DROP TRIGGER announce_truncation ON coord.nodes")
	s.tokenOf(s.Open(), "/job")
	s.sql(postgres.Schema(testserver.Account))
	if s.count("SELECT revision FROM coord.state") != 1000 || s.count("SELECT count(*) FROM pg_trigger WHERE tgname = 'announce_truncation'") != 2 {
		t.Error("the schema was downgraded")
	}

	s.sql("UPDATE coord.state SET oldest_client = 1000")
	s.wantRefusal(s.URL(), coord.ErrRefused, "revision 1000", "upgrade this program")
}

func TestTheSchemaIsRepairedUnderAHolder(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{Args: hostile}))
	session := s.Open()
	hold := s.Lock(session, "/job")
	s.sql(`DROP PROCEDURE coord.leave_line; DROP INDEX coord.nodes_lease_idx; ALTER TABLE coord.entries DISABLE TRIGGER announce;
		ALTER SEQUENCE coord.changes_id_seq RESTART`)
	s.sql(postgres.Schema())

	s.Must(hold.Release())
	hold = s.Lock(session, "/job")
	s.awaitWatches()
	s.sql("DELETE FROM coord.entries")
	fixture.Receive(s.Fixture, hold.Context().Done(), "the holder to be told")
	if s.count("SELECT count(*) FROM pg_proc WHERE pronamespace = 'coord'::regnamespace AND proowner <> 'coord'::regrole") > 0 {
		t.Error("the schema's owner could not make the next upgrade")
	}
}

func TestARepairOfADroppedTableEndsTheHolds(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	session := s.Open(brief, persistent)
	for _, table := range []string{"entries", "leases"} {
		hold := s.Lock(session, "/job")
		s.awaitWatches()
		s.sql("DROP TABLE coord." + table + " CASCADE")
		s.sql(postgres.Schema(testserver.Account))
		if s.count("SELECT count(*) FROM coord.leases WHERE id = 'forgotten'") != 1 {
			t.Errorf("grants are not held back after %s was dropped", table)
		}
		fixture.Receive(s.Fixture, hold.Context().Done(), "the holder to be told")
		s.Must(s.Server.EndWait(s.Ctx))
	}
	s.Lock(session, "/job")
	s.Must(session.Close())
	s.tokenOf(s.Open(), "/job")
}

func TestACopyWithNoRowsIsRepaired(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	s.Open()
	load, err := s.Server.Dump("--schema-only")
	s.Must(err)
	s.Must(load("copy"))
	session := s.OpenURL(strings.Replace(s.URL(), "/coord/", "/copy/", 1))
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/n", nil)))
}

func TestSessionsKeepOutOfARestoreThatIsUnderWay(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	s.Open()
	load, err := s.Server.Dump("--section=pre-data")
	s.Must(err)
	s.Must(load("copy"))
	_, err = s.TryOpenURL(strings.Replace(s.URL(keptOut), "/coord/", "/copy/", 1))
	if s.WantErr(err, coord.ErrUnavailable); !strings.Contains(err.Error(), "being restored") {
		t.Errorf("the error does not name the cause: %v", err)
	}
}
