package postgres

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A replication is an upgrade by logical replication. The subscriber is behind PgBouncer.
type replication struct{ from, to scene }

func newReplication(t *testing.T) replication {
	r := replication{
		from: forgetfulScene(t, testserver.Options{Args: []string{"wal_level=logical"}}),
		to:   newScene(t, testserver.New(t, testserver.PgBouncer, testserver.Options{Args: []string{"wal_retrieve_retry_interval=100ms"}})),
	}
	r.to.Namespace, r.to.Options = r.from.Namespace, r.from.Options
	r.from.sql("CREATE PUBLICATION everything FOR ALL TABLES")
	return r
}

func (r replication) copySchema() {
	file, err := r.from.Server.DumpFile(testserver.Account, "--schema-only", "--no-publications")
	r.from.Must(err)
	r.to.Must(r.to.Server.RunTool("pg_restore", "--exit-on-error", "--dbname="+r.to.Server.AdminURL(testserver.Account), file))
}

func (r replication) subscribe() {
	r.to.sql(fmt.Sprintf("CREATE SUBSCRIPTION upgrade CONNECTION '%s' PUBLICATION everything", r.from.Server.AdminURL(testserver.Account)))
	r.to.Eventually("every table to be copied", func() bool {
		return r.to.count("SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'") == 0
	})
}

func (r replication) awaitEntry(token uint64) {
	r.to.Eventually("the entry to be replicated", func() bool {
		return r.to.count(fmt.Sprint("SELECT count(*) FROM coord.entries WHERE token = ", token)) == 1
	})
}

func TestAnUpgradeByLogicalReplication(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(replication){
		"a dump of the schema": replication.copySchema,
		"coord schema":         func(r replication) { r.to.sql(postgres.Schema(testserver.Account)) },
		"both in a wait": func(r replication) {
			r.copySchema()
			r.to.Must(r.to.Open().Close())
			r.from.sql("SELECT coord.hold_back()")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newReplication(t)
			r.from.sql("SELECT setval('coord.tokens', 1::bigint << 52)") // The clock will not get a subscriber past these.
			prepare(r)
			r.subscribe()
			created := r.from.createdOf(r.from.Open(), "/before")
			left := r.from.strandedHold("/job")
			r.awaitEntry(left.Token())
			r.to.sql("DROP SUBSCRIPTION upgrade")

			session := r.to.Open()
			r.to.after(left, "the lock", func() error { return fixture.ErrOf(session.Mutex("/other").Lock(r.to.Ctx)) })()
			r.to.wantAtWork(r.to.URL(), max(left.Token(), created))
		})
	}
}

// The rival has seen an empty line, which the holder then joins on the publisher.
func TestASubscriberGrantsNothingWhileThePublisherHasSessions(t *testing.T) {
	t.Parallel()
	r := newReplication(t)
	r.copySchema()
	r.subscribe()
	holder := r.from.Open()
	r.awaitEntry(r.from.Lock(holder, "/first").Token())

	rival := r.to.Open()
	granted := make(chan error, 1)
	ctx, cancel := context.WithCancel(r.to.Ctx)
	defer cancel()
	r.to.Go(func() { granted <- fixture.ErrOf(rival.Mutex("/free").Lock(ctx)) })
	overtaken := r.to.Open()
	r.to.Go(func() { _, _ = overtaken.Mutex("/job").Lock(ctx) }) // Only its place in line matters.
	r.to.AwaitLine(rival.Mutex("/job"), 1)
	early := r.to.count("SELECT token FROM coord.entries WHERE path LIKE '%/job'")
	hold := r.from.Lock(holder, "/job")
	r.awaitEntry(hold.Token())
	if r.to.count(fmt.Sprint("SELECT count(*) FROM coord.entries e JOIN coord.leases l ON l.id = e.lease WHERE token = ", early)) > 0 {
		t.Error("a session that has seen itself first in line would be granted beside the publisher's holder")
	}

	r.from.Outlast(hold, 5*time.Second) // That is longer than a wait.
	select {
	case err := <-granted:
		t.Fatalf("the subscriber has granted a lock, or failed with %v", err)
	default:
	}
	r.from.Must(holder.Close())
	r.to.Must(fixture.Receive(r.to.Fixture, granted, "the lock"))
}
