// Package driverr sorts a driver's errors by what they say of a call's outcome.
package driverr

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/coord/coord/driver"
)

// Is reports whether err matches any of targets.
func Is(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// Answered reports whether err is the server's definite no.
func Answered(err error) bool {
	return Is(err, driver.ErrDenied, driver.ErrRefused, driver.ErrNoEntry, errors.ErrUnsupported,
		driver.ErrExists, driver.ErrNoNode, driver.ErrNoParent, driver.ErrNotEmpty,
		driver.ErrBadVersion, driver.ErrEphemeralParent)
}

// InDoubt reports whether the call that returned err may take effect.
func InDoubt(err error) bool {
	return err != nil && !Answered(err) && !Is(err, driver.ErrUnavailable, driver.ErrLeaseGone)
}

// NotApplied takes the doubt out of the error of a step that changes nothing.
func NotApplied(err error) error {
	if InDoubt(err) {
		return fmt.Errorf("%w: %w", driver.ErrUnavailable, err)
	}
	return err
}

// Transport translates the error of a connection that carried no request.
func Transport(err error) error {
	if TLSRejection(err) {
		return fmt.Errorf("%w: %w", driver.ErrDenied, err)
	}
	return NotApplied(err)
}

// TLSRejection reports whether either end has turned the other away.
func TLSRejection(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	// Package tls has no type for an alert from the other end.
	op, ok := errors.AsType[*net.OpError](err)
	return untrusted || notTLS || ok && op.Op == "remote error" && strings.Contains(op.Err.Error(), "certificate")
}
