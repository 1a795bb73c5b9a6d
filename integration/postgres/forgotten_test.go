package postgres

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/postgres"
	"github.com/coord/coord/conformance/faultproxy"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// outlasting is the timeout of a holder that must outlast a restore of its server.
var outlasting = coord.WithSessionTimeout(10 * time.Second)

// forgetfulScene has a database in which only the test's own timeouts say how long a wait is.
func forgetfulScene(t *testing.T, options testserver.Options) scene {
	s := newScene(t, testserver.New(t, testserver.Postgres, options))
	s.Options = []coord.Option{brief, persistent}
	s.sql(postgres.Schema(testserver.Account))
	s.sql("UPDATE coord.state SET longest_timeout = '1 second'")
	return s
}

// lag isolates a standby that has every commit so far.
func (s scene) lag() *testserver.Member {
	standbys, err := s.Server.Followers()
	s.Must(err)
	s.Eventually("the standbys to catch up", func() bool {
		return s.count("SELECT count(*) FROM pg_stat_replication WHERE replay_lsn >= pg_current_wal_flush_lsn()") == len(standbys)
	})
	s.Must(standbys[0].Isolate())
	return standbys[0]
}

// strandedHold returns a hold whose session reaches no server any more.
func (s scene) strandedHold(path string) coord.Hold {
	proxy := fixture.Proxy(s, s.Server.Addr())
	hold := s.Lock(s.OpenAt([]string{proxy.Addr()}, outlasting), path)
	proxy.Drop(faultproxy.Both)
	return hold
}

// after starts an attempt that must succeed, but not before the forgotten hold's deadline.
func (s scene) after(forgotten coord.Hold, what string, attempt func() error) (await func()) {
	done := make(chan error, 1)
	s.Go(func() {
		err := attempt()
		if early := time.Until(forgotten.Deadline()); err == nil && early > 0 {
			s.Errorf("%s was granted %v before the forgotten holder's deadline", what, early)
		}
		done <- err
	})
	return func() { s.Must(fixture.Receive(s.Fixture, done, what)) }
}

func (s scene) must(restore func() error, err error) func() error {
	s.Helper()
	s.Must(err)
	return restore
}

// The holder's lease is lost with its entry. Only an earlier session has had so long a timeout.
func TestNothingIsGrantedUntilAForgottenHolderHasStopped(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		options testserver.Options
		save    func(scene) (lose func() error)
	}{
		"a standby that lags": {testserver.Options{Cluster: true, Asynchronous: true}, func(s scene) func() error { return s.lag().Promote }},
		"an unconfirmed standby": {testserver.Options{Cluster: true}, func(s scene) func() error {
			behind := s.lag()
			return func() error { return errors.Join(behind.Promote(), s.Server.StartAll()) }
		}},
		"a base backup":   {save: func(s scene) func() error { return s.must(s.Server.BaseBackUp(false)) }},
		"a point in time": {save: func(s scene) func() error { return s.must(s.Server.BaseBackUp(true)) }},
		"a crash without fsync": {testserver.Options{Args: []string{"fsync=off"}}, func(s scene) func() error {
			defer func() { s.Must(s.Server.EndWait(s.Ctx)) }()
			return s.must(s.Server.Snapshot())
		}},
		"a dump": {save: func(s scene) func() error {
			load, err := s.Server.Dump()
			s.Must(err)
			s.Must(load("restored"))
			return func() error {
				for _, sql := range []string{"DROP DATABASE coord (FORCE)", "ALTER DATABASE restored RENAME TO coord"} {
					s.Must(s.Server.SQL(s.Ctx, "postgres", sql))
				}
				return nil
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := forgetfulScene(t, c.options)
			s.Must(s.Open(outlasting).Close())
			lose := c.save(s)
			forgotten := s.strandedHold("/job")
			s.Must(lose())

			rival := s.Open()
			s.after(forgotten, "the lock", func() error { return fixture.ErrOf(rival.Mutex("/job").Lock(s.Ctx)) })()
		})
	}
}

