package zookeeper

import (
	"context"
	"errors"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
)

func indexOf(line []driver.Entry, id string) int {
	return slices.IndexFunc(line, func(e driver.Entry) bool { return e.ID == id })
}

// notNull keeps data from being stored as null, on which Curator fails.
func notNull(data []byte) []byte {
	if data == nil {
		return []byte{}
	}
	return data
}

func (l *lease) children(dir string, into *[]string) func() error {
	return l.childrenAndStat(dir, into, new(*zk.Stat))
}

func (l *lease) childrenAndStat(dir string, into *[]string, stat **zk.Stat) func() error {
	return func() (err error) {
		*into, *stat, err = l.client.Children(dir)
		size := 0
		for _, name := range *into {
			size += len(name)
		}
		l.traffic.sawReply(size)
		l.long.Listed(dir, len(*into))
		return err
	}
}

func (l *lease) list(ctx context.Context, dir string) ([]driver.Entry, error) {
	var children []string
	if err := l.fresh(ctx, l.children(dir, &children)); err != nil {
		return nil, swap(err, driver.ErrNoNode, nil)
	}
	return l.lineAmong(ctx, dir, children)
}

func (l *lease) readEntry(ctx context.Context, dir string, e *driver.Entry) *call {
	path, c := dir+"/"+childOf(*e), newCall()
	l.launch(ctx, small, nil, func() error {
		data, stat, err := l.client.Get(path)
		if err == nil {
			e.Data, e.Token = data, uint64(stat.Czxid) //nolint:gosec // A zxid is positive.
		}
		return err
	}, c.finish)
	return c
}

func (l *lease) List(ctx context.Context, path string, detail int) ([]driver.Entry, error) {
	dir := l.full(path)
	rest, err := l.list(ctx, dir)
	if err != nil {
		return nil, err
	}
	var line []driver.Entry
	for len(line) < detail && len(rest) > 0 {
		reads := make([]*call, min(detail-len(line), len(rest)))
		for i := range reads {
			reads[i] = l.readEntry(ctx, dir, &rest[i])
		}
		for i, read := range reads {
			if err := read.wait(ctx); err == nil {
				line = append(line, rest[i])
			} else if !errors.Is(err, driver.ErrNoNode) {
				return nil, err
			}
		}
		rest = rest[len(reads):]
	}
	return append(line, rest...), nil
}

func (l *lease) SetEntryData(ctx context.Context, path string, e driver.Entry, data []byte) error {
	if err := l.keepOriginal(ctx, path, e); err != nil {
		return err
	}
	err := l.do(ctx, small, nil, func() error {
		_, err := l.client.Set(l.full(path)+"/"+childOf(e), notNull(data), -1)
		return err
	})
	return swap(err, driver.ErrNoNode, driver.ErrNoEntry)
}
