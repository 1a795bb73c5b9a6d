package postgres

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/hosts"
)

// translateDial says what it means that every attempt to connect has failed. Most refusals
// are final only if no attempt has failed by chance: after a reset in TLS, pgx tries without.
func translateDial(failures hosts.Failures) error {
	var refused, noTLS error
	attempts := attemptsIn(failures)
	byChance := len(attempts) == 0
	for _, err := range attempts {
		switch refusal := refusalIn(err); {
		case hasState(err, wrongPassword), poolerSays(err, "authentication failed"):
			return fmt.Errorf("%w: %w", driver.ErrDenied, err)
		case errors.Is(err, driver.ErrRefused): // It is in another cluster.
			refused = err
		case refusal != nil:
			refused = cmp.Or(refused, refusal)
		case strings.HasSuffix(err.Error(), "server refused TLS connection"): // pgx has no type for it.
			noTLS = fmt.Errorf("%w: %w", driver.ErrDenied, err)
		case !errors.Is(err, errReadOnly):
			byChance = true
		}
	}

	if byChance {
		return fmt.Errorf("%w: no host has taken a connection: %w", driver.ErrUnavailable, failures)
	}
	return cmp.Or(refused, noTLS, fmt.Errorf("%w: %w", driver.ErrUnavailable, readOnlyError{failures}))
}

// attemptsIn takes each host's error apart: by address, and then by the attempts that pgx has made there.
func attemptsIn(failures []error) (attempts []error) {
	for _, err := range failures {
		if addresses, ok := errors.AsType[hosts.Failures](err); ok {
			attempts = append(attempts, attemptsIn(addresses)...)
		} else if joined, ok := errors.Unwrap(err).(interface{ Unwrap() []error }); ok {
			attempts = append(attempts, joined.Unwrap()...)
		} else {
			attempts = append(attempts, err)
		}
	}
	return attempts
}

// refusalIn returns nil unless the same attempt would fail again.
func refusalIn(err error) error {
	switch {
	case hasState(err, badAuthorization, noRight), poolerSays(err, "no such user", "SSL required"), errors.Is(driver.NotSent(err), driver.ErrDenied):
		return fmt.Errorf("%w: %w", driver.ErrDenied, err)
	case failsOurCheck(err):
		return fmt.Errorf("%w: %w", driver.ErrDenied, err)
	case hasState(err, noDatabase), poolerSays(err, "no such database"):
		return fmt.Errorf("%w: %w; create the database, or name another in the URL", driver.ErrRefused, err)
	case hasState(err, "22", "42"), poolerSays(err, "unsupported startup parameter"):
		return fmt.Errorf("%w: %w; a URL parameter that the client does not know goes to the server", driver.ErrRefused, err)
	}
	return nil
}

// failsOurCheck reports whether pgx has turned the server away: under sslmode=verify-ca, or
// for sslcertmode, channel_binding or require_auth. It has no type for the last three.
func failsOurCheck(err error) bool {
	_, unknown := errors.AsType[x509.UnknownAuthorityError](err)
	_, invalid := errors.AsType[x509.CertificateInvalidError](err)
	return unknown || invalid || slices.ContainsFunc([]string{"sslcertmode", "channel binding", "require_auth"}, func(check string) bool {
		return strings.Contains(err.Error(), check+" check failed")
	})
}

func poolerSays(err error, texts ...string) bool {
	return hasState(err, protocolViolation) && slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(err.Error(), text) })
}

// A readOnlyError says that every host has answered, and none is a primary. That is final only
// for a new lease. One that is open rides a failover out.
type readOnlyError struct{ hosts error }

func (e readOnlyError) Error() string {
	return e.hosts.Error() + "; sessions need the primary, so give its address or list every host"
}
