package driver

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
)

// A driver wraps one of these errors to say that a call took no effect, and why.
// Any other error, a context's included, means that the outcome is unknown: the
// request may have been applied, or may yet be.
var (
	// ErrUnavailable means that trying again later may work.
	ErrUnavailable = errors.New("coord: server unavailable")
	// ErrLeaseGone means that the server has ended the lease.
	ErrLeaseGone = errors.New("coord: lease has ended")
	// ErrDenied means that credentials or a certificate are wrong, or a right is missing.
	ErrDenied = errors.New("coord: access denied")
	// ErrRefused means that the server will not do this, for a reason not listed here.
	ErrRefused = errors.New("coord: refused by the server")
	// ErrNoEntry means that an entry, or a write's guard, is not in its line.
	ErrNoEntry = errors.New("coord: entry is not in line")
)

// The errors of [Nodes]. They too mean that the call took no effect.
var (
	ErrExists          = errors.New("coord: node exists")
	ErrNoNode          = errors.New("coord: no such node")
	ErrNoParent        = errors.New("coord: parent node does not exist")
	ErrNotEmpty        = errors.New("coord: node has children")
	ErrBadVersion      = errors.New("coord: node has another version")
	ErrEphemeralParent = errors.New("coord: an ephemeral node cannot have children")
)

// definite has every error that leaves no doubt about a call's outcome.
var definite = []error{
	ErrUnavailable, ErrLeaseGone, ErrDenied, ErrRefused, ErrNoEntry, errors.ErrUnsupported,
	ErrExists, ErrNoNode, ErrNoParent, ErrNotEmpty, ErrBadVersion, ErrEphemeralParent,
}

// NotApplied takes the doubt out of the error of a step that changes nothing, such as a
// read. Unless err is nil or one of the above, it adds [ErrUnavailable].
func NotApplied(err error) error {
	if err == nil || slices.ContainsFunc(definite, func(known error) bool { return errors.Is(err, known) }) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// NotSent is [NotApplied] for the error of a connection that carried no request. If
// either end has turned the other away in TLS, it adds [ErrDenied] instead.
func NotSent(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	record, _ := errors.AsType[tls.RecordHeaderError](err)
	notTLS := record.Conn != nil // It is nil for a record that was damaged after the handshake.
	// Package tls has no type for an alert from the other end.
	op, ok := errors.AsType[*net.OpError](err)
	if untrusted || notTLS || ok && op.Op == "remote error" && strings.Contains(op.Err.Error(), "certificate") {
		return fmt.Errorf("%w: %w", ErrDenied, err)
	}
	return NotApplied(err)
}
