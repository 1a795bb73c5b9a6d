package move

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"math"
	"slices"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/signpost"
)

// Start checks both sides, and records the move on them. From then on plain sessions are
// refused on TO, and those of the URL "FROM to TO" work on FROM. It copies nothing.
//
// It fails with [ErrConflict] if the sides are the same or overlap, if TO has data or locks,
// if either is part of another move, or if FROM has something that TO cannot take.
func (m *Move) Start(ctx context.Context, opts Options) error {
	opts, err := opts.complete()
	if err != nil {
		return err
	}
	from, to, closeBoth, err := m.visitors(ctx)
	if err != nil {
		return err
	}
	defer closeBoth()
	s := &starting{from: from, to: to, opts: opts}
	if err := s.check(ctx); err != nil {
		return err
	}
	return s.record(ctx)
}

// starting is one call of Start.
type starting struct {
	from, to *visitor
	opts     Options
	move     signpost.Move
	earlier  signpost.Move // FROM's departure before this one
}

func (s *starting) check(ctx context.Context) error {
	for _, v := range []*visitor{s.from, s.to} {
		if v.side.AtRoot() && !s.opts.AllowRoot {
			return &RootError{v.name}
		}
		if _, err := v.open(ctx); err != nil {
			return err
		}
		if v.session.Has(port.HasNodes) && !v.session.Has(port.HasCopier|port.HasTransactor) {
			return conflictf("the backend of %s has nodes, and cannot copy them", v.name)
		}
	}
	turn, err := s.from.takeTurn(ctx)
	if err != nil {
		return err
	}
	s.move = signpost.Move{ID: rand.Text(), From: s.from.side.Place(), To: s.to.side.Place(), Began: turn.Token()}
	if err := s.checkSignposts(ctx); err != nil {
		return err
	}
	if err := s.requireTwoSides(ctx); err != nil {
		return err
	}
	source, target, err := contentsOfBoth(ctx, s.from, s.to)
	if err != nil {
		return err
	}
	_, unfit := (&cargo{s.opts, s.to, s.move.Began, map[string]bool{}}).pack(source)
	return cmp.Or(source.requireNoneInside(), target.requireNoneInside(), target.requireEmpty(), unfit)
}

// A RootError reports a side with no namespace, which needs [Options].AllowRoot. It matches [ErrConflict].
type RootError struct {
	// Side is "FROM" or "TO".
	Side string
}

func (e *RootError) Error() string {
	return conflictf("%s has no namespace, so the move would take in all that its servers store", e.Side).Error()
}

// Unwrap returns [ErrConflict].
func (*RootError) Unwrap() error { return ErrConflict }

func (s *starting) checkSignposts(ctx context.Context) error {
	from, err := s.from.read(ctx)
	if err != nil {
		return err
	}
	to, err := s.to.read(ctx)
	if err != nil {
		return err
	}
	if s.earlier = from.Departure; s.earlier.Stage == signpost.Starting && s.earlier.ID == to.Arrival.ID {
		s.move.ID = s.earlier.ID // A start was interrupted, and this one finishes it.
	}
	return cmp.Or(s.mayDepart(from), s.mayArrive(to))
}

func (s *starting) mayDepart(from signpost.Post) error {
	switch d, a := from.Departure, from.Arrival; {
	case d.Stage == signpost.Moved:
		return conflictf("FROM has moved already, to %s", d.To)
	case d.UnderWay() && d.Stage != signpost.Starting:
		return conflictf("FROM is already moving: %s", d.URL())
	case a.Stage != "" && a.Stage != signpost.Live:
		return conflictf("FROM is already moving, as the TO of %s", a.URL())
	}
	return nil
}

func (s *starting) mayArrive(to signpost.Post) error {
	switch d, a := to.Departure, to.Arrival; {
	case d.UnderWay() || d.Stage == signpost.Moved:
		return conflictf("TO is the FROM of another move, %s; move into a fresh namespace", d.URL())
	case a.Stage != "" && a.ID == s.earlier.ID && s.earlier.Stage == signpost.Aborted:
		return conflictf("TO has yet to be cleared after an abort; abort again")
	case a.Stage != "" && (a.ID != s.move.ID || a.Stage != signpost.Waiting):
		return conflictf("TO is already that of another move, %s; move into a fresh namespace", a.URL())
	}
	return nil
}

// requireTwoSides looks on TO for an entry made on FROM, since one server can have many names.
func (s *starting) requireTwoSides(ctx context.Context) error {
	mark := rand.Text()
	if _, err := s.from.session.Acquire(ctx, core.Claim{Path: signpost.Probes, Reserved: true, Kind: driver.Read, ID: mark}); err != nil {
		return s.from.blame(err)
	}
	line, err := s.to.list(ctx, signpost.Probes, math.MaxInt)
	if slices.ContainsFunc(line, func(e driver.Entry) bool { return string(e.Data) == mark }) {
		return conflictf("FROM and TO are the same namespace on the same servers")
	}
	return err
}

// record writes FROM first, so that abort can always find the move.
func (s *starting) record(ctx context.Context) error {
	err := s.from.update(ctx, func(p *signpost.Post) error {
		if d := p.Departure; d.ID != s.earlier.ID && d.ID != s.move.ID || d.ID == s.move.ID && d.Stage == signpost.Aborted {
			// Safety: an abort may still be clearing TO, so its move never starts again.
			return errOvertaken
		}
		err := s.mayDepart(*p)
		p.Departure = s.at(signpost.Starting)
		p.Departure.Spread = s.from.spreads()
		return err
	})
	if err != nil {
		return err
	}
	if err := s.bind(ctx); err != nil {
		if driverr.Is(err, ErrConflict, driver.ErrDenied, driver.ErrRefused) {
			err = errors.Join(err, s.undo(ctx))
		}
		return err
	}
	return s.from.update(ctx, func(p *signpost.Post) error {
		switch d := &p.Departure; {
		case d.ID != s.move.ID || d.Stage == signpost.Aborted:
			return errOvertaken
		case d.Stage == signpost.Starting:
			d.Stage = signpost.Started
		}
		return nil
	})
}

func (s *starting) at(stage signpost.Stage) signpost.Move {
	m := s.move
	m.Stage = stage
	return m
}

// bind records the move on TO. It looks for overlaps after that, so that of two starts at
// once one sees the other, and so that one side is seen to be inside the other.
func (s *starting) bind(ctx context.Context) error {
	err := s.to.update(ctx, func(p *signpost.Post) error {
		err := s.mayArrive(*p)
		p.Arrival = s.at(signpost.Waiting)
		return err
	})
	if err != nil {
		return err
	}
	source, target, err := contentsOfBoth(ctx, s.from, s.to)
	if err != nil {
		return err
	}
	return cmp.Or(source.requireNoneInside(), target.requireNoneInside(), s.from.requireNoneAbove(ctx), s.to.requireNoneAbove(ctx))
}

// undo takes back a start that was refused half way.
func (s *starting) undo(ctx context.Context) error {
	err := s.from.update(ctx, func(p *signpost.Post) error {
		if d := p.Departure; d.ID == s.move.ID && d.Stage != signpost.Starting && d.Stage != signpost.Aborted {
			return errOvertaken
		} else if d.ID == s.move.ID {
			p.Departure = s.at(signpost.Aborted)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.to.clear(ctx, s.move.ID, s.from)
}
