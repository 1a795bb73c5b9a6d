package compat

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// An oldDatabase has the schema that a release installed, and processes of that release at work.
type oldDatabase struct {
	*fixture.Fixture
	t              *testing.T
	name           string
	direct, pooled string // URLs

	holder, listener, poller *peer
	token                    uint64
	waits, watches           []*call // of the listener, and of the poller
}

func newOldDatabase(t *testing.T, old program) *oldDatabase {
	bouncer := testserver.Shared(t, testserver.PgBouncer)
	d := &oldDatabase{Fixture: fixture.New(t, bouncer.Behind(), patience), t: t, name: newDatabase(t, bouncer)}
	url := func(s *testserver.Server) string {
		return strings.Replace(s.URL("/app", sessionTimeout), "/"+testserver.Account+"/app", "/"+d.name+"/app", 1)
	}
	d.direct, d.pooled = url(d.Server), url(bouncer)
	d.holder, d.listener, d.poller = startPeer(t, old, d.direct), startPeer(t, old, d.direct), startPeer(t, old, d.pooled)
	d.token = d.holder.hold("lock mutex /m h")
	for i, p := range []*peer{d.listener, d.poller} {
		d.waits = append(d.waits, p.start("lock mutex /m w"))
		d.Eventually("a waiter to join", func() bool { return d.count("SELECT count(*) FROM coord.entries") == i+2 })
		d.watches = append(d.watches, p.watch("watch-children /", "[]"))
	}
	return d
}

func (d *oldDatabase) sql(sql string) { d.Must(d.Server.SQL(d.Ctx, d.name, sql)) }

func (d *oldDatabase) count(query string) (n int) {
	d.Must(d.Server.Scan(d.Ctx, d.name, query, &n))
	return n
}

func (d *oldDatabase) upgraded() bool {
	return d.count("SELECT count(*) FROM coord.state s WHERE (to_jsonb(s) ->> 'revision')::integer > 1") == 1
}

// newRole returns the URL of a role that has what the release's SQL grants.
func (d *oldDatabase) newRole() string {
	d.sql(fmt.Sprintf(`CREATE ROLE %[1]s LOGIN; GRANT USAGE ON SCHEMA coord TO %[1]s; GRANT SELECT, UPDATE ON coord.state TO %[1]s;
		GRANT SELECT, INSERT, UPDATE, DELETE ON coord.leases, coord.entries, coord.nodes, coord.signposts, coord.changes TO %[1]s;
		GRANT USAGE, UPDATE ON SEQUENCE coord.tokens TO %[1]s; GRANT EXECUTE ON ALL ROUTINES IN SCHEMA coord TO %[1]s`, d.name))
	return strings.Replace(d.direct, "//"+testserver.Account+":", "//"+d.name+":", 1)
}

// requireUndisturbed has the hold go down the line, to a newcomer at its end.
func (d *oldDatabase) requireUndisturbed(newcomer *peer) {
	last := newcomer.start("lock mutex /m w")
	newcomer.expect("create /n x", "/n")
	tokens := []uint64{d.token}
	for i, wait := range d.waits {
		d.watches[i].reaches("[n]")
		wait.waits()
	}
	d.holder.expect("release h", "ok")
	for _, wait := range append(d.waits, last) {
		tokens = append(tokens, wait.token())
		wait.peer.expect("release w", "ok")
	}
	requireRising(d.t, tokens...)
}

func TestSchemaUpgrade(t *testing.T) {
	since(t, secondRelease, func(t *testing.T, commit string) {
		old, current := peers(t, commit)
		for name, story := range map[string]func(*oldDatabase, program){
			"ByManyAtOnce": upgradeByMany, "BehindADump": upgradeBehindADump, "ByAnAdministrator": upgradeByAnAdministrator,
			"InACopy": upgradeInACopy,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				story(newOldDatabase(t, old), current)
			})
		}
	})
}

func upgradeByMany(d *oldDatabase, current program) {
	const each = 100
	file := d.t.TempDir() + "/count"
	write(d.t, file, []byte("0"))
	var busy, opening []*call
	for _, p := range []*peer{d.listener, d.poller} {
		busy = append(busy, p.start(fmt.Sprint("increment-file /busy ", file, " ", each)))
	}
	for _, url := range []string{d.direct, d.pooled, d.direct, d.pooled, d.direct, d.pooled} {
		opening = append(opening, launchPeer(d.t, current, url))
	}
	for _, c := range append(opening, busy...) {
		c.expect("ok")
	}
	if sum, err := os.ReadFile(file); err != nil || string(sum) != fmt.Sprint(2*each) {
		d.t.Errorf("the sum is %q, with the error %v", sum, err)
	}
	d.Eventually("the upgrade", d.upgraded)
	d.requireUndisturbed(opening[0].peer)
}

