package zookeeper

import (
	"context"
	"errors"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// FeedChildren lasts as long as its link.
func (l *lease) FeedChildren(ctx context.Context, path string) (driver.ChildFeed, error) {
	k, s, err := l.subscribe(ctx, driver.Subtree{Path: path, Depth: 1})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { l.unsubscribe(k, s) })
	return &childFeed{lease: l, link: k, subscriber: s, path: path}, nil
}

type childFeed struct {
	lease      *lease
	link       *link
	subscriber *subscriber
	path       string
	listed     bool
}

// Changes rests on the link's order: the events of all that a sync has waited for arrive
// before its answer.
func (f *childFeed) Changes(ctx context.Context) (_ map[string]bool, _ driver.Signal, err error) {
	var listing []string
	if f.listed {
		err = f.lease.sync(ctx)
	} else {
		listing, err = f.lease.Children(ctx, f.path)
	}
	if err != nil && !errors.Is(err, driver.ErrNoNode) {
		return nil, nil, err
	}
	f.listed = true
	events, more, err := f.subscriber.deleted.Take()
	if err == nil && !f.link.alive() { // The sync may have gone out on the next.
		err = errDisconnected
	}
	if err != nil {
		return nil, nil, err
	}
	children := map[string]bool{}
	for _, name := range listing {
		children[name] = true
	}
	for full, deleted := range events {
		if _, name := names.Split(full); full != f.subscriber.Path && full != "/zookeeper" {
			children[name] = !deleted
		}
	}
	return children, more, nil
}
