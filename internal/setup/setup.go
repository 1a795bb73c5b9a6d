// Package setup turns a URL or a driver, and a session's options, into a client.
package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/address"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/moving"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/shipped"
	"github.com/coord/coord/internal/signpost"
)

const (
	defaultTimeout    = 15 * time.Second
	minSessionTimeout = 100 * time.Millisecond
	maxSessionTimeout = 24 * time.Hour
)

// Settings are what options set. A timeout of zero is the default.
type Settings struct {
	Core   core.Config
	Driver driver.Config
	Secret SecretFunc
	OfMove bool // they serve both sides of a move
}

// A Side is one namespace of one backend, and how to reach it.
type Side struct {
	Settings
	backend driver.Driver
	url     address.URL
}

// Sides returns the one side of a plain URL, or the two of a move.
func Sides(url string, base Settings) ([]Side, error) {
	urls, err := address.Split(url)
	if err != nil {
		return nil, err
	}
	base.OfMove = base.OfMove || len(urls) > 1
	sides := make([]Side, len(urls))
	for i, url := range urls {
		if sides[i], err = sideAt(url, base); err != nil {
			return nil, blame(err, i, len(urls))
		}
	}
	return sides, nil
}

// blame says which of a move's sides is at fault.
func blame(err error, side, sides int) error {
	if sides == 1 {
		return err
	}
	return fmt.Errorf("%s: %w", [...]string{"FROM", "TO"}[side], err)
}

func sideAt(url string, base Settings) (Side, error) {
	// An unknown scheme comes first, since only its driver can say whether the rest is right.
	scheme := address.Scheme(url)
	d, known := driver.Lookup(scheme)
	if !known && scheme != "" {
		return Side{}, unknownScheme(scheme)
	}
	u, err := address.Parse(url)
	if err != nil {
		return Side{}, err
	}
	s := Side{base, d, u}
	err = s.complete()
	return s, err
}

// SideOf returns the side of a driver that has its own way to reach the servers.
func SideOf(d driver.Driver, base Settings) (Side, error) {
	if d == nil {
		return Side{}, errors.New("the driver is nil")
	}
	s := Side{Settings: base, backend: d}
	err := s.complete()
	return s, err
}

func unknownScheme(scheme string) error {
	if name := shipped.ByScheme(scheme).Package; name != "" {
		return fmt.Errorf(`scheme %q needs: import _ "github.com/coord/coord/backends/%s"`, scheme, name)
	}
	if schemes := driver.Schemes(); len(schemes) > 0 {
		return fmt.Errorf("unknown scheme %q (this program has %s)", scheme, strings.Join(schemes, ", "))
	}
	return fmt.Errorf("unknown scheme %q (this program imports no backend)", scheme)
}

// complete merges the defaults, the options and the URL.
func (s *Side) complete() error {
	u, c, d := s.url, &s.Core, &s.Driver
	params := address.Params{Values: u.Params}
	_, hasTLS := u.Params["tls"]
	c.SessionTimeout = params.Duration("session_timeout", cmp.Or(c.SessionTimeout, defaultTimeout))
	c.ConnectTimeout = params.Duration("connect_timeout", cmp.Or(c.ConnectTimeout, defaultTimeout))
	inScope := strings.TrimPrefix(u.Namespace, u.Scope)
	password, rereadPassword := params.Password("password_file", u.Password)
	tlsConfig, rereadTLS := params.TLS()
	switch {
	case params.Err != nil:
		return params.Err
	case password != "" && u.User == "":
		return errors.New("URL has a password but no user")
	case d.TLS != nil && (hasTLS || tlsConfig != nil):
		return errors.New("TLS is set by both the URL and WithTLS")
	case d.Namespace != "" && inScope != "" && d.Namespace != inScope:
		return fmt.Errorf("the URL has the namespace %q, but WithNamespace has %q", inScope, d.Namespace)
	case c.SessionTimeout < minSessionTimeout || c.SessionTimeout > maxSessionTimeout:
		return fmt.Errorf("session timeout %v is not between %v and %v", c.SessionTimeout, minSessionTimeout, maxSessionTimeout)
	}
	c.Hosts, c.DenialHint = u.Hosts, address.PasswordHint(password)
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	d.Hosts, d.Params = u.Hosts, u.Params
	d.User, d.Password = u.User, password
	d.Files = driver.Files{Password: rereadPassword, TLS: rereadTLS}
	if s.Secret != nil {
		d.Secret = newSecretSource(s.Secret, c.SessionTimeout, c.Log).secret
	}
	d.Namespace, d.TLS = u.Scope+cmp.Or(inScope, d.Namespace), cmp.Or(tlsConfig, d.TLS)
	d.SessionTimeout, d.Logger = c.SessionTimeout, c.Log
	return core.CheckMargin(c.Margin, c.SessionTimeout)
}

