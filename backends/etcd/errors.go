package etcd

import (
	"errors"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

var (
	errStaleToken = errors.New("no valid login")
	// Any change to users or roles outdates every token, so a new one can be stale too.
	errOutdatedToken = fmt.Errorf("%w: %w", driver.ErrUnavailable, errStaleToken)
	errDisconnected  = fmt.Errorf("%w: the connection was lost", driver.ErrUnavailable)
)

// translate turns a gRPC error into the driver's, and drops a link that is of
// no more use. What it does not know stays an unknown outcome. That includes
// "database space exceeded", which etcd may report for a write that it applied.
func (k *link) translate(err error) error {
	if err == nil {
		return nil
	}
	named := rpctypes.Error(err)
	as := func(sentinel error) error { return fmt.Errorf("%w: %w", sentinel, named) }
	switch {
	case errors.Is(named, rpctypes.ErrLeaseNotFound):
		return driver.ErrLeaseGone
	case driverr.Is(named, rpctypes.ErrInvalidAuthToken, rpctypes.ErrUserEmpty):
		return as(fmt.Errorf("%w: %w", driver.ErrDenied, errStaleToken))
	case errors.Is(named, rpctypes.ErrAuthOldRevision):
		return as(errOutdatedToken)
	case driverr.Is(named, rpctypes.ErrAuthFailed, rpctypes.ErrPermissionDenied):
		return as(driver.ErrDenied)
	case errors.Is(named, rpctypes.ErrNoLeader):
		k.cancel()
		return as(driver.ErrUnavailable)
	case errors.Is(named, rpctypes.ErrTooManyRequests):
		return as(driver.ErrUnavailable)
	}

	s := status.Convert(err)
	_, fromEtcd := errors.AsType[rpctypes.EtcdError](named)
	switch s.Code() {
	case codes.InvalidArgument, codes.OutOfRange, codes.Unimplemented:
		return as(driver.ErrRefused)
	case codes.PermissionDenied, codes.Unauthenticated:
		return as(driver.ErrDenied)
	case codes.Unavailable:
		if fromEtcd {
			break
		}
		k.cancel()
		// gRPC keeps only the text of a failed handshake.
		if text := s.Message(); strings.Contains(text, "tls: ") && (strings.Contains(text, "certificate") || strings.Contains(text, "first record")) {
			return fmt.Errorf("%w: %s", driver.ErrDenied, text)
		}
		return errors.New(s.Message())
	default:
	}
	return named
}
