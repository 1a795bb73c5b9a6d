//go:build unix

package main

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/discovery"
	"github.com/coord/coord/recipes/partition"
	"github.com/coord/coord/recipes/queue"
	"github.com/coord/coord/recipes/schedule"
	"github.com/coord/coord/rig/testserver"
)

// onEachStore is onEachServer, with PostgreSQL too.
func onEachStore(t *testing.T, test func(s site)) {
	onEachServer(t, test)
	t.Run(testserver.Postgres.String(), func(t *testing.T) {
		t.Parallel()
		test(newSite(t, testserver.Postgres))
	})
}

// runRecipe runs a recipe on a session of its own, until the test ends or stop is called.
func (s site) runRecipe(run func(context.Context, coord.Session) error) (stop func()) {
	ctx, session := s.open()
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx, session); err != nil && ctx.Err() == nil {
			s.Error(err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
		session.Close()
	}
	s.Cleanup(stop)
	return stop
}

func (s site) output(args ...string) string {
	s.Helper()
	return s.start(args...).wantExit(0).stdout.String()
}

func TestAnEmptyValueMustBeAskedFor(t *testing.T) {
	onEachServer(t, func(s site) {
		s.start("set", "/k", "kept").wantExit(0)
		for _, input := range []string{"", "\n"} {
			s.start("set", "/k").finish(input).wantExit(exitUsage).wantMessage("unset variable")
		}
		s.start("get", "/k").wantExit(0).wantOutput("kept")
		s.start("set", "/k", "").wantExit(0)
		s.start("get", "/k").wantExit(0).wantOutput("")
	})
}

func TestRmSaysWhatIsInUse(t *testing.T) {
	onEachStore(t, func(s site) {
		ctx, session := s.open()
		registry, err := discovery.New(session, "/app/services")
		check(s.T, err)
		registration, err := registry.Register(ctx, discovery.Instance{Name: "billing", ID: "one", Address: "192.0.2.1", Port: 80})
		check(s.T, err)
		defer registration.Close()
		hold := s.lock("/app/jobs/nightly", "host1")
		s.start("set", "/app/config", "1").wantExit(0)
		all := s.output("ls", "-r", "/app")

		const instance = "/app/services/billing/one"
		s.start("rm", "-r", "/app").wantExit(exitConflict).
			wantMessage(`"` + instance + `" is an ephemeral node`).wantMessage(`"/app/jobs/nightly" is held by "host1"`).wantMessage("--force")
		s.start("rm", instance).wantExit(exitConflict).wantMessage("in use")
		s.start("rm", "-r", "--dry-run", "/app").wantExit(exitConflict).wantOutput("/app\n" + all).wantMessage(instance)
		s.start("rm", "-r", "--dry-run", "--force", "/app").wantExit(0).wantOutput("/app\n" + all).wantMessage(instance)
		s.start("rm", "/app").wantExit(exitConflict).wantMessage("give -r")
		s.start("rm", "--dry-run", "/app/config").wantExit(0).wantOutput("/app/config\n")
		s.start("ls", "-r", "/app").wantExit(0).wantOutput(all)

		s.start("rm", "--force", instance).wantExit(0)
		check(s.T, errors.Join(registration.Close(), hold.Release(), session.Close()))
		s.awaitLine("/app/jobs/nightly", 0)
		s.start("rm", "-r", "/app").wantExit(0)
		s.start("ls").wantExit(0).wantOutput("")
	})
}

func TestRmNamesTheLockThatKeepsANode(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.ZooKeeper)
	s.start("set", "/app/z", "1").wantExit(0)
	s.lock("/app/job", "host1")
	s.start("rm", "-r", "--force", "/app").wantExit(exitConflict).wantMessage(`"/app/job" is held by "host1"`).wantMessage("may have been deleted")
}

func TestRmChecksItsArgumentsBeforeItDeletes(t *testing.T) {
	onEachServer(t, func(s site) {
		s.start("set", "/app/a", "1").wantExit(0)
		foreign := []string{"/app/dir/ illegal", "/app/implied/c"}
		if s.server.Kind() == testserver.ZooKeeper { // Elsewhere a key implies its parents.
			foreign = append([]string{"/app/dir", "/app/implied"}, foreign...)
		}
		for _, path := range foreign {
			check(s.T, s.server.Fill(s.Context(), "", s.namespace+path))
		}
		s.start("rm", "-r", "--force", "/app/").wantExit(exitUsage).wantMessage("unset")
		s.start("rm", "-r", "/").wantExit(exitUsage)
		s.start("rm", "-r", "/app", "--if-version", "7").wantExit(exitConflict)
		s.start("get", "/app/a").wantExit(0)
		s.start("rm", "-r", "/app", "--if-version", "0").wantExit(0)
		s.start("ls").wantExit(0).wantOutput("")
	})
}

