package zookeeper

import (
	"errors"
	"fmt"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
)

var (
	errDisconnected  = fmt.Errorf("%w: the connection was lost", driver.ErrUnavailable)
	errMarshalling   = errors.New("the server failed to read the request or to write its reply")
	errTooLarge      = refused("the request is larger than 1 MiB")
	errUnimplemented = refused("the server lacks an operation; container nodes need ZooKeeper 3.5")
)

func refused(why string) error     { return fmt.Errorf("%w: %s", driver.ErrRefused, why) }
func denied(why string) error      { return fmt.Errorf("%w: %s", driver.ErrDenied, why) }
func unavailable(why string) error { return fmt.Errorf("%w: %s", driver.ErrUnavailable, why) }

// codes has every error code of ZooKeeper's. A plain error leaves the outcome unknown:
// a server can send that code after it has applied the request.
var codes = map[int32]error{
	-1:   errors.New("the server had a system error"),
	-2:   errors.New("the server found a runtime inconsistency"),
	-3:   errors.New("the server found a data inconsistency"),
	-4:   errors.New("the server lost a connection"),
	-5:   errMarshalling,
	-6:   errUnimplemented,
	-7:   errors.New("the operation timed out on the server"),
	-8:   refused("bad arguments"),
	-12:  driver.ErrLeaseGone, // an unknown session
	-13:  unavailable("the new configuration has no quorum"),
	-14:  unavailable("a reconfiguration is under way"),
	-100: errors.New("the server had an API error"),
	-101: driver.ErrNoNode,
	-102: denied("the password is wrong, or the node's ACL lacks a right"),
	-103: driver.ErrBadVersion,
	-108: driver.ErrEphemeralParent,
	-110: driver.ErrExists,
	-111: driver.ErrNotEmpty,
	-112: driver.ErrLeaseGone,
	-113: refused("invalid callback"),
	-114: refused("invalid ACL"),
	-115: denied("authentication failed"),
	-118: unavailable("the session has moved to another server"),
	-119: unavailable("the server is read-only"),
	-120: refused("a local session can have no locks or ephemeral nodes; the servers need localSessionsUpgradingEnabled"),
	-121: refused("no such watch"),
	-122: errors.New("the request timed out on the server"),
	-123: refused("reconfiguration is disabled"),
	-124: denied("the server demands a kind of authentication that was not given"),
	-125: refused("a quota is exceeded"),
	-127: unavailable("the server is overloaded, and throttled the request"),
	-128: refused("the session has more ephemeral nodes than the server allows"), // LinkedIn's fork
}

// named are the errors that the client has names for.
var named = []struct{ from, to error }{
	{zk.ErrNoNode, codes[-101]},
	{zk.ErrNoAuth, codes[-102]},
	{zk.ErrBadVersion, codes[-103]},
	{zk.ErrNoChildrenForEphemerals, codes[-108]},
	{zk.ErrNodeExists, codes[-110]},
	{zk.ErrNotEmpty, codes[-111]},
	{zk.ErrSessionExpired, codes[-112]},
	{zk.ErrInvalidACL, codes[-114]},
	{zk.ErrAuthFailed, codes[-115]},
	{zk.ErrSessionMoved, codes[-118]},
	{zk.ErrReconfigDisabled, codes[-123]},
	{zk.ErrAPIError, codes[-100]},
	{zk.ErrBadArguments, codes[-8]},
	{zk.ErrNoServer, errDisconnected},
	{zk.ErrInvalidPath, refused("invalid path")},
	{zk.ErrShortBuffer, errTooLarge},
}

// errorOf returns the error for the code in a reply.
func errorOf(code int32) error {
	if err, known := codes[code]; known || code == 0 {
		return err
	}
	return fmt.Errorf("the server answered with the unknown error code %d", code)
}

// translate leaves an error that it does not know as it is: an unknown outcome.
func translate(err error) error {
	if err == nil {
		return nil
	}
	for _, n := range named {
		if errors.Is(err, n.from) {
			return n.to
		}
	}
	var code int32
	if _, notCode := fmt.Sscanf(err.Error(), "unknown error: %d", &code); notCode == nil && code != 0 {
		return errorOf(code)
	}
	return err
}

// swap replaces one error with another.
func swap(err, from, to error) error {
	if errors.Is(err, from) {
		return to
	}
	return err
}

// appliedAnyway hides what err says of the outcome, since an earlier step of the
// call has taken effect. If the failure lasts, the next try reports it.
func appliedAnyway(err error) error { return errors.New(err.Error()) }
