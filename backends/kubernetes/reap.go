package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/wait"
)

// inspect is look, if that is due.
func (l *lease) inspect(ctx context.Context, session string, timeout time.Duration) (sighting, error) {
	if s := l.seen.of(session); s.gone || s.untilNextLook() > 0 {
		return s, nil
	}
	return l.look(ctx, session, timeout)
}

// look reads a session, and ends it if it has been silent for its whole timeout.
func (l *lease) look(ctx context.Context, session string, timeout time.Duration) (sighting, error) {
	o, err := l.api.find(ctx, getting(session))
	if err == nil && o != nil {
		err = o.checkFormat()
	}
	if err != nil {
		return sighting{}, err
	}
	if o == nil {
		return l.seen.noteAbsent(session, cmp.Or(timeout, l.timeout)), nil
	}
	s := l.seen.note(session, o)
	if s.left() > 0 {
		return s, nil
	}
	// Safety: a renewal since then has changed the version. The entries go only after the session.
	switch err := l.api.remove(ctx, deleting(session, s.Pulse)); {
	case errors.Is(err, errConflict):
		return s, nil
	case err != nil:
		return s, driver.NotApplied(err)
	}
	return l.seen.note(session, nil), nil
}

// inspectAll leaves out the lease's own session.
func (l *lease) inspectAll(ctx context.Context, sessions timeouts) (census, error) {
	found := census{}
	for session, timeout := range sessions {
		if session == l.session {
			continue
		}
		s, err := l.inspect(ctx, session, timeout)
		if err != nil {
			return nil, err
		}
		found[session] = s
	}
	return found, nil
}

// A census has the sightings of some sessions, by name.
type census map[string]sighting

func (c census) any(is func(sighting) bool) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(c)), is)
}

func (c census) orphaned(e entry) bool { return c[e.Session].gone }

// untilNextLook is at most limit.
func (c census) untilNextLook(limit time.Duration) time.Duration {
	for _, s := range c {
		if !s.gone {
			limit = min(limit, s.untilNextLook())
		}
	}
	return limit
}

// startPatrol reaps the sessions of the awaited entries of a line, if they die before ctx ends.
func (l *lease) startPatrol(ctx context.Context, s *snapshot, awaited line) {
	if !slices.ContainsFunc(awaited, func(e entry) bool { return e.Session != l.session }) {
		return
	}
	l.workers.Go(func() {
		for {
			pause, err := l.patrol(s, awaited)
			if err != nil && l.alive.Err() == nil {
				l.log.Debug("coord: cannot look for dead sessions", slog.Any("error", err))
			}
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return
			case <-l.alive.Done():
				return
			}
		}
	})
}

// patrol makes one round, and returns the time until the next. Sessions often die together,
// so when one ails it looks at the whole line, and their timeouts pass side by side.
func (l *lease) patrol(s *snapshot, awaited line) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(l.alive, l.api.patience)
	defer cancel()
	found, err := l.inspectAll(ctx, awaited.sessions())
	if err == nil && found.any(sighting.ailing) {
		found, err = l.inspectAll(ctx, s.line.sessions())
	}
	if err == nil && slices.ContainsFunc(s.line, found.orphaned) {
		err = l.purge(ctx, s.object.Name, found.orphaned)
	}
	if err != nil {
		return min(l.timeout/4, time.Second), err
	}
	return found.untilNextLook(l.api.patience), nil
}

// outwait blocks until each of the sessions that look overdue has been renewed or has gone, and returns those.
// If it is given the name of a line, it also stops waiting for a session that has left that line.
func (l *lease) outwait(ctx context.Context, sessions timeouts, line string) (census, error) {
	suspects, err := l.inspectAll(ctx, sessions)
	maps.DeleteFunc(suspects, func(_ string, s sighting) bool { return !s.overdue() })
	for open := maps.Clone(suspects); err == nil; {
		maps.DeleteFunc(open, func(session string, s sighting) bool { return s.gone || s.Pulse != suspects[session].Pulse })
		pause := l.api.patience
		if line != "" && open.any(func(s sighting) bool { return s.absent }) {
			pause, err = closingPause, l.dropThoseThatLeft(ctx, line, open)
		}
		if err != nil || len(open) == 0 {
			break
		}
		if err = wait.Sleep(ctx, open.untilNextLook(pause)); err != nil {
			break
		}
		maps.DeleteFunc(sessions, func(session string, _ time.Duration) bool { _, ok := open[session]; return !ok })
		open, err = l.inspectAll(ctx, sessions)
		for session, s := range open {
			if s.gone {
				suspects[session] = s
			}
		}
	}
	return suspects, err
}

// closingPause is short, since a session that is being closed removes its entries just after its object.
const closingPause = 250 * time.Millisecond

func (l *lease) dropThoseThatLeft(ctx context.Context, line string, sessions census) error {
	s, err := l.read(ctx, line)
	if err != nil {
		return err
	}
	present := s.line.sessions()
	maps.DeleteFunc(sessions, func(session string, _ sighting) bool { _, ok := present[session]; return !ok })
	return nil
}

func (l *lease) AwaitOverdue(ctx context.Context, path string) (bool, error) {
	name := l.lineName(path)
	s, err := l.read(ctx, name)
	if err == nil && len(s.line) > 0 && s.line[0].Session != l.session {
		_, err = l.look(ctx, s.line[0].Session, s.line.sessions()[s.line[0].Session]) // It may have been closed since the last look.
	}
	if err != nil {
		return false, err
	}
	overdue, err := l.outwait(ctx, s.line.sessions(), name)
	if err == nil && slices.ContainsFunc(s.line, overdue.orphaned) {
		err = l.purge(ctx, name, overdue.orphaned)
	}
	return len(overdue) > 0, err
}
