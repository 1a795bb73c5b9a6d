// Package port is the one boundary between the drivers and all that is above them.
//
// Package driver gives a backend a small contract and many optional interfaces. A [Lease] has
// no optional method. [Of] makes one from a driver's lease, and fills in what the driver lacks.
// So code that stands between the core and a driver cannot overlook a call: it does not
// compile until it has every method.
package port

import (
	"context"
	"errors"
	"time"

	"github.com/coord/coord/driver"
)

// A Conn is a [driver.Conn] whose leases are those of this package.
type Conn interface {
	OpenLease(ctx context.Context, notify func(error)) (Lease, error)
	Close() error
}

// A Lease has every call that a session can make. A method with no comment here means what it
// does in package driver. If the driver lacks its ability, it does what absent.go says.
type Lease interface {
	// Facts asks no server.
	Facts() Facts
	Timeout() time.Duration
	Renew(ctx context.Context) (since time.Time, err error)
	Close(ctx context.Context) error

	// Join is the one way to add an entry outside a batch. If list is set, it also returns the line.
	Join(ctx context.Context, path string, req driver.JoinRequest, list bool) (made driver.Entry, line []driver.Entry, err error)
	Leave(ctx context.Context, path string, e driver.Entry) error
	List(ctx context.Context, path string, detail int) ([]driver.Entry, error)
	AwaitLeave(ctx context.Context, path string, entries []driver.Entry) (left []driver.Entry, err error)
	WatchLine(ctx context.Context, path string) (driver.Signal, error)
	driver.Batcher
	driver.EntryData
	driver.NativeLocker
	driver.Sweeper
	driver.Reaper
	driver.Forgetful
	driver.Surveyor
	driver.Evictor

	// Write is the one way to create, set and delete nodes. It returns a result for each step.
	Write(ctx context.Context, w Write) ([]driver.StepResult, error)
	// LockNode may only create the lock. It then returns zero, and the caller reads both nodes.
	LockNode(ctx context.Context, req driver.NodeLockRequest) (created uint64, node driver.Node, err error)
	Get(ctx context.Context, path string) (driver.Node, error)
	Children(ctx context.Context, path string) ([]string, error)
	WatchNode(ctx context.Context, path string) (driver.Signal, error)
	WatchChildren(ctx context.Context, path string) (driver.Signal, error)
	driver.Feeder
	driver.ChildFeeder

	// Mover returns the calls that carry out a move. It is never nil.
	Mover() Mover
}

// A Mover has the calls that read and write signposts and copy nodes. They are apart from the
// others because they obey no signpost, so a lease that a move guards gives out [NoMover].
type Mover interface {
	driver.Mover
	driver.SignpostFinder
	driver.Copier
}

// NoMover refuses every call.
var NoMover Mover = none

// Facts are what is known of a lease without a request.
type Facts struct {
	Abilities
	// Numbering has been applied to the tokens and versions that the lease shows.
	Numbering Numbering
	// Origin is the driver's own lease, for staging faults. A call to it bypasses the decorators.
	Origin driver.Lease
}

// ErrNotListed is the error of a Join whose entry may or may not have been made.
var ErrNotListed = errors.New("the join's answer lacks its entry")