// AtRoot reports whether the side takes in all that its servers, or its database, store.
func (s Side) AtRoot() bool { return s.Driver.Namespace == s.url.Scope }

// Place names the side, without its secrets.
func (s Side) Place() signpost.Place {
	return signpost.Place{Scheme: s.url.Scheme, Hosts: s.url.Hosts, Namespace: s.Driver.Namespace}
}

// connect returns the side's client, which has touched no server.
func (s Side) connect() (driver.Conn, error) {
	conn, err := s.backend.Connect(s.Driver)
	if err != nil && s.OfMove && s.Driver.Secret != nil { // The function may be meant for the other side alone.
		s.Driver.Secret = nil
		return s.backend.Connect(s.Driver)
	}
	return conn, err
}

// guarded returns the side's client, whose leases obey its signpost.
func (s Side) guarded() (*moving.Conn, error) { return moving.Plain(s.connect, s.Place(), s.Core) }

// ConnectPair returns the client of a session on the two sides of a move.
func ConnectPair(from, to Side) (*moving.Pair, error) {
	fromConn, err := from.guarded()
	if err != nil {
		return nil, blame(err, 0, 2)
	}
	toConn, err := to.guarded()
	if err != nil {
		_ = fromConn.Close() // It has touched no server.
		return nil, blame(err, 1, 2)
	}
	return moving.NewPair(fromConn, toConn, from.Core.Margin), nil
}

// Open returns a session on one side, or on the two of a move.
func Open(ctx context.Context, sides ...Side) (*core.Session, error) {
	if len(sides) == 1 {
		conn, err := sides[0].guarded()
		if err != nil {
			return nil, core.Invalid(err)
		}
		return sides[0].open(ctx, conn)
	}
	conn, err := ConnectPair(sides[0], sides[1])
	if err != nil {
		return nil, core.Invalid(err)
	}
	cfg, to := sides[0].Core, sides[1].Core
	cfg.Conn, cfg.Hosts = conn, nil // The pair names the side that has failed.
	cfg.SessionTimeout, cfg.ConnectTimeout = max(cfg.SessionTimeout, to.SessionTimeout), max(cfg.ConnectTimeout, to.ConnectTimeout)
	cfg.DenialHint = cmp.Or(cfg.DenialHint, to.DenialHint)
	return core.Open(ctx, cfg)
}

// OpenBare returns a session that pays no heed to the signpost, for those who write it.
func (s Side) OpenBare(ctx context.Context) (*core.Session, error) {
	conn, err := s.connect()
	if err != nil {
		return nil, core.Invalid(err)
	}
	return s.open(ctx, port.ConnOf(conn))
}

// open adds to a failure to connect what may be wrong with the URL.
func (s Side) open(ctx context.Context, conn port.Conn) (*core.Session, error) {
	s.Core.Conn = conn
	session, err := core.Open(ctx, s.Core)
	if err == nil || errors.Is(err, core.ErrMoved) {
		return session, err
	}
	hint := s.url.Hint(err, s.Driver.TLS != nil)
	if hint == "" && errors.Is(err, driver.ErrDenied) {
		hint = s.Core.DenialHint
	}
	if hint == "" {
		return nil, err
	}
	return nil, fmt.Errorf("%w (%s)", err, hint)
}
