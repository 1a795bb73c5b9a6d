package coord

import (
	"errors"
	"fmt"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
)

// Errors that any call may return, as may its context's. Match them with [errors.Is].
var (
	// ErrInvalid reports a bad URL, option, path or value.
	ErrInvalid = core.ErrInvalid
	// ErrUnavailable reports that no server answered before the retry policy gave
	// up, or before the context's deadline, which the error then matches too.
	ErrUnavailable = driver.ErrUnavailable
	// ErrDenied reports wrong credentials, a bad certificate or a missing right.
	ErrDenied = driver.ErrDenied
	// ErrRefused reports that the server said no for a reason of its own, such as a quota.
	ErrRefused = driver.ErrRefused
	// ErrMoved reports a URL whose namespace has moved away, or has yet to arrive. Its text
	// has the URL to use. It matches ErrRefused too.
	ErrMoved = core.ErrMoved
	// ErrClosed reports that the session, latch or selector is closed.
	ErrClosed = core.ErrClosed
)

// Errors of locks and elections.
var (
	// ErrLocked reports that TryLock found someone ahead.
	ErrLocked = core.ErrLocked
	// ErrLost reports that a hold ended before its release. If closing the
	// session ended it, the error matches ErrClosed too.
	ErrLost = core.ErrLost
	// ErrReleased is the cause of a hold's context after Release.
	ErrReleased = core.ErrReleased
	// ErrInterrupted is the cause of a term's context after [LeaderSelector.Interrupt].
	ErrInterrupted = errors.New("coord: term interrupted")
	// ErrNoLeader reports an election with no candidate.
	ErrNoLeader = errors.New("coord: no leader")
	// ErrNoEntry reports that the token given to [Session.Evict] is not in the line.
	ErrNoEntry = driver.ErrNoEntry
)

// Errors of [Nodes].
var (
	// ErrExists reports that the node to create is there already.
	ErrExists = driver.ErrExists
	// ErrNoNode reports that the node is not there.
	ErrNoNode = driver.ErrNoNode
	// ErrNoParent reports that the node to create has no parent.
	ErrNoParent = driver.ErrNoParent
	// ErrNotEmpty reports that the node to delete has children.
	ErrNotEmpty = driver.ErrNotEmpty
	// ErrBadVersion reports that the node is not as [IfVersion] or [IfUnchanged] requires.
	ErrBadVersion = driver.ErrBadVersion
	// ErrEphemeralParent reports that the node to create has an ephemeral parent.
	ErrEphemeralParent = driver.ErrEphemeralParent
	// ErrUnknownOutcome reports a write that got no answer. It is not sent again.
	// It may have been applied, or may yet be.
	ErrUnknownOutcome = core.ErrUnknownOutcome
)

func invalid(format string, args ...any) error {
	return core.Invalid(fmt.Errorf(format, args...))
}

// failed says which call err came from.
func failed(op, path string, err error) error {
	if err == nil || errors.Is(err, ErrInvalid) { // A bad path may be of any size.
		return err
	}
	return fmt.Errorf("%s %q: %w", op, path, err)
}
