package core

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// Survey returns the lines at and below a clean path that have entries, by path.
func (s *Session) Survey(ctx context.Context, path string) ([]driver.LineInfo, error) {
	lines, err := s.survey(ctx, path, true)
	slices.SortFunc(lines, func(a, b driver.LineInfo) int { return strings.Compare(a.Path, b.Path) })
	return lines, err
}

func (s *Session) survey(ctx context.Context, path string, deep bool) (lines []driver.LineInfo, err error) {
	err = s.retrier(path).run(ctx, func(l *lease) error {
		lines, err = l.survey(ctx, path, deep)
		return err
	})
	return lines, err
}

// survey makes one attempt. That may take any number of requests, so each report
// gives it the time of one more call.
func (l *lease) survey(ctx context.Context, path string, deep bool) ([]driver.LineInfo, error) {
	var lines []driver.LineInfo
	err := l.call(ctx, l.ctx, func(context.Context) error {
		attempt, stop := Both(ctx, l.ctx)
		defer stop()
		tooSlow := time.AfterFunc(l.callTimeout(), stop)
		defer tooSlow.Stop()
		return l.port.Survey(attempt, path, deep, func(found ...driver.LineInfo) {
			tooSlow.Reset(l.callTimeout())
			lines = append(lines, found...)
		})
	})
	if err != nil {
		return nil, transient(err)
	}
	return slices.DeleteFunc(lines, func(line driver.LineInfo) bool { return len(line.Entries) == 0 || !lockable(line.Path) }), nil
}

// lockable is false for a path that only another client could have locked.
func lockable(path string) bool {
	clean, err := names.Clean(path)
	return err == nil && clean == path && path != "/"
}
