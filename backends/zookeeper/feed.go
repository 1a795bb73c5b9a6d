package zookeeper

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// Feed reads each node that an event names, since events have no data. It lasts as
// long as its link.
func (l *lease) Feed(ctx context.Context, subtree driver.Subtree, report func([]driver.Change)) error {
	k, s, err := l.subscribe(ctx, subtree)
	if err != nil {
		return err
	}
	defer l.unsubscribe(k, s)
	_, more, err := s.deleted.Take()
	if err != nil {
		return err
	}
	changes, err := l.readSubtree(ctx, subtree)
	for err == nil && k.alive() { // Otherwise some answers may be the next link's.
		report(changes)
		select {
		case <-more:
			var events map[string]bool
			if events, more, err = s.deleted.Take(); err == nil {
				changes, err = l.readNews(ctx, s, events)
			}
		case <-k.dead:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err == nil {
		err = errDisconnected
	}
	return err
}

// readSubtree goes down level by level.
func (l *lease) readSubtree(ctx context.Context, subtree driver.Subtree) (all []driver.Change, _ error) {
	if err := l.sync(ctx); err != nil {
		return nil, err
	}
	for paths, level := []string{subtree.Path}, 0; len(paths) > 0; level++ {
		changes, children, err := l.readAll(ctx, paths, level < subtree.Depth)
		if err != nil {
			return nil, err
		}
		all, paths = append(all, changes...), children
	}
	return all, nil
}

func (l *lease) readNews(ctx context.Context, s *subscriber, events map[string]bool) ([]driver.Change, error) {
	var gone []driver.Change
	var paths []string
	for full, deleted := range events {
		switch path := strings.TrimPrefix(full, l.cfg.Namespace); {
		case path == "" || path == "/" || names.Level("/zookeeper", full) >= 0 && s.Path == "/":
			// The root never changes, and the server's own nodes are not shown.
		case deleted:
			gone = append(gone, driver.Change{Path: path})
		default:
			paths = append(paths, path)
		}
	}
	changes, _, err := l.readAll(ctx, paths, false)
	return append(changes, gone...), err
}

// readAll reads nodes and, if asked to, the paths of their children.
func (l *lease) readAll(ctx context.Context, paths []string, withChildren bool) (changes []driver.Change, children []string, err error) {
	changes = make([]driver.Change, len(paths))
	below := make([][]string, len(paths))
	err = readEach(ctx, len(paths), func(ctx context.Context, i int) (err error) {
		changes[i].Path = paths[i]
		changes[i].Node, below[i], err = l.readOne(ctx, paths[i], withChildren)
		return err
	})
	return changes, slices.Concat(below...), err
}

// readOne returns nil for a node that is absent.
func (l *lease) readOne(ctx context.Context, path string, withChildren bool) (node *driver.Node, children []string, err error) {
	node = &driver.Node{}
	if _, illegal := names.Clean(path); illegal != nil {
		return node, nil, nil //nolint:nilerr // The client may refuse to ask for it, and the core leaves it out.
	}
	if path != "/" {
		var data []byte
		var stat *zk.Stat
		if err := l.do(ctx, largeReply, nil, l.get(path, &data, &stat)); err != nil {
			return nil, nil, swap(err, driver.ErrNoNode, nil)
		}
		*node, withChildren = l.nodeOf(data, stat), withChildren && stat.NumChildren > 0
	}
	if !withChildren {
		return node, nil, nil
	}
	var listed []string
	switch err := l.do(ctx, largeReply, nil, l.children(l.full(path), &listed)); {
	case errors.Is(err, driver.ErrNoNode): // An event is on its way.
		return node, nil, nil
	case err != nil:
		return nil, nil, err
	}
	return node, l.pathsBelow(path, listed), nil
}
