package postgres

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/coord/coord/driver"
)

// SQLSTATE codes, and classes of them.
const (
	protocolViolation   = "08P01" // PgBouncer's code for everything
	readOnlyTransaction = "25006"
	badAuthorization    = "28"
	noDatabase          = "3D000"
	noSchema            = "3F000"
	noRight             = "42501"
	noTable             = "42P01"
	lockTimeout         = "55P03"
	idleTimeout         = "57P05"
)

func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

func hasState(err error, states ...string) bool {
	return slices.ContainsFunc(states, func(state string) bool { return strings.HasPrefix(sqlState(err), state) })
}

// translate says what a statement's error means. A procedure's last act is to commit, so only
// what can strike at any moment leaves a doubt: a cancel, a shutdown, a lost connection.
func translate(err error) error {
	const deadlock, diskFull = "40P01", "53100"
	switch {
	case hasState(err, noRight):
		return fmt.Errorf("%w: %w; %s", driver.ErrDenied, err, askForSchema)
	case hasState(err, noSchema, noTable):
		return fmt.Errorf("%w: %w", driver.ErrLeaseGone, err)
	case hasState(err, readOnlyTransaction, lockTimeout, deadlock, idleTimeout):
		return fmt.Errorf("%w: %w", driver.ErrUnavailable, err)
	case hasState(err, diskFull, "0A", "22", "23", "2D", "42", "54"): // The statement, its data, or a limit.
		return fmt.Errorf("%w: %w", driver.ErrRefused, err)
	}
	return err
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

// translateDial says what it means that every attempt to connect has failed.
func translateDial(failures []error) error {
	all := errors.Join(failures...)
	for _, err := range failures {
		switch {
		case hasState(err, badAuthorization, noRight), poolerSays(err, "authentication failed", "no such user", "SSL required"):
			return fmt.Errorf("%w: %w", driver.ErrDenied, err)
		case hasState(err, noDatabase), poolerSays(err, "no such database"):
			return fmt.Errorf("%w: %w; create the database, or name another in the URL", driver.ErrRefused, err)
		case hasState(err, "22", "42"), poolerSays(err, "unsupported startup parameter"):
			return fmt.Errorf("%w: %w; a URL parameter that the client does not know goes to the server", driver.ErrRefused, err)
		case strings.HasSuffix(err.Error(), "server refused TLS connection"): // pgx has no type for it.
			return fmt.Errorf("%w: %w", driver.ErrDenied, err)
		}
	}
	if len(failures) > 0 && !slices.ContainsFunc(failures, func(err error) bool { return !errors.Is(err, errReadOnly) }) {
		return fmt.Errorf("%w: %w", driver.ErrUnavailable, readOnlyError{all})
	}
	return driver.NotSent(fmt.Errorf("no host has taken a connection: %w", all))
}

// errOldEpoch means that a write was turned away because a later one has fenced it off.
var errOldEpoch = fmt.Errorf("%w: the write was overtaken", driver.ErrUnavailable)

var reasons = map[string]error{
	"lease gone": driver.ErrLeaseGone, "old epoch": errOldEpoch, "no entry": driver.ErrNoEntry,
	"exists": driver.ErrExists, "no node": driver.ErrNoNode, "no parent": driver.ErrNoParent, "not empty": driver.ErrNotEmpty,
	"bad version": driver.ErrBadVersion, "ephemeral parent": driver.ErrEphemeralParent,
}

// An outcome is the first column of a procedure's result: why it has changed nothing, or else nil.
type outcome struct{ Failure *string }

func (o outcome) err() error {
	if o.Failure == nil {
		return nil
	}
	if err, known := reasons[*o.Failure]; known {
		return err
	}
	return fmt.Errorf("%w: %s", driver.ErrRefused, *o.Failure)
}
