package postgres

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func (s scene) createdOf(session coord.Session, path string) uint64 {
	s.Helper()
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, path, nil)))
	node, err := session.Nodes().Get(s.Ctx, path)
	s.Must(err)
	return node.Created
}

// wantAtWork has a lock handed to a waiter, and requires that tokens and a new node's Created are above an earlier number.
func (s scene) wantAtWork(url string, earlier uint64) {
	s.Helper()
	holder, waiter := s.OpenURL(url), s.OpenURL(url)
	hold := s.Lock(holder, "/job")
	var token uint64
	done := make(chan error, 1)
	s.Go(func() {
		done <- waiter.Mutex("/job").Do(s.Ctx, func(_ context.Context, hold coord.Hold) error {
			token = hold.Token()
			return nil
		})
	})
	s.AwaitLine(holder.Mutex("/job"), 2)
	s.Must(hold.Release())
	s.Must(fixture.Receive(s.Fixture, done, "the waiter to hold"))
	if created := s.createdOf(holder, fmt.Sprint("/after-", earlier)); hold.Token() <= earlier || token <= hold.Token() || created <= earlier {
		s.Errorf("the tokens %d and %d, and a node's Created of %d, follow %d", hold.Token(), token, created, earlier)
	}
}

// A copied is a database into which a test copies the scene's.
type copied struct {
	scene
	name, file string
}

func (c copied) sql(sql string) { c.Must(c.Server.SQL(c.Ctx, c.name, sql)) }

func (c copied) url(params ...string) string {
	return strings.Replace(c.URL(params...), "/coord/", "/"+c.name+"/", 1)
}

func (c copied) restore(options ...string) error {
	return c.Server.RunTool("pg_restore", append(options, "--dbname="+c.Server.AdminURL(c.name), c.file)...)
}

// wantWait requires that grants are held back, ends the wait and every lease, and requires that sessions work.
func (c copied) wantWait(earlier uint64) {
	c.Helper()
	c.Must(c.OpenURL(c.url()).Close())
	var waits bool
	c.Must(c.Server.Scan(c.Ctx, c.name, "SELECT EXISTS (SELECT FROM coord.leases WHERE id = 'forgotten')", &waits))
	if !waits {
		c.Error("grants are not held back")
	}
	c.sql("DELETE FROM coord.leases")
	c.wantAtWork(c.url(), earlier)
}

// Sessions have only the rights that "coord schema" grants. A holder is in each dump, and tokens are drawn after it.
func TestCopiesWork(t *testing.T) {
	t.Parallel()
	server := testserver.New(t, testserver.Postgres, testserver.Options{})
	s := newScene(t, server)
	install := postgres.Schema(testserver.Account)
	s.sql(install)
	session := s.Open()
	s.createdOf(session, "/before")
	s.Lock(session, "/job")
	s.Must(fixture.ErrOf(session.Nodes().Create(s.Ctx, "/owned", nil, coord.Ephemeral)))

	for name, c := range map[string]struct {
		dump []string
		load func(copied)
	}{
		"schema_only":    {[]string{"--schema-only"}, func(c copied) { c.Must(c.restore()) }},
		"schema_mended":  {[]string{"--schema-only"}, func(c copied) { c.Must(c.restore()); c.sql(install) }},
		"no_table_data":  {[]string{"--exclude-table-data=coord.*"}, func(c copied) { c.Must(c.restore()) }},
		"no_state_data":  {[]string{"--exclude-table-data=coord.state"}, func(c copied) { c.Must(c.restore()) }},
		"no_change_data": {[]string{"--exclude-table-data=coord.changes*"}, func(c copied) { c.Must(c.restore()) }},
		"no_lease_data": {[]string{"--exclude-table-data=coord.leases"}, func(c copied) {
			c.wantFailure(c.restore(), "foreign key")
			c.wantFailure(fixture.ErrOf(c.TryOpenURL(c.url(keptOut))), "coord schema")
			c.sql(install)
		}},
		"no_keys":  {[]string{"--section=pre-data", "--section=data"}, func(c copied) { c.Must(c.restore()); c.sql(install) }},
		"no_owner": {load: func(c copied) { c.Must(c.restore("--no-owner", "--jobs=3")) }},
		"no_privileges": {load: func(c copied) {
			c.Must(c.restore("--no-privileges"))
			c.wantRefusal(c.url(), coord.ErrDenied, "coord schema")
			c.sql(install)
		}},
		"clean":     {load: func(c copied) { c.sql(install); c.Must(c.restore("--clean")) }},
		"data_only": {[]string{"--data-only"}, func(c copied) { c.sql(install); c.Must(c.restore()) }},
		"data_in_any_order": {load: func(c copied) {
			c.sql(install)
			for _, table := range []string{"state", "nodes", "entries", "leases"} {
				c.Must(c.restore("--data-only", "--table="+table))
			}
			c.Must(fixture.ErrOf(c.OpenURL(c.url()).Nodes().Get(c.Ctx, "/before")))
		}},
		"data_after_a_session": {load: func(c copied) {
			c.sql(install)
			c.Must(c.OpenURL(c.url()).Close())
			c.Must(c.restore("--data-only"))
		}},
		"session_before_the_sequences": {load: func(c copied) { // They come after the rows of all the database's tables.
			c.Must(c.restore("--schema-only"))
			c.Must(c.restore("--data-only", "--table=changes", "--table=state"))
			c.Must(c.OpenURL(c.url()).Close())
			c.Must(c.restore("--data-only", "--table=tokens"))
		}},
		"data_without_triggers": {[]string{"--exclude-table-data=coord.state"}, func(c copied) {
			c.sql(install)
			c.Must(c.restore("--data-only", "--disable-triggers"))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			to := copied{scene: newScene(t, server), name: name}
			to.Namespace = s.Namespace
			var err error
			to.file, err = server.DumpFile(testserver.Account, c.dump...)
			to.Must(err)
			latest := to.tokenOf(session, "/later")
			to.scene.sql("CREATE DATABASE " + name)
			c.load(to)
			to.wantWait(latest)
		})
	}
}

