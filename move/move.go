// Package move takes a running fleet from one backend to another, or to another cluster of
// the same kind. These are the steps behind "coord move":
//
//  1. [Move.Start] checks both sides, and records the move on them.
//  2. Roll out the URL "FROM to TO". Its sessions work on FROM, beside plain ones.
//  3. [Move.Switch] pauses them, copies the nodes and sends them on to TO. To a program
//     that looks like a lost lease.
//  4. Shut FROM down, and roll out the plain URL of TO.
//
// At no time do both sides grant a lock. Tokens and versions go on rising, and FROM's data
// is never deleted. Any step may be interrupted, and can then be run again.
package move

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/address"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/setup"
)

// ErrConflict reports that the stage of the move, or what a side stores, does not allow the step.
var ErrConflict = errors.New("coord: refused")

func conflictf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrConflict, fmt.Sprintf(format, args...))
}

// A StragglerError reports the sessions, lock entries and ephemeral nodes that are in a step's way.
type StragglerError struct {
	// Stragglers says of each what it is, and whose.
	Stragglers []string
}

func (e *StragglerError) Error() string {
	const most = 10
	text := "coord: still in use: " + strings.Join(e.Stragglers[:min(most, len(e.Stragglers))], "; ")
	if len(e.Stragglers) > most {
		text += fmt.Sprintf("; and %d more", len(e.Stragglers)-most)
	}
	return text
}

// A Move is the two sides of a move. It keeps no connection, and is safe for concurrent use.
type Move struct{ from, to Side }

// A Side is a namespace on one backend. Give either URL or Driver. The other fields are
// as the options of a session are, and may be left out.
type Side struct {
	URL    string
	Driver driver.Driver

	Namespace      string
	TLS            *tls.Config
	SessionTimeout time.Duration

	secret *setup.SecretFunc // A pointer keeps the type comparable.
}

// WithSecret returns the side with a function that supplies its password or token, as
// [coord.WithSecret] does for a session. A session of [Move.Driver] prefers it to its own.
func (s Side) WithSecret(secret func(ctx context.Context, host string) (string, error)) Side {
	s.secret = &secret
	return s
}

// New returns the move between two sides. It touches no server.
func New(from, to Side) *Move { return &Move{from, to} }

// Parse returns the move of the URL "FROM to TO". It touches no server.
func Parse(url string) (*Move, error) {
	urls, err := address.Split(url)
	if err == nil && len(urls) != 2 {
		err = errors.New(`a move needs the URL "FROM to TO", and this one has only one side`)
	}
	if err != nil {
		return nil, core.Invalid(err)
	}
	return New(Side{URL: urls[0]}, Side{URL: urls[1]}), nil
}

// Driver returns what the URL "FROM to TO" is to [coord.Open], for [coord.OpenDriver].
// The session's options fill in what a side leaves out.
func (m *Move) Driver() driver.Driver { return pairDriver{m} }

type pairDriver struct{ *Move }

func (p pairDriver) Connect(cfg driver.Config) (driver.Conn, error) {
	from, to, err := p.resolve(cfg)
	if err != nil {
		return nil, err
	}
	pair, err := setup.ConnectPair(from, to)
	if err != nil {
		return nil, err
	}
	return pair.AsDriver(), nil
}

func (m *Move) resolve(base driver.Config) (from, to setup.Side, err error) {
	if from, err = m.from.resolve(base); err != nil {
		return from, to, fmt.Errorf("FROM: %w", err)
	}
	if to, err = m.to.resolve(base); err != nil {
		return from, to, fmt.Errorf("TO: %w", err)
	}
	return from, to, nil
}

func (s Side) resolve(base driver.Config) (setup.Side, error) {
	namespace, err := address.CleanNamespace(cmp.Or(s.Namespace, base.Namespace))
	if err != nil {
		return setup.Side{}, err
	}
	settings := setup.Settings{
		Core: core.Config{
			SessionTimeout: cmp.Or(s.SessionTimeout, base.SessionTimeout),
			Retry:          coord.BoundedExponentialBackoff(100*time.Millisecond, time.Second, 3),
			Log:            base.Logger,
		},
		Driver: driver.Config{Namespace: namespace, TLS: cmp.Or(s.TLS, base.TLS).Clone(), Secret: base.Secret},
		OfMove: s.secret == nil,
	}
	if s.secret != nil {
		if settings.Secret = *s.secret; settings.Secret == nil {
			return setup.Side{}, errors.New("the secret's function is nil")
		}
	}
	if s.URL == "" {
		return setup.SideOf(s.Driver, settings)
	}
	sides, err := setup.Sides(s.URL, settings)
	switch {
	case err != nil:
		return setup.Side{}, err
	case s.Driver != nil:
		return setup.Side{}, errors.New("the side has both a URL and a driver")
	case len(sides) != 1:
		return setup.Side{}, errors.New(`the URL is "FROM to TO", where one side is wanted`)
	}
	return sides[0], nil
}

// Options are for [Move.Start] and [Move.Switch]. The zero value is valid.
type Options struct {
	// AllowRoot lets Start accept a side that has no namespace, and so is a whole server.
	AllowRoot bool
	// MaxSkip is how far a node's sequence may have to be counted up, on a TO that cannot
	// set it. The default is [DefaultMaxSkip].
	MaxSkip int64
	// LeaveSequences goes on without the sequences that are past MaxSkip. New sequential
	// nodes may then come before the copied ones.
	LeaveSequences bool
	// MaxPause is how long Switch may keep the fleet paused before it gives up. It must cover
	// the expiry of a session that is cut off. The default is [DefaultMaxPause].
	MaxPause time.Duration
	// Progress, if not nil, hears how a switch is getting on. Calls do not overlap.
	Progress func(Progress)
}

// The defaults of [Options].
const (
	DefaultMaxSkip  = 1_000_000
	DefaultMaxPause = time.Minute
)

func (o Options) complete() (Options, error) {
	if o.MaxSkip < 0 || o.MaxPause < 0 {
		return o, core.Invalid(errors.New("MaxSkip or MaxPause is negative"))
	}
	o.MaxSkip, o.MaxPause = cmp.Or(o.MaxSkip, DefaultMaxSkip), cmp.Or(o.MaxPause, DefaultMaxPause)
	if o.Progress == nil {
		o.Progress = func(Progress) {}
	}
	return o, nil
}
