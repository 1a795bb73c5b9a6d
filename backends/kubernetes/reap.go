package kubernetes

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/coord/coord/driver"
)

// inspect is look, if that is due.
func (l *lease) inspect(ctx context.Context, session string) (sighting, error) {
	if s := l.seen.of(session); s.gone || s.untilNextLook() > 0 {
		return s, nil
	}
	return l.look(ctx, session)
}

// look reads a session, and ends it if it has been silent for its whole timeout.
func (l *lease) look(ctx context.Context, session string) (sighting, error) {
	o, err := l.api.find(ctx, getting(session))
	if err == nil && o != nil {
		err = o.checkFormat()
	}
	if err != nil {
		return sighting{}, err
	}
	s := l.seen.note(session, o)
	if s.gone || s.left() > 0 {
		return s, nil
	}
	// Safety: a renewal since then has changed the version. The entries go only after the session.
	switch err := l.api.remove(ctx, deleting(session, s.version)); {
	case errors.Is(err, errConflict):
		return s, nil
	case err != nil:
		return s, driver.NotApplied(err)
	}
	return l.seen.note(session, nil), nil
}

// inspectAll leaves out the lease's own session.
func (l *lease) inspectAll(ctx context.Context, sessions []string) (census, error) {
	found := census{}
	for _, session := range sessions {
		if session == l.session {
			continue
		}
		s, err := l.inspect(ctx, session)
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
	l.spawn(func() {
		for {
			wait, err := l.patrol(s, awaited)
			if err != nil && l.alive.Err() == nil {
				l.log.Debug("coord: cannot look for dead sessions", slog.Any("error", err))
			}
			select {
			case <-time.After(wait):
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
func (l *lease) outwait(ctx context.Context, sessions []string) (census, error) {
	suspects, err := l.inspectAll(ctx, sessions)
	maps.DeleteFunc(suspects, func(_ string, s sighting) bool { return !s.overdue() })
	for open := maps.Clone(suspects); err == nil; {
		maps.DeleteFunc(open, func(session string, s sighting) bool { return s.gone || s.version != suspects[session].version })
		if len(open) == 0 {
			break
		}
		if err = sleep(ctx, open.untilNextLook(l.api.patience)); err != nil {
			break
		}
		open, err = l.inspectAll(ctx, slices.Collect(maps.Keys(open)))
		for session, s := range open {
			if s.gone {
				suspects[session] = s
			}
		}
	}
	return suspects, err
}

func (l *lease) AwaitOverdue(ctx context.Context, path string) (bool, error) {
	name := l.lineName(path)
	s, err := l.read(ctx, name)
	if err == nil && len(s.line) > 0 && s.line[0].Session != l.session {
		_, err = l.look(ctx, s.line[0].Session) // It may have been closed since the last look.
	}
	if err != nil {
		return false, err
	}
	overdue, err := l.outwait(ctx, s.line.sessions())
	if err == nil && slices.ContainsFunc(s.line, overdue.orphaned) {
		err = l.purge(ctx, name, overdue.orphaned)
	}
	return len(overdue) > 0, err
}
