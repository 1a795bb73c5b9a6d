// Package driverr sorts a driver's errors by what they say of a call's outcome.
package driverr

import (
	"errors"
	"slices"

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

// WithoutStep returns the error of a transaction as that of its only step.
func WithoutStep(err error) error {
	if at, ok := errors.AsType[*driver.StepError](err); ok {
		return at.Err
	}
	return err
}
