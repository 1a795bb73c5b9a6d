package memory

import (
	"context"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/fanout"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

// A follower is one call of follow. The store's mutex guards it.
type follower struct {
	top     string // with the namespace
	owner   *lease
	changed fanout.Backlog[struct{}]
}

func (f *follower) note(key string) {
	if names.Level(f.top, key) >= 0 {
		f.changed.Add(map[string]struct{}{key: {}})
	}
}

// written tells of a key that has been put or deleted.
func (s *store) written(key string) {
	s.watches.Publish(topic{aboutKey, key})
	for f := range s.followers {
		f.note(key)
	}
}

func (k keys) Follow(ctx context.Context, key string, report func([]kvtree.Record) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	return kvtree.Follow(ctx, k.follow(ctx, key), report)
}

func (l *lease) FeedChildren(ctx context.Context, path string) (driver.ChildFeed, error) {
	return kvtree.ChildFeed(keys{l}, path, keys{l}.follow(ctx, path)), nil
}

// follow notes the changes to a key and to all under it, until ctx ends.
func (k keys) follow(ctx context.Context, key string) kvtree.KeyFeed {
	s, f := k.store, &follower{top: k.namespace + key, owner: k.lease}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.followers[f] = struct{}{}
	for key := range s.keys {
		f.note(key)
	}
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.followers, f)
	})
	return func(context.Context, uint64) (records []kvtree.Record, more driver.Signal, err error) {
		err = k.serve(func() error {
			var changed map[string]struct{}
			changed, more, _ = f.changed.Take() // It is never ended.
			for key := range changed {
				records = append(records, k.read(strings.TrimPrefix(key, k.namespace)))
			}
			return nil
		})
		return records, more, err
	}
}
