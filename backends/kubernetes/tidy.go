package kubernetes

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/coord/coord/internal/wait"
)

const maxTidyPeriod = time.Hour

// keepTidy removes what dead sessions have left where nobody waits, in the whole Kubernetes namespace.
func (l *lease) keepTidy() {
	for period := l.api.patience; wait.Sleep(l.alive, period/2+rand.N(period)) == nil; {
		began := time.Now()
		found, err := l.takeStock(l.alive)
		if err == nil {
			err = l.tidy(l.alive, found)
		}
		if err != nil && l.alive.Err() == nil {
			l.log.Debug("coord: cannot tidy up after dead sessions", slog.Any("error", err))
		}
		l.seen.forget(began)
		// Together, all sessions then list about a page in each timeout.
		pages := 1 + (len(found.sessions)+len(found.lines))/pageSize
		rounds := max(min(len(found.sessions)*pages, int(maxTidyPeriod/l.api.patience)), 1)
		period = l.api.patience * time.Duration(rounds)
	}
}

// stock is the objects that this release can read, by name.
type stock struct {
	sessions census
	lines    map[string]line
}

func (l *lease) takeStock(ctx context.Context) (stock, error) {
	found := stock{census{}, map[string]line{}}
	return found, l.api.listAll(ctx, fmt.Sprintf("%s in (%s,%s)", kindLabel, kindSession, kindLine), func(p page) error {
		for _, o := range p.Items {
			if o.is(kindSession) && o.checkFormat() == nil {
				found.sessions[o.Name] = l.seen.note(o.Name, o)
			} else if ln, err := parseLine(o); err == nil {
				found.lines[o.Name] = ln
			}
		}
		return nil
	})
}

// tidy removes what is dead from the server, and from the stock.
func (l *lease) tidy(ctx context.Context, found stock) error {
	sessions := timeouts{}
	for name, s := range found.sessions {
		sessions[name] = s.Timeout
	}
	for _, ln := range found.lines {
		maps.Copy(sessions, ln.sessions())
	}
	overdue, err := l.outwait(ctx, sessions, "")
	if err != nil {
		return err
	}
	maps.DeleteFunc(found.sessions, func(name string, _ sighting) bool { return overdue[name].gone })
	for name, ln := range found.lines {
		if len(ln) > 0 && !slices.ContainsFunc(ln, overdue.orphaned) {
			continue
		}
		if err := l.purge(ctx, name, overdue.orphaned); err != nil {
			return err
		}
		delete(found.lines, name)
	}
	return nil
}