func TestALiveScheduleKeepsItsRecord(t *testing.T) {
	onEachStore(t, func(s site) {
		stop := s.runRecipe(func(ctx context.Context, session coord.Session) error {
			const century = 100 * 365 * 24 * time.Hour // So the replica is between ticks, and has no lock.
			return schedule.Run(ctx, session, "/app/bill", schedule.Config{
				When: schedule.Every(century), Job: func(context.Context, time.Time, coord.Hold) error { return nil },
			})
		})
		s.start("get", "--watch", "/app/bill/record").stdout.await("through")
		record := s.output("get", "/app/bill/record")

		const older = `{"through":"2020-01-01T00:00:00Z"}`
		line := func(path string) string {
			return `{"path":"` + path + `","value":"` + strings.ReplaceAll(older, `"`, `\"`) + `"}`
		}
		for top, path := range map[string]string{"/": "app/bill/record", "/app/bill": "record", "/app/bill/record": "."} {
			s.start("import", "--overwrite", top).finish(line(path)).wantExit(exitConflict).wantMessage("schedule that is running")
		}
		for _, args := range [][]string{{"set", "/app/bill/record", older}, {"rm", "/app/bill/record"}, {"rm", "-r", "/app"}, {"counter", "set", "/app/bill/record", "1"}} {
			s.start(args...).wantExit(exitConflict).wantMessage("schedule that is running")
		}
		s.start("import", "--overwrite", "/app").finish(s.output("export", "/app") + line("beside")).wantExit(0)
		s.start("get", "/app/bill/record").wantExit(0).wantOutput(record)

		stop()
		s.start("import", "--overwrite", "/app/bill").finish(line("record")).wantExit(0)

		// That is a record as the replicas that leave no trace write it.
		s.start("import", "--overwrite", "/app/bill").finish(strings.Replace(line("record"), "2020", "2019", 1)).wantExit(exitConflict).wantMessage("may be running")
		s.start("set", "--force", "/app/bill/record", record).wantExit(0)
	})
}

func TestLivePartitionsKeepTheirPlan(t *testing.T) {
	onEachStore(t, func(s site) {
		stop := s.runRecipe(func(ctx context.Context, session coord.Session) error {
			return partition.Run(ctx, session, "/mail", partition.Config{
				ID: "w", Count: 1, Own: func(ctx context.Context, _ int, _ coord.Hold) { <-ctx.Done() },
			})
		})
		s.awaitLine("/mail/locks/0", 1)
		const blank = `{"path":"plan","value":""}`
		s.start("import", "--overwrite", "/mail").finish(blank).wantExit(exitConflict).wantMessage("workers are running")
		s.start("rm", "/mail/plan").wantExit(exitConflict)
		stop()
		s.start("import", "--overwrite", "/mail").finish(blank).wantExit(0)
	})
}

func TestAQueueKeepsItsProgress(t *testing.T) {
	onEachStore(t, func(s site) {
		ctx, session := s.open()
		items, err := queue.NewFIFO(session, "/q")
		check(s.T, err)
		check(s.T, items.PutAll(ctx, [][]byte{[]byte("a"), []byte("b")}))
		file := s.output("export", "/q")
		for _, name := range []string{"/q/queue-0000000000", "/q/queue-0000000001"} {
			item, err := items.Take(ctx)
			check(s.T, err)
			s.start("rm", "-r", "/q").wantExit(exitConflict).wantMessage(name + `" is a queue's item that a consumer has taken`)
			s.start("import", "/q").finish(`{"path":"queue-0000000009","value":""}`).wantExit(exitConflict).wantMessage("consumers are at work")
			check(s.T, item.Ack(ctx))
			s.start("import", "/q").finish(file).wantExit(exitConflict).wantMessage("has served")
		}
		s.start("ls", "/q").wantExit(0).wantOutput("")
		s.start("import", "--force", "/q").finish(file).wantExit(0).wantOutput("2 created, 0 replaced, 1 unchanged\n")
	})
}

func TestRmFindsAnItemThatIsTakenAtAnotherLockPath(t *testing.T) {
	onEachServer(t, func(s site) {
		ctx, session := s.open()
		take := func(path string, opts ...queue.Option) *queue.Item {
			items, err := queue.NewFIFO(session, path, opts...)
			check(s.T, err)
			check(s.T, items.Put(ctx, []byte("a")))
			item, err := items.Take(ctx)
			check(s.T, err)
			return item
		}
		take("/other")
		item := take("/q", queue.WithLockPath("/marks/of/q"))
		s.start("rm", "-r", "/q").wantExit(exitConflict).wantMessage("/marks/of/q/queue-0000000000")
		check(s.T, item.Release())
		s.start("rm", "-r", "/q").wantExit(0)
	})
}

func TestImportKeepsAnEmptyNodeAtALockedPath(t *testing.T) {
	onEachServer(t, func(s site) {
		s.lock("/app/job", "holder")
		s.start("import", "/app").finish(`{"path":"job","value":""}`).wantExit(0)
		s.start("export", "/app").wantExit(0).stdout.await(`{"path":"job",`) // It leaves out what only a lock keeps.
		s.start("import", "--overwrite", "/app").finish(`{"path":"job","value":"1"}`).wantExit(0)
	})
}
