package memory

import (
	"context"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

// A follower is one call of follow. The store's mutex guards it.
type follower struct {
	top     string // with the namespace
	changed map[string]struct{}
}

func (f *follower) note(key string) bool {
	inside := names.Level(f.top, key) >= 0
	if inside {
		f.changed[key] = struct{}{}
	}
	return inside
}

// written tells of a key that has been put or deleted.
func (s *store) written(key string) {
	s.publish(topic{aboutKey, key})
	for f := range s.followers {
		if f.note(key) {
			s.publish(topic{aboutFollowed, f.top})
		}
	}
}

func (k keys) Follow(ctx context.Context, key string, report func([]kvtree.Record) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for next := k.follow(ctx, key); ; {
		records, more, err := next(ctx, 0)
		if err == nil {
			err = report(records)
		}
		if err != nil {
			return err
		}
		select {
		case <-more:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *lease) FeedChildren(ctx context.Context, path string) (driver.ChildFeed, error) {
	return kvtree.ChildFeed(keys{l}, path, keys{l}.follow(ctx, path)), nil
}

// follow notes the changes to a key and to all under it, until ctx ends.
func (k keys) follow(ctx context.Context, key string) kvtree.KeyFeed {
	s, f := k.store, &follower{top: k.namespace + key, changed: map[string]struct{}{}}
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
	var more driver.Signal
	var armed bool // more has yet to fire
	return func(context.Context, uint64) (records []kvtree.Record, _ driver.Signal, err error) {
		err = k.serve(func() error {
			for key := range f.changed {
				records = append(records, k.read(strings.TrimPrefix(key, k.namespace)))
			}
			if clear(f.changed); !armed {
				var fire func()
				more, fire = kvtree.NewSignal()
				s.watch(ctx, k.lease, func() { armed = false; fire() }, topic{aboutFollowed, f.top})
				armed = true
			}
			return nil
		})
		return records, more, err
	}
}
