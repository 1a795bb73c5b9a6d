package etcd

import (
	"errors"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/coord/coord/driver"
)

var (
	errStaleToken = errors.New("no valid login")
	errNoToken    = fmt.Errorf("%w: %w", driver.ErrDenied, errStaleToken)
	// Any change to users or roles outdates every token, so a new one can be stale too.
	errOutdatedToken = fmt.Errorf("%w: %w", driver.ErrUnavailable, errStaleToken)
	errDisconnected  = fmt.Errorf("%w: the connection was lost", driver.ErrUnavailable)
	errTooLarge      = fmt.Errorf("%w: the request is too large", driver.ErrRefused)
	// errFull leaves the outcome unknown: etcd may say it of a write that it has applied.
	errFull = errors.New("etcd has reached its quota")
)

// A verdict is what an error says of a call, and of the host.
type verdict struct {
	class  error // nil if the outcome is unknown
	moveOn bool  // another host may do better
}

// verdicts has the errors whose code would mislead. They go by their text, since a
// proxy drops the code, and versions differ in it.
var verdicts = map[string]verdict{
	textOf(rpctypes.ErrGRPCLeaseNotFound): {class: driver.ErrLeaseGone},
	textOf(rpctypes.ErrGRPCNoSpace):       {class: errFull},
	textOf(rpctypes.ErrGRPCCorrupt):       {class: driver.ErrRefused},

	textOf(rpctypes.ErrGRPCInvalidAuthToken): {class: errNoToken},
	textOf(rpctypes.ErrGRPCUserEmpty):        {class: errNoToken},
	textOf(rpctypes.ErrGRPCAuthOldRevision):  {class: errOutdatedToken},
	"auth: revision in header is old":        {class: errOutdatedToken},
	textOf(rpctypes.ErrGRPCAuthFailed):       {class: driver.ErrDenied},
	textOf(rpctypes.ErrGRPCUserNotFound):     {class: driver.ErrDenied},

	// A member says these before it proposes a write, or only of a read.
	textOf(rpctypes.ErrGRPCRequestTooManyRequests):  {class: driver.ErrUnavailable},
	textOf(rpctypes.ErrGRPCLeaderChanged):           {class: driver.ErrUnavailable},
	textOf(rpctypes.ErrGRPCTimeoutWaitAppliedIndex): {class: driver.ErrUnavailable},
	textOf(rpctypes.ErrGRPCUnhealthy):               {class: driver.ErrUnavailable},
	"raft proposal dropped":                         {class: driver.ErrUnavailable},
	textOf(rpctypes.ErrGRPCNoLeader):                {class: driver.ErrUnavailable, moveOn: true},
	textOf(rpctypes.ErrGRPCNotLeader):               {class: driver.ErrUnavailable, moveOn: true},
	textOf(rpctypes.ErrGRPCNotCapable):              {class: driver.ErrUnavailable, moveOn: true},
	textOf(rpctypes.ErrGRPCNotSupportedForLearner):  {class: driver.ErrUnavailable, moveOn: true},
	"not a primary lessor":                          {class: driver.ErrUnavailable, moveOn: true},

	textOf(rpctypes.ErrGRPCStopped): {moveOn: true},
}

func textOf(err error) string { return rpctypes.ErrorDesc(err) }

// judge returns the verdict on a gRPC error. What it does not know is in doubt.
func judge(err error) verdict {
	text, code := textOf(err), status.Code(err)
	if v, ok := verdicts[text]; ok {
		return v
	}
	if named, ok := errors.AsType[rpctypes.EtcdError](rpctypes.Error(err)); ok {
		code = named.Code()
	}
	switch code {
	case codes.InvalidArgument, codes.OutOfRange, codes.Unimplemented,
		codes.FailedPrecondition, codes.NotFound, codes.AlreadyExists:
		return verdict{class: driver.ErrRefused}
	case codes.PermissionDenied, codes.Unauthenticated:
		return verdict{class: driver.ErrDenied}
	case codes.Unavailable:
		// gRPC keeps only the text of a failed handshake.
		if strings.Contains(text, "tls: ") && (strings.Contains(text, "certificate") || strings.Contains(text, "first record")) {
			return verdict{class: driver.ErrDenied, moveOn: true}
		}
		return verdict{moveOn: !strings.HasPrefix(text, "etcdserver: ")}
	default:
		if strings.HasPrefix(text, "auth: ") { // One that etcd has no code for.
			return verdict{class: driver.ErrDenied}
		}
		return verdict{}
	}
}

// translate turns a gRPC error into the driver's, and drops a link that is of no more use.
func (k *link) translate(err error) error {
	if err == nil {
		return nil
	}
	v := judge(err)
	if v.moveOn {
		k.cancel()
	}
	cause := rpctypes.Error(err)
	if status.Code(cause) == codes.Unavailable {
		cause = errors.New(textOf(err))
	}
	if v.class == nil {
		return cause
	}
	return fmt.Errorf("%w: %w", v.class, cause)
}

// tooLarge reports whether gRPC has stopped a request of this size on its way. It
// has the same words for a reply, and then the request was applied.
func tooLarge(err error, size func() int) bool {
	if status.Code(err) != codes.ResourceExhausted {
		return false
	}
	text := textOf(err)
	return strings.Contains(text, "trying to send message larger than max") ||
		strings.Contains(text, fmt.Sprintf("received message larger than max (%d vs.", size()))
}

// refusal translates the reason for which a watch was not set up.
func refusal(reason string) error {
	class := driver.ErrUnavailable // A proxy gives any error of its own as the reason.
	switch {
	// etcd 3.4 says "permission denied" for a stale token too. A read tells them apart.
	case strings.Contains(reason, "auth"), strings.Contains(reason, "permission"), strings.Contains(reason, "user name"):
		class = errOutdatedToken
	case strings.HasPrefix(reason, "mvcc: "):
		class = driver.ErrRefused
	}
	return fmt.Errorf("%w: no watch: %s", class, reason)
}