// The lock is the one that pg_dump takes, for as long as it runs.
func upgradeBehindADump(d *oldDatabase, current program) {
	dump, err := pgx.Connect(d.Ctx, d.Server.AdminURL(d.name))
	d.Must(err)
	defer dump.Close(d.Ctx)
	d.Must(fixture.ErrOf(dump.Exec(d.Ctx, "BEGIN; LOCK coord.state, coord.leases, coord.entries, coord.nodes, coord.signposts, coord.changes IN ACCESS SHARE MODE")))

	newcomer := startPeer(d.t, current, d.direct)
	newcomer.hold("lock mutex /other o")
	d.poller.hold("lock mutex /another o")
	if d.upgraded() {
		d.t.Fatal("the lock has not held the upgrade up")
	}
	d.Must(fixture.ErrOf(dump.Exec(d.Ctx, "COMMIT")))
	d.Eventually("the upgrade", d.upgraded)
	d.requireUndisturbed(newcomer)
	newcomer.expect("release o", "ok")
}

// New routines are closed to the role, unless the upgrade opens them.
func upgradeByAnAdministrator(d *oldDatabase, current program) {
	url := d.newRole()
	d.sql("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON ROUTINES FROM PUBLIC; REVOKE EXECUTE ON ALL ROUTINES IN SCHEMA coord FROM PUBLIC")
	var log syncLog
	session := d.OpenURL(url, log.option())
	hold, err := session.Mutex("/other").Lock(d.Ctx)
	d.Must(err)
	requireSameNodeOnly(d, session)
	if d.upgraded() || !strings.Contains(log.String(), "coord schema | psql") {
		d.t.Fatalf("the role has upgraded the schema, or has not logged the command: %s", &log)
	}

	d.sql(postgres.Schema())
	if !d.upgraded() {
		d.t.Fatal("the SQL has not upgraded the schema")
	}
	requireSameNodeOnly(d, session)
	d.requireUndisturbed(startPeer(d.t, current, url))
	d.Must(hold.Release())
}

// The release's own dumps are loaded: whole, with no data, and into today's schema.
func upgradeInACopy(d *oldDatabase, current program) {
	for name, options := range map[string][]string{"whole": nil, "schema": {"--schema-only"}, "data": {"--data-only"}} {
		file, err := d.Server.DumpFile(d.name, options...)
		d.Must(err)
		database := d.name + "_" + name
		d.sql(fmt.Sprintf("CREATE DATABASE %s OWNER %s", database, testserver.Account))
		if name == "data" {
			d.Must(d.Server.SQL(d.Ctx, database, postgres.Schema(testserver.Account)))
		}
		d.Must(d.Server.RunTool("pg_restore", "--dbname="+d.Server.AdminURL(database), file))

		newcomer := startPeer(d.t, current, strings.Replace(d.direct, "/"+d.name+"/", "/"+database+"/", 1))
		var waits bool
		d.Must(d.Server.Scan(d.Ctx, database, "SELECT revision > 1 AND coord.held_back() FROM coord.state", &waits))
		if !waits {
			d.t.Errorf("the %s copy is not upgraded, or does not hold grants back", name)
		}
		d.Must(d.Server.SQL(d.Ctx, database, "CALL coord.close_lease('forgotten')"))
		requireRising(d.t, d.token, newcomer.hold("lock mutex /other o"))
	}
}

func requireSameNodeOnly(d *oldDatabase, session coord.Session) {
	nodes := session.Nodes()
	d.Must(fixture.ErrOf(nodes.Create(d.Ctx, "/remade", nil)))
	first, err := nodes.Get(d.Ctx, "/remade")
	d.Must(err)
	d.Must(nodes.Delete(d.Ctx, "/remade", coord.IfUnchanged(first)))
	d.Must(fixture.ErrOf(nodes.Create(d.Ctx, "/remade", nil)))
	d.WantErr(nodes.Delete(d.Ctx, "/remade", coord.IfUnchanged(first)), coord.ErrBadVersion)
	d.Must(nodes.Delete(d.Ctx, "/remade"))
}

// A syncLog keeps what a session logs.
type syncLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *syncLog) option() coord.Option {
	return coord.WithLogger(slog.New(slog.NewTextHandler(l, nil)))
}

func (l *syncLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *syncLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
