package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/rig/testserver"
)

//go:embed CacheLoad.java
var cacheLoadSource []byte

const (
	nodeData    = 100 // bytes
	nodesPerDir = 100
)

func largeCaches(ctx context.Context, r *rig) (string, error) {
	large := 100_000
	if r.Kind() == testserver.Consul {
		large = 10_000
	}
	return atSizes([]int{large / 10, large}, "nodes", func(n int) (string, error) {
		return (&cacheRun{rig: r, top: fmt.Sprint("/tree", n), size: n}).run(ctx)
	})
}

// A cacheRun measures a cache of one tree, whose session has a route to itself.
type cacheRun struct {
	*rig
	top   string
	size  int
	route *meteredRoute
}

func (c *cacheRun) fill(ctx context.Context) error {
	paths := []string{c.top + "-beside", c.top}
	for i := range c.size - 1 {
		path := fmt.Sprint(c.top, "/dir", i/nodesPerDir)
		if i%nodesPerDir > 0 {
			path = fmt.Sprint(path, "/node", i)
		}
		paths = append(paths, path)
	}
	return c.Fill(ctx, strings.Repeat("x", nodeData), paths...)
}

func (c *cacheRun) run(ctx context.Context) (seen string, err error) {
	if err := c.fill(ctx); err != nil {
		return "", err
	}
	if c.route, err = c.metered(); err != nil {
		return "", err
	}
	reader, err := c.open(ctx, c.route.addr)
	if err != nil {
		return "", err
	}
	writer, err := c.open(ctx, c.Addr())
	if err != nil {
		return "", err
	}
	memory, goroutines := memoryInUse(), runtime.NumGoroutine()
	var opened *cache.Cache
	load, err := c.route.cheapest(3, func() (err error) {
		if opened != nil {
			_ = opened.Close()
		}
		opened, err = cache.Open(ctx, reader, c.top)
		return err
	})
	if err != nil {
		return "", err
	}
	defer opened.Close()
	memory, goroutines = (memoryInUse()-memory)/float64(c.size)-nodeData, runtime.NumGoroutine()-goroutines
	if nodes, err := opened.Snapshot(); len(nodes) != c.size {
		return "", errors.Join(err, fmt.Errorf("the cache has %d nodes", len(nodes)))
	}
	change, beside, err := c.changes(ctx, opened, writer)
	if err != nil {
		return "", err
	}
	seen = fmt.Sprintf("loading %v; %d goroutines, %.0f bytes a node beyond its data; a change %v; a lock and a write beside it %.0f bytes",
		load, goroutines, memory, change, beside.bytes)
	if c.Kind() == testserver.ZooKeeper {
		java, found, err := c.loadInCurator(ctx)
		if err != nil {
			return seen, err
		}
		seen += fmt.Sprintf("; Curator loads %d of them in %d ms", found, java.Milliseconds())
		if found == c.size && java < load.time {
			return seen, errors.New("it did not load as fast as Curator")
		}
	}
	switch {
	case goroutines >= 100:
		return seen, errors.New("it takes 100 goroutines")
	case c.size >= 10_000 && memory >= 1024: // In a smaller one, the connections' buffers count for much.
		return seen, errors.New("it takes 1 KiB a node")
	case beside.bytes > 0:
		return seen, errors.New("a write beside the subtree is not free")
	}
	return seen, nil
}

// changes measures a write inside the subtree until the cache has it, and one beside it.
func (c *cacheRun) changes(ctx context.Context, opened *cache.Cache, writer coord.Session) (inside, beside cost, err error) {
	const rest = 300 * time.Millisecond // for whatever follows a write
	path := c.top + "/dir0/node1"
	inside, err = c.route.cheapest(5, func() error {
		version, err := writer.Nodes().Set(ctx, path, make([]byte, nodeData))
		for node := (coord.Node{}); err == nil && node.Version < version; {
			if err = wait.Sleep(ctx, time.Millisecond); err == nil {
				node, err = opened.Get(path)
			}
		}
		return err
	})
	if err != nil {
		return inside, beside, err
	}
	beside, err = c.route.cheapest(5, func() error {
		err := writer.Mutex(c.top+"-lock").Do(ctx, func(ctx context.Context, _ coord.Hold) error {
			_, err := writer.Nodes().Set(ctx, c.top+"-beside", nil)
			return err
		})
		return errors.Join(err, wait.Sleep(ctx, rest))
	})
	return inside, beside, err
}

// Before 5.6, Curator leaves nodes out once it has this many reads under way (CURATOR-690).
const curatorMaxReads = 65535

func (c *cacheRun) loadInCurator(ctx context.Context) (took time.Duration, found int, err error) {
	cmd, err := javaCommand(ctx, c.rig, "CacheLoad.java", cacheLoadSource, c.route.addr, c.top)
	if err != nil {
		return 0, 0, err
	}
	output, err := cmd.Output()
	if err != nil {
		return 0, 0, err
	}
	if _, err := fmt.Sscan(string(output), &took, &found); err != nil || found < min(c.size, curatorMaxReads) {
		return 0, 0, fmt.Errorf("the JVM printed %q", output)
	}
	return took, found, nil
}
