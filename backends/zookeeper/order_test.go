package zookeeper_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coord/coord/driver"
)

type nodeCall func(context.Context, driver.Lease) error

var (
	nodeWrites = map[string]nodeCall{
		"Create": func(ctx context.Context, l driver.Lease) error {
			_, err := l.(driver.Nodes).Create(ctx, "/node", driver.CreateRequest{Data: []byte("data")})
			return err
		},
		"Set": func(ctx context.Context, l driver.Lease) error {
			_, err := l.(driver.Nodes).Set(ctx, "/node", nil, driver.Condition{Version: driver.AnyVersion, Owned: true})
			return err
		},
		"Delete": func(ctx context.Context, l driver.Lease) error {
			return l.(driver.Nodes).Delete(ctx, "/node", driver.Condition{Version: driver.AnyVersion})
		},
		"Transact": func(ctx context.Context, l driver.Lease) error {
			_, err := l.(driver.Transactor).Transact(ctx, []driver.Step{{Action: driver.CheckNode, Path: "/node", Version: driver.AnyVersion}}, nil)
			return err
		},
	}
	nodeReads = map[string]nodeCall{
		"Get": func(ctx context.Context, l driver.Lease) error {
			_, err := l.(driver.Nodes).Get(ctx, "/node")
			return err
		},
		"Children": func(ctx context.Context, l driver.Lease) error {
			_, err := l.(driver.Nodes).Children(ctx, "/node")
			return err
		},
	}
)

// The driver cannot tell a write that has yet to be sent from one that has yet to be answered.
// So a server that withholds its answer stands in for a goroutine that has stalled.
func TestNoCallOvertakesAWriteThatWasGivenUp(t *testing.T) {
	t.Parallel()
	for first, write := range nodeWrites {
		for _, calls := range []map[string]nodeCall{nodeWrites, nodeReads} {
			for second, call := range calls {
				t.Run(second+" after "+first, func(t *testing.T) {
					t.Parallel()
					if sent := requestsBehind(t, write, call); sent != 0 {
						t.Errorf("it sent %d requests before the write had ended", sent)
					}
				})
			}
		}
	}
}

// requestsBehind gives up on a write that the server has got, and counts the requests that a further call then sends.
func requestsBehind(t *testing.T, write, call nodeCall) int32 {
	const opSync, opMulti, badVersion = 9, 14, -103
	writing, giveUp := context.WithCancel(patient(t))
	defer giveUp()
	answering := make(chan struct{})
	answer := sync.OnceFunc(func() { close(answering) })
	defer answer()
	var requests atomic.Int32
	server := &fake{reply: func(op int32) int32 {
		if op == opCreate || op == opMulti || op == opSync {
			requests.Add(1)
			giveUp()
			<-answering
		}
		return badVersion
	}}
	lease, _ := server.open(t, 1)
	if err := write(writing, lease); !errors.Is(err, context.Canceled) || requests.Load() != 1 {
		t.Fatalf("the write gave %v after %d requests, want it cancelled after one", err, requests.Load())
	}
	briefly, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := call(briefly, lease); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the call gave %v, want it to wait", err)
	}
	answer()
	// The server answers in order, so it has counted all earlier requests when it answers this one.
	if err := lease.(driver.EntryData).SetEntryData(patient(t), "/lock", driver.Entry{Name: "entry"}, nil); !errors.Is(err, driver.ErrBadVersion) {
		t.Fatalf("the last request gave %v", err)
	}
	return requests.Load() - 1
}
