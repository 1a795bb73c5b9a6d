// Package driver defines what a backend implements. Programs that take locks
// want package coord instead.
//
// A driver only translates. It keeps no deadline, decides no grant and repeats
// no write; the core does all of that. Every method is safe for concurrent use
// and returns soon after its context ends. Paths are clean, absolute and
// relative to [Config.Namespace]. They are compared byte by byte: no character is
// a wildcard, and case matters. A path has up to 1,024 bytes, and so has the namespace.
// The core keeps lines of its own below "/_coord", which is not a node.
//
// These interfaces never gain methods. New abilities arrive as optional
// interfaces on a [Lease], as [Nodes], [EntryData], [NativeLocker], [Adder], [Batcher],
// [Sweeper], [Reaper], [Surveyor], [Evictor] and [Mover] do. They are found with [As]. Package
// conformance checks a driver against all that is written here.
package driver

import (
	"context"
	"time"
)

// A Driver is a kind of backend.
type Driver interface {
	// Connect checks cfg and prepares a client. It touches no server.
	Connect(cfg Config) (Conn, error)
}

// A Conn is the client behind one session. It outlives the session's leases.
type Conn interface {
	// OpenLease starts a new server-side session.
	//
	// A driver that learns something between calls may tell notify, while
	// holding none of its locks: [ErrLeaseGone] if the lease has ended, another
	// error if the connection broke, nil if it is back.
	OpenLease(ctx context.Context, notify func(error)) (Lease, error)

	// Close ends every goroutine and connection, without waiting for a server.
	// It is called once, after the last call to Lease.Close.
	Close() error
}

// A Lease is one server-side session, and the calls made in it.
//
// Each path has a line: its entries, in the order that the server created them.
// Lines are independent of each other and of data nodes. An entry goes when the
// lease that made it ends.
type Lease interface {
	// Timeout is the timeout that the server granted.
	Timeout() time.Duration

	// Renew extends the lease and has a quorum confirm it. The server must then
	// keep the lease until at least since plus Timeout, by this machine's clock.
	// Usually since is the moment just before the renewal was sent.
	// Calls to Renew do not overlap, and must not queue behind other calls: it
	// sends its request however many of those are still waiting for an answer.
	//
	// Renew may revive a lease that is overdue, if the server has yet to end it and
	// nobody has seen its entries go. The core has given such a lease up already.
	Renew(ctx context.Context) (since time.Time, err error)

	// Close ends the lease on the server. It is repeated until it succeeds; a
	// lease that has ended already is a success. Nothing renews the lease after
	// the first call.
	Close(ctx context.Context) error

	// Join adds an entry at the back of a line, and returns the line as it was at
	// some moment after that. The new entry is in it, with its ID and Token.
	//
	// Join is idempotent: if the entry with req.ID exists, it is kept. It can
	// exist only if req.Try is above zero.
	Join(ctx context.Context, path string, req JoinRequest) ([]Entry, error)

	// List returns a line, reflecting every write that finished before the call.
	// Its first detail entries have their Token and Data; the others may.
	List(ctx context.Context, path string, detail int) ([]Entry, error)

	// Leave removes an entry of this lease, or returns [ErrNoEntry], as it does for
	// an entry of any other.
	//
	// If no Join has reported on the entry, e has only its ID. Leave then also
	// makes sure that the request of an earlier Join cannot create the entry later.
	Leave(ctx context.Context, path string, e Entry) error

	// AwaitLeave blocks until at least one of entries is not in the line, and
	// returns those that it knows to have left. They come in line order.
	// The caller has learnt of each entry from this lease.
	//
	// A lock is granted on this answer alone, so it must not run ahead of itself:
	// an entry of this lease that is asked about and not returned was still in
	// the line when all the returned ones had left. One snapshot shows that, and
	// so does one ordered stream of events with no gap.
	AwaitLeave(ctx context.Context, path string, entries []Entry) (left []Entry, err error)

	// WatchLine returns a [Signal] for entries joining or leaving a line.
	WatchLine(ctx context.Context, path string) (Signal, error)
}

// A Signal is closed by the first change after the call that returned it, or as
// soon as the driver could miss that change. It may be closed for no reason.
// It is needed until that call's context ends.
type Signal <-chan struct{}

// A Kind says what an entry waits for. A driver stores it and gives it back.
// It is a short word of lower-case ASCII letters.
type Kind string

// The kinds in use. Another client's entry that has no kind is a Lock.
const (
	Lock   Kind = "lock"
	Latch  Kind = "latch"
	Read   Kind = "read"
	Write  Kind = "write"
	Permit Kind = "lease" // of a semaphore
)

// An Entry is one place in a line.
type Entry struct {
	// Name is the driver's handle on the entry. No other entry of the line has it
	// or will have it.
	Name string
	// ID is the JoinRequest's. It is set in the entry that Join has added and in
	// the one given to Leave, and may be empty in any other.
	ID   string
	Kind Kind
	// Token is above zero, and above that of every entry that the path ever had
	// before this one.
	Token uint64
	Data  []byte
}

// A JoinRequest describes a new entry.
type JoinRequest struct {
	// ID is a random UUID in its 36-character form.
	ID   string
	Kind Kind
	Data []byte

	// Try counts the earlier calls with this ID whose outcome is unknown. Their
	// requests may still be on the way; once this call succeeds, they must
	// never take effect.
	Try int

	// Beside, if not nil, is an entry of this lease. The new entry goes directly
	// behind it instead of at the back, and keeps that place when it has left.
	Beside *Entry
}

// EntryData is implemented by a [Lease] whose entries' data can change.
// Revocation needs it. Both methods return [ErrNoEntry] if e has left.
type EntryData interface {
	// SetEntryData replaces the data of any lease's entry, and nothing else.
	SetEntryData(ctx context.Context, path string, e Entry, data []byte) error
	// WatchEntryData returns an entry's data, and a Signal for its next change.
	WatchEntryData(ctx context.Context, path string, e Entry) ([]byte, Signal, error)
}

// NativeLocker is implemented by a [Lease] that shares locks with clients that
// do not queue. The head of a line then holds only once it has their lock too.
// Leave gives that lock up.
type NativeLocker interface {
	// LockNative takes the native lock for e, provided that e is still in line.
	// It is idempotent. It reports false only if wait is false.
	LockNative(ctx context.Context, path string, e Entry, wait bool) (bool, error)
	// AwaitNativeLoss blocks until e no longer has the native lock.
	AwaitNativeLoss(ctx context.Context, path string, e Entry) error
}
