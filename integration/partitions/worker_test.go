//go:build unix

package partitions

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/partition"
	"github.com/coord/coord/rig/fixture"
)

const (
	path     = "/shards"
	count    = 6
	nodePath = "/last-words"

	// With this set, to a job in JSON, the test binary is a worker.
	jobVariable = "COORD_TEST_WORKER"
)

type job struct {
	URL, ID, Journal string
	Grace            time.Duration
}

// A record is a line of the journal, to which all workers append. So it has one order of events.
type record struct {
	ID        string
	Partition int
	Token     uint64
	// Ending is empty when Own begins. When it ends, it is what came of a last fenced
	// write: "ok", "lost" for ErrLost, or the error's text.
	Ending string
}

func TestMain(m *testing.M) {
	text := os.Getenv(jobVariable)
	if text == "" {
		fixture.Main(m)
	}
	if err := work(text); err != nil {
		fmt.Fprintln(os.Stderr, "worker:", err)
		os.Exit(1)
	}
}

// work owns partitions until SIGTERM.
func work(text string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	journal, err := os.OpenFile(j.Journal, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer journal.Close()
	write := func(r record) {
		if err := json.NewEncoder(journal).Encode(r); err != nil {
			panic(err)
		}
	}
	session, err := coord.Open(ctx, j.URL)
	if err != nil {
		return err
	}
	defer session.Close()
	return partition.Run(ctx, session, path, partition.Config{
		ID: j.ID, Count: count, RestartGrace: j.Grace,
		Own: func(ctx context.Context, n int, hold coord.Hold) {
			write(record{j.ID, n, hold.Token(), ""})
			<-ctx.Done()
			_, err := session.Nodes().Set(context.WithoutCancel(ctx), nodePath, nil, coord.IfHeld(hold))
			write(record{j.ID, n, hold.Token(), describe(err)})
		},
	})
}

func describe(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, coord.ErrLost):
		return "lost"
	}
	return err.Error()
}
