package core

import (
	"errors"
	"fmt"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// Package coord exports and documents these errors.
var (
	ErrInvalid        = errors.New("coord: invalid argument")
	ErrLocked         = errors.New("coord: locked by another owner")
	ErrLost           = errors.New("coord: hold lost")
	ErrReleased       = errors.New("coord: hold released")
	ErrClosed         = errors.New("coord: closed")
	ErrUnknownOutcome = errors.New("coord: the write may or may not have been applied")
)

// ErrUpgrade refuses a reader that asks to write, and would wait for itself.
var ErrUpgrade = errors.New("coord: a read lock cannot be upgraded")

// A loss says why a lease, an entry or a hold has ended. It matches ErrLost.
type loss string

func (l loss) Error() string      { return ErrLost.Error() + ": " + string(l) }
func (loss) Is(target error) bool { return target == ErrLost }

const (
	errLapsed    loss = "the lease was not renewed in time"
	errExpired   loss = "the server ended the lease"
	errDeleted   loss = "the entry was deleted"
	errSuspended loss = "the session was suspended"
)

var errSessionClosed = fmt.Errorf("%w: %w", loss("the session has ended"), ErrClosed)

// Invalid marks err as the caller's mistake.
func Invalid(err error) error {
	return fmt.Errorf("%w: %w", ErrInvalid, err)
}

// transient turns a failure that is safe to retry into ErrUnavailable. The cause
// stays as text alone, so that an attempt's timeout is not taken for the caller's.
func transient(err error) error {
	if err == nil || driverr.Answered(err) {
		return err
	}
	if errors.Is(err, driver.ErrUnavailable) {
		return flat{driver.ErrUnavailable, err.Error()}
	}
	return flat{driver.ErrUnavailable, fmt.Sprintf("%v: %v", driver.ErrUnavailable, err)}
}

// flat is an error that matches one sentinel, whatever its text came from.
type flat struct {
	sentinel error
	text     string
}

func (f flat) Error() string { return f.text }
func (f flat) Unwrap() error { return f.sentinel }
