package postgres

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A race is a scene in which a join or a leave can be stopped just before it commits.
type race struct {
	scene
	slow, rival driver.Lease
	slowID      string
	brake       *pgx.Conn
}

// stopSQL stops the changes of entries that have the data "slow", while the brake has its lock.
const stopSQL = `
	CREATE FUNCTION public.stop() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$ BEGIN
		PERFORM pg_advisory_xact_lock_shared(1) WHERE (coalesce(NEW, OLD)).data = 'slow';
		RETURN NULL;
	END $$;
	CREATE CONSTRAINT TRIGGER stop AFTER INSERT OR DELETE ON coord.entries INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION public.stop()`

// runRaces runs stories one after the other, since each needs the gate to itself.
func runRaces(t *testing.T, kind testserver.Kind, stories map[string]func(race)) {
	server := testserver.New(t, kind, testserver.Options{})
	setUp := newScene(t, server)
	setUp.Must(setUp.Open().Close())
	setUp.sql(stopSQL)
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			r := race{scene: newScene(t, server)}
			r.sql("DELETE FROM coord.leases")
			r.slow = r.OpenLease(server.Addr(), time.Hour)
			r.Must(server.Scan(r.Ctx, testserver.Account, "SELECT id FROM coord.leases", &r.slowID))
			r.rival = r.OpenLease(server.Addr(), time.Hour)
			var err error
			r.brake, err = pgx.Connect(r.Ctx, server.AdminURL(testserver.Account))
			r.Must(err)
			defer r.brake.Close(r.Ctx)
			story(r)
		})
	}
}

func request(data string) driver.JoinRequest {
	return driver.JoinRequest{ID: rand.Text(), Kind: driver.Lock, Data: []byte(data)}
}

// join returns the new entry.
func (s scene) join(lease driver.Lease, path, data string) driver.Entry {
	s.Helper()
	line, err := lease.Join(s.Ctx, path, request(data))
	s.Must(err)
	return line[len(line)-1]
}

// start makes a call in the background, and returns a function that waits for it to succeed.
func (s scene) start(call func() error) (await func()) {
	done := make(chan error, 1)
	s.Go(func() { done <- call() })
	return func() {
		s.Helper()
		s.Must(fixture.Receive(s.Fixture, done, "a call to return"))
	}
}

func (r race) awaitBlocked(calls int) {
	r.Helper()
	fixture.AwaitEqual(r.Fixture, "calls that wait for a lock", calls, func() int { return r.count("SELECT count(*) FROM pg_locks WHERE NOT granted") })
}

// stop returns once a call is about to commit. The function that it returns lets the call finish.
func (r race) stop(call func() error) (finish func()) {
	r.Helper()
	r.Must(fixture.ErrOf(r.brake.Exec(r.Ctx, "BEGIN; SELECT pg_advisory_xact_lock(1)")))
	await := r.start(call)
	r.awaitBlocked(1)
	return func() {
		r.Must(fixture.ErrOf(r.brake.Exec(r.Ctx, "COMMIT")))
		await()
	}
}

// overtake requires that the second call waits for the first, which is about to commit.
func (r race) overtake(first, second func() error) {
	r.Helper()
	finish := r.stop(first)
	await := r.start(second)
	r.awaitBlocked(2)
	finish()
	await()
}

func (r race) slowJoin() error { return fixture.ErrOf(r.slow.Join(r.Ctx, "/job", request("slow"))) }

// failure calls a procedure as a request of the slow lease would on another connection.
func (r race) failure(procedure string, epoch int, args string) (failure string, err error) {
	conn, err := pgx.Connect(r.Ctx, r.Server.AdminURL(testserver.Account))
	if err != nil {
		return "", err
	}
	defer conn.Close(r.Ctx)
	rows, _ := conn.Query(r.Ctx, fmt.Sprintf("CALL coord.%s('%s', %d, %s)", procedure, r.slowID, epoch, args), pgx.QueryExecModeSimpleProtocol) // The rows have the error.
	result, err := pgx.CollectOneRow(rows, pgx.RowToMap)
	failure, _ = result["_failure"].(string)
	return failure, err
}

// fails returns a call that requires such a failure, or none if it is empty.
func (r race) fails(want, procedure string, epoch int, args string) func() error {
	return func() error {
		got, err := r.failure(procedure, epoch, args)
		if err == nil && got != want {
			err = fmt.Errorf("%s has failed with %q, want %q", procedure, got, want)
		}
		return err
	}
}

func (s scene) entries() int { return s.count("SELECT count(*) FROM coord.entries") }

func (s scene) wantLeft(left []driver.Entry, want ...driver.Entry) {
	s.Helper()
	if !slices.EqualFunc(left, want, func(a, b driver.Entry) bool { return a.Token == b.Token }) {
		s.Errorf("%v have left, want %v", left, want)
	}
}

