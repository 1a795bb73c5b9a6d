//go:build unix

package schedules

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/schedule"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

const (
	path     = "/job"
	interval = 100 * time.Millisecond

	// With this set, the test binary is a replica.
	urlVariable = "COORD_TEST_REPLICA_URL"
)

func TestMain(m *testing.M) {
	url := os.Getenv(urlVariable)
	if url == "" {
		fixture.Main(m)
	}
	if err := beReplica(url); err != nil {
		fmt.Fprintln(os.Stderr, "replica:", err)
		os.Exit(1)
	}
}

// A note is what a replica says: that a job has "started", has "finished" or was
// "lost", or that the replica is "stopping".
type note struct {
	What  string
	Tick  time.Time
	Token uint64
}

// beReplica runs jobs until SIGTERM. Each lasts until a line of input comes.
func beReplica(url string) error {
	running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	say := func(n note) { _ = json.NewEncoder(os.Stdout).Encode(n) }
	context.AfterFunc(running, func() { say(note{What: "stopping"}) })
	session, err := coord.Open(running, url)
	if err != nil {
		return err
	}
	defer session.Close()
	lines := bufio.NewScanner(os.Stdin)
	return schedule.Run(running, session, path, schedule.Config{
		When:  schedule.Every(interval),
		Grace: time.Hour,
		Job: func(_ context.Context, tick time.Time, hold coord.Hold) error {
			say(note{"started", tick, hold.Token()})
			if !lines.Scan() {
				os.Exit(1) // The test has gone.
			}
			if errors.Is(hold.Err(), coord.ErrLost) {
				say(note{"lost", tick, hold.Token()})
			} else {
				say(note{"finished", tick, hold.Token()})
			}
			return nil
		},
	})
}

// A replica is a process that runs beReplica. It is killed when the test ends.
type replica struct {
	f     *fixture.Fixture
	cmd   *exec.Cmd
	input io.Writer
	notes *json.Decoder
}

func startReplica(f *fixture.Fixture, sessionTimeout string) *replica {
	self, err := os.Executable()
	f.Must(err)
	cmd := exec.CommandContext(f.Ctx, self)
	cmd.Env = append(testserver.CleanEnv(), urlVariable+"="+f.URL("session_timeout="+sessionTimeout), "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = f.Output()
	input, err := cmd.StdinPipe()
	f.Must(err)
	output, err := cmd.StdoutPipe()
	f.Must(err)
	f.Must(cmd.Start())
	f.Cleanup(func() { _ = cmd.Wait() }) // It has been killed, or waited for already.
	return &replica{f, cmd, input, json.NewDecoder(output)}
}

func (r *replica) signal(sig syscall.Signal) { r.f.Must(r.cmd.Process.Signal(sig)) }

func (r *replica) await(what string) (n note) {
	r.f.Helper()
	if r.f.Must(r.notes.Decode(&n)); n.What != what {
		r.f.Fatalf("the replica says %+v, want %q", n, what)
	}
	return n
}

// awaitStart waits for a job, which must be for the tick so many after an earlier job's.
func (r *replica) awaitStart(earlier note, ticks int) note {
	r.f.Helper()
	n := r.await("started")
	if n.Tick.Sub(earlier.Tick) != time.Duration(ticks)*interval || n.Token <= earlier.Token {
		r.f.Fatalf("%+v follows %+v, want a higher token and %d ticks more", n, earlier, ticks)
	}
	return n
}

func (r *replica) endJob(outcome string) {
	r.f.Helper()
	_, err := fmt.Fprintln(r.input)
	r.f.Must(err)
	r.await(outcome)
}

func newScene(t *testing.T, server *testserver.Server) *fixture.Fixture {
	return fixture.New(t, server, 3*time.Minute)
}
