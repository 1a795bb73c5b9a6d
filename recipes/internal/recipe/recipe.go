// Package recipe has what the recipes share.
package recipe

import (
	"context"
	"errors"
	"fmt"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/port"
)

// A Site is a clean path in a session.
type Site struct {
	Session coord.Session
	Path    string
}

// At checks a recipe's session and path. The root is refused, since it can be
// neither written nor locked.
func At(session coord.Session, path string) (Site, error) {
	site, err := Anywhere(session, path)
	if err == nil && site.Path == "/" {
		err = Invalid(`a recipe cannot use the root path "/"`)
	}
	return site, err
}

// AtNode is At for a recipe that keeps data.
func AtNode(session coord.Session, path string) (Site, error) {
	site, err := At(session, path)
	if err == nil {
		err = site.RequireNodes()
	}
	return site, err
}

// RequireNodes refuses a backend that has none. It asks no server.
func (s Site) RequireNodes() error {
	if !s.Core().Has(port.HasNodes) {
		return fmt.Errorf("coord: this recipe needs data nodes, and this backend has none: %w", errors.ErrUnsupported)
	}
	return nil
}

// Anywhere is At for a recipe that only reads.
func Anywhere(session coord.Session, path string) (Site, error) {
	if session == nil {
		return Site{}, Invalid("the session is nil")
	}
	path, err := coord.CleanPath(path)
	if err != nil {
		return Site{}, err
	}
	return Site{session, path}, nil
}

// Invalid returns an error that matches coord.ErrInvalid.
func Invalid(format string, args ...any) error {
	return core.Invalid(fmt.Errorf(format, args...))
}

// CheckSize refuses data of more than limit bytes.
func CheckSize(data []byte, limit int) error {
	if len(data) > limit {
		return Invalid("data has %d bytes, the limit is %d", len(data), limit)
	}
	return nil
}

// Ignore returns err, unless it matches expected.
func Ignore(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

// Nodes returns the session's tree.
func (s Site) Nodes() coord.Nodes { return s.Session.Nodes() }

// Core returns what is behind the session.
func (s Site) Core() *core.Session { return core.Of(s.Session) }

// Child returns the site directly below, without checking its name.
func (s Site) Child(name string) Site { return Site{s.Session, names.Dir(s.Path) + name} }

// Check reports whether the path, which Child may have made, is legal.
func (s Site) Check() error {
	_, err := Anywhere(s.Session, s.Path)
	return err
}

// Failed says which call err came from.
func (s Site) Failed(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q: %w", op, s.Path, err)
}

// Repeat runs attempt again, as the retry policy allows, while its error matches while.
func (s Site) Repeat(ctx context.Context, while error, attempt func() error) error {
	return s.Core().Repeat(ctx, s.Path, while, attempt)
}

// Rider returns what takes a loop at this path through denials and refusals. See [core.Session.Rider].
func (s Site) Rider(ctx context.Context) *core.Rider { return s.Core().Rider(ctx, s.Path) }

// Children lists the node's children. An absent node has none.
func (s Site) Children(ctx context.Context) ([]string, error) {
	children, err := s.Nodes().Children(ctx, s.Path)
	return children, Ignore(err, coord.ErrNoNode)
}

// Line lists the entries at the path, without their data.
func (s Site) Line(ctx context.Context) ([]driver.Entry, error) {
	return core.Read(ctx, s.Core(), s.Path, func(ctx context.Context, l port.Lease) ([]driver.Entry, error) {
		return l.List(ctx, s.Path, 0)
	})
}

// Ensure makes the node and its ancestors, where they are missing.
func (s Site) Ensure(ctx context.Context) error {
	return s.Repeat(ctx, coord.ErrUnknownOutcome, func() error {
		_, err := s.Nodes().Create(ctx, s.Path, nil, coord.CreateParents)
		return Ignore(err, coord.ErrExists)
	})
}

// WithParent runs create, and makes the parent if create finds it missing. An
// unknown outcome is then always that of create itself.
func (s Site) WithParent(ctx context.Context, create func() error) error {
	for tries := 0; ; tries++ {
		s.Core().Pace(ctx, tries)
		if err := create(); !errors.Is(err, coord.ErrNoParent) {
			return err
		}
		parent, _ := names.Split(s.Path)
		if err := (Site{s.Session, parent}).Ensure(ctx); err != nil {
			return err
		}
	}
}

// Create makes the node, and any missing ancestors.
func (s Site) Create(ctx context.Context, data []byte, opts ...coord.CreateOption) error {
	return s.WithParent(ctx, func() error {
		_, err := s.Nodes().Create(ctx, s.Path, data, opts...)
		return err
	})
}

// Hold makes the node as an ephemeral one, or returns ErrExists.
func (s Site) Hold(ctx context.Context, data []byte, opts ...core.NodeOption) (hold *core.NodeHold, err error) {
	err = s.WithParent(ctx, func() error {
		hold, err = s.Core().HoldNode(ctx, s.Path, data, opts...)
		return err
	})
	return hold, err
}

// HoldUnique is Hold for a name that the caller made up and nobody else uses. A node that
// is there already is the caller's own, on a lost lease that the server has yet to end.
func (s Site) HoldUnique(ctx context.Context, data []byte, opts ...core.NodeOption) (*core.NodeHold, error) {
	for tries := 0; ; tries++ {
		s.Core().Pace(ctx, tries)
		hold, err := s.Hold(ctx, data, opts...)
		if !errors.Is(err, coord.ErrExists) {
			return hold, err
		}
		err = s.Repeat(ctx, coord.ErrUnknownOutcome, func() error {
			return Ignore(s.Nodes().Delete(ctx, s.Path), coord.ErrNoNode)
		})
		if err != nil {
			return nil, err
		}
	}
}

// AwaitGone blocks until the node with that Created value is no longer there.
func (s Site) AwaitGone(ctx context.Context, created uint64) error {
	for node, err := range s.Nodes().Watch(ctx, s.Path) {
		if err != nil || !s.Core().SameNode(created, node.Created) {
			return Ignore(err, coord.ErrNoNode)
		}
	}
	return ctx.Err()
}