// keptOut is the parameter of a session that must try in vain. Open can name the cause only once
// a try has been answered, which takes seconds while other tests start their servers.
const keptOut = "connect_timeout=10"

func (s scene) wantFailure(err error, words string) {
	s.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		s.Fatalf("got %v, want an error with %q", err, words)
	}
}

// Such a copy has the same server, and its rows have the same xmin.
func TestACopyFromATemplateIsKnownForOne(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	s.Must(s.Open().Close())
	s.Must(s.Server.SQL(s.Ctx, "postgres", "CREATE DATABASE copy TEMPLATE coord"))
	copied{scene: s, name: "copy"}.wantWait(s.tokenOf(s.Open(), "/job"))
}

func TestPgUpgradeKeepsHoldsAndTokens(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	hold := s.Lock(s.Open(coord.WithSessionTimeout(time.Hour)), "/held")
	s.Must(s.Server.Upgrade())
	s.wantAtWork(s.URL(), hold.Token())
	if s.count(fmt.Sprint("SELECT count(*) FROM coord.entries WHERE token = ", hold.Token())) != 1 {
		t.Error("the holder's entry has gone")
	}
	s.Must(hold.Err())
}

func TestSessionsKeepOutOfARestoreThatHasItsRowsOrNothingYet(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	s.Open()
	load, err := s.Server.Dump("--section=pre-data", "--section=data")
	s.Must(err)
	s.Must(load("rows"))
	s.sql("CREATE DATABASE empty OWNER coord")
	restorer, err := pgx.Connect(s.Ctx, s.Server.AdminURL("empty")+"&application_name=pg_restore")
	s.Must(err)
	defer restorer.Close(s.Ctx)
	for _, name := range []string{"rows", "empty"} {
		s.wantFailure(fixture.ErrOf(s.TryOpenURL(copied{scene: s, name: name}.url(keptOut))), "being restored")
	}
}

func TestTokensRiseThoughTheSequencesAreReset(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.PgBouncer, testserver.Options{}))
	session := s.Open()
	for _, reset := range []string{
		"SELECT setval('coord.tokens', 1), setval('coord.changes_id_seq', 1)",
		"SELECT setval('coord.tokens', last_value - 3) FROM coord.tokens",
		"TRUNCATE coord.entries, coord.nodes, coord.changes RESTART IDENTITY; ALTER SEQUENCE coord.tokens RESTART",
	} {
		t.Log(reset)
		latest := s.tokenOf(session, "/job")
		s.sql(reset)
		s.wantAtWork(s.URL(), latest)
	}
}