// No record of the holder's timeout is left, and the new primary's clock jumps ahead.
func TestEveryKindOfHoldWaitsForTheForgotten(t *testing.T) {
	t.Parallel()
	s := forgetfulScene(t, testserver.Options{Cluster: true, Asynchronous: true, FakeClock: true})
	s.sql("UPDATE coord.state SET longest_timeout = '9 seconds'")
	steady := coord.WithSessionTimeout(9 * time.Second)
	holder, waiter := s.Open(steady), s.Open(steady)
	kept, handedOn := s.Lock(holder, "/kept"), s.Lock(holder, "/line")
	granted := make(chan error, 1)
	s.Go(func() { granted <- fixture.ErrOf(waiter.Mutex("/line").Lock(s.Ctx)) })
	s.AwaitLine(holder.Mutex("/line"), 2)
	behind := s.lag()
	forgotten := s.strandedHold("/job")
	s.Must(behind.Promote())

	rival := s.Open(outlasting)
	items, err := queue.NewFIFO(s.Open(outlasting, coord.WithRetryPolicy(coord.RetryNTimes(2, time.Millisecond))), "/items")
	s.Must(err)
	s.Must(items.Put(s.Ctx, nil))
	s.stepClock(time.Hour)
	s.sql("INSERT INTO coord.leases (id, namespace, timeout) VALUES ('old', '', '1 hour')")
	attempts := []func(){
		s.after(forgotten, "a waiter's lock", func() error { return <-granted }),
		s.after(forgotten, "TryLock", func() error { return fixture.ErrOf(rival.Mutex("/job").TryLock(s.Ctx)) }),
		s.after(forgotten, "a queue's item", func() error { return fixture.ErrOf(items.Take(s.Ctx)) }),
		s.after(forgotten, "an ephemeral node", func() error { return fixture.ErrOf(rival.Nodes().Create(s.Ctx, "/e", nil, coord.Ephemeral)) }),
		s.after(forgotten, "a join of revision 1", func() error {
			for {
				err := s.Server.SQL(s.Ctx, testserver.Account, "CALL coord.join_line('old', 0, '/old', 'id', 'lock', '', 0, true)")
				if err == nil || !strings.Contains(err.Error(), "55P03") {
					return err
				}
				time.Sleep(100 * time.Millisecond)
			}
		}),
	}
	s.Must(handedOn.Release())
	s.Must(fixture.ErrOf(rival.Nodes().Create(s.Ctx, "/plain", nil)))
	for _, await := range attempts {
		await()
	}
	s.Must(kept.Err())
}

// The server cannot tell a copy of its disk from a crash, but a session whose renewals it lacks can.
func TestASessionNoticesARestoredSnapshot(t *testing.T) {
	t.Parallel()
	s := forgetfulScene(t, testserver.Options{})
	s.Must(s.Open(outlasting).Close())
	restore := s.must(s.Server.Snapshot())
	witness := s.OpenLease(s.Server.Addr(), 10*time.Second)
	s.Must(fixture.ErrOf(witness.Renew(s.Ctx)))
	forgotten := s.strandedHold("/job")
	s.Must(restore())
	s.Eventually("the witness to reach the server", func() bool { return errors.Is(fixture.ErrOf(witness.Renew(s.Ctx)), driver.ErrLeaseGone) })

	rival := s.Open()
	s.after(forgotten, "the lock", func() error { return fixture.ErrOf(rival.Mutex("/job").Lock(s.Ctx)) })()
}

// Any wait would outlast the test.
func TestADurableRestartCostsNoHoldAndNoWait(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	holder, waiter := s.Open(persistent), s.Open(persistent)
	s.sql("UPDATE coord.state SET longest_timeout = '1 day'")
	m := s.Server.Members()[0]
	for _, stop := range []func() error{m.Kill, m.Stop} {
		hold := s.Lock(holder, "/job")
		done := make(chan error, 1)
		s.Go(func() {
			done <- waiter.Mutex("/job").Do(s.Ctx, func(context.Context, coord.Hold) error { return nil })
		})
		s.AwaitLine(holder.Mutex("/job"), 2)
		s.Must(stop())
		s.Must(m.Start())
		s.tokenOf(holder, "/other")
		s.Must(hold.Release())
		s.Must(fixture.Receive(s.Fixture, done, "the waiter to hold"))
	}
}

func TestAnAdministratorCanBeginAndEndTheWait(t *testing.T) {
	t.Parallel()
	s := newScene(t, testserver.New(t, testserver.Postgres, testserver.Options{}))
	session := s.Open()
	s.sql("UPDATE coord.state SET longest_timeout = '1 day'; SELECT coord.hold_back()")
	soon, cancel := context.WithTimeout(s.Ctx, time.Second)
	defer cancel()
	if _, err := session.Mutex("/job").TryLock(soon); err == nil {
		t.Fatal("the lock was granted")
	}
	s.Must(s.Server.EndWait(s.Ctx))
	s.tokenOf(session, "/job")
}