func TestTheFastPathKeepsOrder(t *testing.T) {
	t.Parallel()
	runRaces(t, testserver.Postgres, map[string]func(race){
		"another path does not wait": func(r race) {
			other := r.count(fmt.Sprintf(`SELECT min(i) FROM generate_series(1, 9) i
				WHERE coord.hash(('%[1]s/' || i)::bytea) & 1023 <> coord.hash('%[1]s/job') & 1023`, r.Namespace))
			defer r.stop(r.slowJoin)()
			path := fmt.Sprint("/", other)
			r.Must(r.rival.Leave(r.Ctx, path, r.join(r.rival, path, "")))
		},
		"a join sees the join before it": func(r race) {
			var line []driver.Entry
			r.overtake(r.slowJoin, func() (err error) {
				line, err = r.rival.Join(r.Ctx, "/job", request("rival"))
				return err
			})
			if len(line) != 2 || string(line[1].Data) != "rival" || line[0].Token >= line[1].Token {
				r.Errorf("the second join has seen the line %v", line)
			}
		},
		"a fenced write sees a leave": func(r race) {
			e := r.join(r.slow, "/job", "slow")
			r.overtake(func() error { return r.slow.Leave(r.Ctx, "/job", e) },
				r.fails("no entry", "write_nodes", 0, fmt.Sprintf("'', '{%d}', NULL, '{create}', '{/n}', '{x}', '{0}', '{f}', '{0}'::bigint[]", e.Token)))
		},
		"a new epoch sees a join, and turns later ones away": func(r race) {
			req := request("slow")
			r.overtake(func() error { return fixture.ErrOf(r.slow.Join(r.Ctx, "/job", req)) }, r.fails("", "leave_line", 1, "'"+req.ID+"'"))
			r.Must(r.fails("old epoch", "change_lines", 0, "'{/late}', '{id}', '{lock}', '{x}', true, '{}', '{}'")())
			fixture.AwaitEqual(r.Fixture, "entries", 0, r.entries)
		},
		"the end of a lease sees a join": func(r race) {
			r.overtake(r.slowJoin, func() error { return r.Server.SQL(r.Ctx, testserver.Account, "DELETE FROM coord.leases") })
			r.WantErr(r.slowJoin(), driver.ErrLeaseGone)
			fixture.AwaitEqual(r.Fixture, "entries", 0, r.entries)
		},
		"a wait for the forgotten sees a join": func(r race) {
			r.overtake(r.slowJoin, func() error { return r.Server.SQL(r.Ctx, testserver.Account, "SELECT coord.hold_back()") })
			r.join(r.rival, "/other", "")
			forgetful, _ := driver.As[driver.Forgetful](r.rival)
			soon, cancel := context.WithTimeout(r.Ctx, 100*time.Millisecond)
			defer cancel()
			if forgetful.OutwaitForgotten(soon) == nil {
				r.Error("a join has not noticed that grants are held back")
			}
		},
		"a lease that never asks closes the fast path": func(r race) {
			announced := func() int {
				return r.count(fmt.Sprintf("SELECT count(*) FROM coord.changes WHERE path = '%s/job'", r.Namespace))
			}
			r.overtake(r.slowJoin, func() error {
				return r.Server.SQL(r.Ctx, testserver.Account, "INSERT INTO coord.leases (id, namespace, timeout) VALUES ('old', '', '1 hour')")
			})
			r.Must(r.rival.Leave(r.Ctx, "/job", r.join(r.rival, "/job", "")))
			r.sql("CALL coord.close_lease('old')")
			r.Must(r.rival.Leave(r.Ctx, "/job", r.join(r.rival, "/job", "")))
			if got := announced(); got != 2 {
				r.Errorf("%d changes were announced, want the 2 that were made while the lease was there", got)
			}
		},
		"a renewal does not wait for a batch": func(r race) {
			batcher, _ := driver.As[driver.Batcher](r.slow)
			calls := []driver.LineCall{{Path: "/a", Join: new(request("slow"))}, {Path: "/b", Join: new(request(""))}}
			defer r.stop(func() error { return fixture.ErrOf(batcher.Batch(r.Ctx, calls)) })()
			r.Must(fixture.ErrOf(r.slow.Renew(r.Ctx)))
		},
		"a renewal does not wait for a batch once a full server has room": func(r race) {
			r.Must(fixture.ErrOf(r.slow.Renew(r.Ctx)))
			surrendered, err := r.slow.WatchLine(r.Ctx, "/other")
			r.Must(err)
			defer r.stop(r.slowJoin)()
			r.sql("ALTER ROLE coord CONNECTION LIMIT 0")
			r.endConnections(renewing)
			renewed := r.start(func() error {
				if _, err := r.slow.Renew(r.Ctx); err == nil { // This try can still go to the link that has ended.
					return nil
				}
				return fixture.ErrOf(r.slow.Renew(r.Ctx))
			})
			fixture.Receive(r.Fixture, surrendered, "the renewals to take work's link")
			r.sql("ALTER ROLE coord CONNECTION LIMIT -1")
			renewed()
		},
	})
}

func TestAnAskDoesNotRaceWithAChange(t *testing.T) {
	t.Parallel()
	fixture.OnEach(t, []testserver.Kind{testserver.Postgres, testserver.PgBouncer}, func(t *testing.T, kind testserver.Kind) {
		runRaces(t, kind, map[string]func(race){
			"about an entry": func(r race) {
				e, own := r.join(r.slow, "/job", "slow"), r.join(r.rival, "/job", "")
				var left []driver.Entry
				r.overtake(func() error { return r.slow.Leave(r.Ctx, "/job", e) }, func() (err error) {
					left, err = r.rival.AwaitLeave(r.Ctx, "/job", []driver.Entry{e, own})
					return err
				})
				r.wantLeft(left, e)
			},
			"about a line": func(r race) {
				var changed driver.Signal
				r.overtake(r.slowJoin, func() (err error) {
					changed, err = r.rival.WatchLine(r.Ctx, "/job")
					return err
				})
				r.join(r.slow, "/job", "")
				fixture.Receive(r.Fixture, changed, "word of the next join")
			},
			"about an entry's data": func(r race) {
				e := r.join(r.slow, "/job", "")
				data, _ := driver.As[driver.EntryData](r.rival)
				_, changed, err := data.WatchEntryData(r.Ctx, "/job", e)
				r.Must(err)
				r.Must(r.slow.Leave(r.Ctx, "/job", e))
				fixture.Receive(r.Fixture, changed, "word of the leave")
			},
		})
	})
}
