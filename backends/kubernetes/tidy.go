package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"
)

// keepTidy removes what dead sessions have left where nobody waits, in the whole Kubernetes namespace.
// The more sessions and objects there are, the more rarely each does, so the work is shared.
func (l *lease) keepTidy() {
	for period := l.api.patience; sleep(l.alive, period/2+rand.N(period)) == nil; {
		began := time.Now()
		sessions, lines, err := l.tidy(l.alive)
		if err != nil && l.alive.Err() == nil {
			l.log.Debug("coord: cannot tidy up after dead sessions", slog.Any("error", err))
		}
		l.seen.forget(began)
		period = l.api.patience * time.Duration(max(sessions, 1)*(1+lines/pageSize))
	}
}

// tidy makes one round, and returns how many sessions and lines there were.
func (l *lease) tidy(ctx context.Context) (sessionCount, lineCount int, _ error) {
	var sessions []string
	lines := map[string]line{}
	err := l.api.listAll(ctx, fmt.Sprintf("%s in (%s,%s)", kindLabel, kindSession, kindLine), func(objects []*object) error {
		for _, o := range objects {
			if o.is(kindSession) && o.checkFormat() == nil {
				l.seen.note(o.Name, o)
				sessions = append(sessions, o.Name)
			} else if ln, err := parseLine(o); err == nil {
				lines[o.Name] = ln
			}
		}
		return nil
	})
	sessionCount, lineCount = len(sessions), len(lines)
	if err != nil {
		return sessionCount, lineCount, err
	}
	for _, ln := range lines {
		sessions = append(sessions, ln.sessions()...)
	}
	overdue, err := l.outwait(ctx, sessions)
	if err != nil {
		return sessionCount, lineCount, err
	}
	for name, ln := range lines {
		if len(ln) == 0 || slices.ContainsFunc(ln, overdue.orphaned) {
			err = cmp.Or(err, l.purge(ctx, name, overdue.orphaned))
		}
	}
	return sessionCount, lineCount, err
}
