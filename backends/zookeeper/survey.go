package zookeeper

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// Survey goes down level by level, with a request for each node and for each entry.
func (l *lease) Survey(ctx context.Context, path string, deep bool, report func(...driver.LineInfo)) error {
	if err := l.sync(ctx); err != nil {
		return err
	}
	s := &survey{lease: l, report: report, scaffolds: map[string]int{}}
	for paths := []string{path}; len(paths) > 0; {
		lines, below, err := s.list(ctx, paths)
		if err == nil {
			err = s.describe(ctx, lines)
		}
		if err != nil || !deep {
			return err
		}
		paths = below
	}
	return nil
}

// A survey is one call of Survey.
type survey struct {
	*lease
	mu        sync.Mutex
	report    func(...driver.LineInfo)
	scaffolds map[string]int // by path, as in a LineInfo
}

// list returns the lines at some paths, whose entries have yet to be read, and the
// paths one level down.
func (s *survey) list(ctx context.Context, paths []string) (lines []driver.LineInfo, below []string, err error) {
	err = readEach(ctx, len(paths), func(ctx context.Context, i int) error {
		path := paths[i]
		var children []string
		var stat *zk.Stat
		if err := s.do(ctx, largeReply, nil, s.childrenAndStat(s.full(path), &children, &stat)); err != nil {
			return swap(err, driver.ErrNoNode, nil)
		}
		entries, err := s.lineAmong(ctx, s.full(path), children)
		if err != nil {
			return err
		}
		persistent, err := s.wasMadePersistent(ctx, s.full(path), stat)
		if err != nil {
			return swap(err, driver.ErrNoNode, nil)
		}
		line := driver.LineInfo{Path: path}
		for _, e := range entries {
			line.Entries = append(line.Entries, driver.EntryInfo{Entry: e})
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.report()
		if parent, _ := names.Split(path); !persistent {
			line.Scaffolds = s.scaffolds[parent] + 1
			s.scaffolds[path] = line.Scaffolds
		}
		if len(line.Entries) > 0 && path != "/" {
			lines = append(lines, line)
		}
		for _, child := range s.pathsBelow(path, children) {
			if child, err := names.Clean(child); err == nil { // The client may refuse to ask for a path that is not legal.
				below = append(below, child)
			}
		}
		return nil
	})
	return lines, below, err
}

// describe reads the entries of some lines, and reports those that are still there.
func (s *survey) describe(ctx context.Context, lines []driver.LineInfo) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readsAtOnce)
	for _, line := range lines {
		for i := range line.Entries {
			reads.Go(func() error {
				if err := s.readInfo(ctx, line.Path, &line.Entries[i]); err != nil {
					return swap(err, driver.ErrNoNode, nil)
				}
				s.mu.Lock()
				defer s.mu.Unlock()
				s.report()
				return nil
			})
		}
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	for _, line := range lines {
		line.Entries = slices.DeleteFunc(line.Entries, func(e driver.EntryInfo) bool { return e.Token == 0 })
		s.report(line)
	}
	return nil
}

// readInfo leaves e as it is if it fails.
func (l *lease) readInfo(ctx context.Context, path string, e *driver.EntryInfo) error {
	var data, original []byte
	var stat *zk.Stat
	path += "/" + childOf(e.Entry)
	err := l.do(ctx, small, nil, l.get(path, &data, &stat))
	if err == nil && stat.Version != 0 {
		original, err = l.readOriginal(ctx, l.full(path))
	}
	if err == nil {
		e.Data, e.Original, e.Token, e.Since = data, original, uint64(stat.Czxid), time.UnixMilli(stat.Ctime) //nolint:gosec // A zxid is positive.
	}
	return err
}

// Evict needs no condition for a protected name, which is never used twice. The server
// cannot compare a creation zxid, so a foreign entry is looked at just before.
func (l *lease) Evict(ctx context.Context, path string, e driver.Entry) error {
	dir, child := l.full(path), childOf(e)
	if !isProtected(child) {
		name, err := l.identify(ctx, dir, child)
		if err != nil {
			return driver.NotApplied(err)
		}
		if name != e.Name {
			return driver.ErrNoEntry
		}
	}
	return swap(l.deleteEntry(ctx, dir+"/"+child), driver.ErrNoNode, driver.ErrNoEntry)
}
