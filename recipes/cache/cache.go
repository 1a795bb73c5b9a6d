// Package cache keeps a copy of a node or a subtree in memory, as CuratorCache does.
//
// The copy lags the server a little, and stands still during an outage. It
// becomes right again by itself after a reconnect or a new lease.
//
// A cache has up to two watches on the server for each node. It suits
// configuration and registries of some hundreds of nodes.
package cache

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/internal/recipe"
)

// An Option configures a cache.
type Option func(*config)

type config struct{ depth int }

// WithDepth limits a cache to so many levels below its path: 0 for the node
// alone, 1 for its children too. The default is the whole subtree.
func WithDepth(levels int) Option {
	return func(c *config) { c.depth = levels }
}

// A Cache is a copy of a part of the tree. It is safe for concurrent use.
type Cache struct {
	site    recipe.Site
	ctx     context.Context // ends when the cache stops, with the reason as its cause
	stop    context.CancelCauseFunc
	stopped chan struct{}

	mu      sync.Mutex
	nodes   map[string]coord.Node
	readers map[*reader]struct{}
	loading int           // followers that have yet to report
	loaded  chan struct{} // closed when loading first comes to zero
}

// Open starts a cache at a path, which need not exist, and returns once it is
// filled. ctx bounds that wait only. The cache runs until it or its session is
// closed, or the server refuses a read; from then on its methods say why it stopped.
func Open(ctx context.Context, session coord.Session, path string, opts ...Option) (*Cache, error) {
	site, err := recipe.Anywhere(session, path)
	if err != nil {
		return nil, err
	}
	cfg := config{depth: math.MaxInt}
	for _, opt := range opts {
		if opt == nil {
			return nil, recipe.Invalid("an option is nil")
		}
		opt(&cfg)
	}
	if cfg.depth < 0 {
		return nil, recipe.Invalid("depth %d is negative", cfg.depth)
	}

	loaded := make(chan struct{})
	c := &Cache{site: site, nodes: map[string]coord.Node{}, readers: map[*reader]struct{}{}, loaded: loaded}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	c.stopped = c.followNode(c.ctx, site, cfg.depth).done
	select {
	case <-loaded:
		err = context.Cause(c.ctx)
	case <-ctx.Done():
		err = site.Failed("cache", ctx.Err())
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// Get returns the node at a full path, or [coord.ErrNoNode] if the cache has none.
func (c *Cache) Get(path string) (coord.Node, error) {
	site, err := recipe.Anywhere(c.site.Session, path)
	if err != nil {
		return coord.Node{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := context.Cause(c.ctx); err != nil {
		return coord.Node{}, err
	}
	node, ok := c.nodes[site.Path]
	if !ok {
		return node, fmt.Errorf("cache %q: %w", site.Path, coord.ErrNoNode)
	}
	return clone(node), nil
}

// Snapshot returns every node in the cache, by its full path.
func (c *Cache) Snapshot() (map[string]coord.Node, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := context.Cause(c.ctx); err != nil {
		return nil, err
	}
	nodes := make(map[string]coord.Node, len(c.nodes))
	for path, node := range c.nodes {
		nodes[path] = clone(node)
	}
	return nodes, nil
}

// Close stops the cache and its watches. It is safe to repeat, and returns nil.
func (c *Cache) Close() error {
	c.stop(c.site.Failed("cache", coord.ErrClosed))
	<-c.stopped
	return nil
}

func clone(node coord.Node) coord.Node {
	node.Data = bytes.Clone(node.Data)
	return node
}
