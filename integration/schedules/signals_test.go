//go:build unix

package schedules

import (
	"syscall"
	"testing"

	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// midJob returns a replica that is running a job, and another that stands by.
func midJob(f *fixture.Fixture, sessionTimeout string) (runner, standby *replica, job note) {
	runner = startReplica(f, sessionTimeout)
	job = runner.await("started")
	standby = startReplica(f, "40s")
	return runner, standby, job
}

func awaitTwoInLine(f *fixture.Fixture) { f.AwaitLine(f.Open().Mutex(path+"/lock"), 2) }

func TestAStoppedRunnerFinishesItsTick(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(f *fixture.Fixture) {
		runner, standby, job := midJob(f, "40s")
		awaitTwoInLine(f)
		runner.signal(syscall.SIGTERM)
		runner.await("stopping")
		runner.endJob("finished")
		f.Must(runner.cmd.Wait())
		standby.awaitStart(job, 1)
	})
}

func TestAKilledRunnersTickIsRunAgain(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(f *fixture.Fixture) {
		runner, standby, job := midJob(f, "4s")
		runner.signal(syscall.SIGKILL)
		again := standby.awaitStart(job, 0)
		standby.endJob("finished")
		standby.awaitStart(again, 1)
	})
}

func TestAPausedRunnerUndoesNothing(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(f *fixture.Fixture) {
		runner, standby, job := midJob(f, "4s")
		runner.signal(syscall.SIGSTOP)
		again := standby.awaitStart(job, 0)
		standby.endJob("finished")
		next := standby.awaitStart(again, 1)

		runner.signal(syscall.SIGCONT)
		runner.endJob("lost")
		awaitTwoInLine(f)
		standby.signal(syscall.SIGTERM)
		standby.await("stopping")
		standby.endJob("finished")
		runner.awaitStart(next, 1)
	})
}
