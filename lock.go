package coord

import (
	"context"
	"fmt"
	"iter"
	"os"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
)

// A Mutex is a fair, reentrant lock, as Curator's InterProcessMutex is. Holds
// are granted in the order that the server saw the requests.
//
// The owner is the context. A call whose context derives from that of a live
// hold, on the same session and path, re-enters the lock with the same token.
// It gets a Hold of its own, and the last release frees the lock. So goroutines
// that share a hold's context are one owner and do not exclude each other. Any
// other call queues, also on the same Mutex value.
type Mutex interface {
	// Lock waits for the lock. ctx bounds the wait, not the hold. A waiter keeps its
	// place through denials that last for less than the connect timeout.
	Lock(ctx context.Context) (Hold, error)
	// TryLock returns ErrLocked if anyone is ahead. On PostgreSQL and Kubernetes, if
	// their lease is overdue, it first waits up to that lease's timeout to see it end.
	TryLock(ctx context.Context) (Hold, error)
	// Do runs fn under the lock, with a context that ends with ctx or the hold.
	// It returns fn's error, joined with ErrLost if the hold ended first. Once ctx has
	// ended, it does not wait for the server to confirm the release. The session sees to
	// that, and so does its Close.
	Do(ctx context.Context, fn func(ctx context.Context, hold Hold) error) error

	// Participants returns the holder and then the waiters, in order.
	Participants(ctx context.Context) ([]Participant, error)
	// Observe yields the participants, now and when they change. It may merge
	// changes, and rides out what [Nodes] Watch does. It ends with ctx, or after an error.
	Observe(ctx context.Context) iter.Seq2[[]Participant, error]

	sealed()
}

// A Hold is a lock, a permit, a term of leadership, a queue's item or the stay of a presence,
// for as long as it lasts. Any of them can fence a write. It is safe for concurrent use.
type Hold interface {
	// Context ends when the hold is released or lost; on loss, [context.Cause]
	// matches ErrLost. It has the values of the context that asked for the hold,
	// but not its deadline.
	Context() context.Context
	// Token is the fencing token, which rises from one exclusive holder of a
	// path to the next.
	Token() uint64
	// Err returns nil while the hold lasts, and then its context's cause. It reads
	// the clock itself, so it is right just after a pause of the process.
	Err() error
	// Deadline is the earliest that the server could hand the lock on. It moves
	// with each renewal. If renewals fail, the context ends a margin before it.
	Deadline() time.Time
	// Release ends the hold. It is safe to repeat and to defer, and returns ErrLost
	// if the hold ended first. It waits up to three seconds for the server, and
	// then goes on in the background.
	Release() error

	core.Held
}

// Combine makes one hold of several, which may be of any kinds. It ends as soon as any of them
// does, and the others stay held until their release. Releasing it releases them all, so a presence
// or a member among them goes and comes back. Its token is the first one's, and its context
// re-enters each lock. [IfHeld] checks each of them, and needs them to be of one session.
func Combine(holds ...Hold) (Hold, error) {
	held := make([]core.Held, len(holds))
	for i, hold := range holds {
		if err := core.CheckHeld(hold); err != nil {
			return nil, err
		}
		held[i] = hold
	}
	if len(held) == 0 {
		return nil, invalid("there are no holds to combine")
	}
	return core.Combine(held...), nil
}

// A Participant holds a lock, leads an election or waits to.
type Participant struct {
	// ID is the text that it gave. It comes from another process: escape it
	// before showing it.
	ID string
	// Token is the token that its hold has, or will have.
	Token uint64
	// Holding is true at the head of the line.
	Holding bool
}

// A LockOption configures a [Mutex].
type LockOption func(*core.LockConfig)

// WithID sets the text, of up to 1,024 bytes, by which others see this
// participant. The default is host:pid. It has no bearing on who owns the lock.
func WithID(id string) LockOption {
	return core.LockOption(func(c *core.Claim) { c.ID = id })
}

var processID = sync.OnceValue(func() string {
	host, _ := os.Hostname() // The id only informs.
	return fmt.Sprintf("%s:%d", host, os.Getpid())
})

func (s session) Mutex(path string, opts ...LockOption) Mutex {
	return mutex{newLine(s.core, core.Claim{Path: path, Kind: driver.Lock, Role: core.Locker, ID: processID()}, opts)}
}

type mutex struct{ line }

func (m mutex) Lock(ctx context.Context) (Hold, error) {
	return m.acquire(ctx, "lock", m.claim)
}

func (m mutex) TryLock(ctx context.Context) (Hold, error) {
	claim := m.claim
	claim.NoWait = true
	return m.acquire(ctx, "lock", claim)
}

func (m mutex) Do(ctx context.Context, fn func(context.Context, Hold) error) error {
	return core.Do(ctx, "lock", m.claim.Path, m.Lock, fn)
}

func (m mutex) Observe(ctx context.Context) iter.Seq2[[]Participant, error] {
	return m.observe(ctx, everyone)
}
