package consul

import (
	"context"
	"errors"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
)

func (l *lease) Namespace() string { return l.cfg.Namespace }

// FindSignposts makes one request at a time. Each would need a connection of its own, and an
// agent allows a client only so many.
func (l *lease) FindSignposts(ctx context.Context, namespaces []string) ([]driver.FoundSignpost, error) {
	return kvtree.FindSignposts(ctx, namespaces, 1, func(ctx context.Context, key string) (kvtree.Record, error) {
		pair, err := l.get(ctx, key[1:])
		// Starting again with a new lease would use up what a rate limit allows, every time.
		for rounds := freeRounds; errors.Is(err, errLimited) && backOff(ctx, rounds); rounds++ {
			pair, err = l.get(ctx, key[1:])
		}
		return keys{l}.recordOf(key, pair), err
	})
}
