package seats

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/coord/coord/driver"
)

// A stray is an entry that has left, and that a restore from a backup has brought back.

// maxLeft bounds what is remembered for a sweep, in case none comes.
const maxLeft = 1 << 16

// Sit takes in the key that a join is about to make. It refuses one that a stray has,
// since the join would take over an entry whose delete is on its way.
func (c *Chart) Sit(id, key string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.strays[key] {
		return fmt.Errorf("%w: an entry that a restore brought back is being removed", driver.ErrUnavailable)
	}
	if c.keys == nil {
		c.keys = map[string]string{}
	}
	c.keys[id] = key
	return nil
}

// noteLeft remembers a key for the next sweep. The caller holds c.mu.
func (c *Chart) noteLeft(key string) {
	if c.left == nil {
		c.left = map[string]bool{}
	}
	if c.used = true; len(c.left) < maxLeft {
		c.left[key] = true
	}
}

// Sweep implements driver.Sweeper. Given the keys that have left since the last sweep,
// find returns keys of the lease's entries, with all strays among them. A request of
// remove that comes late must spare a later entry with the same key. It may return driver.ErrNoEntry.
func (c *Chart) Sweep(find func(left []string) ([]string, error), remove func(key string) error) error {
	c.mu.Lock()
	left, used := slices.Collect(maps.Keys(c.left)), c.used
	c.left = nil
	c.mu.Unlock()
	if !used {
		return nil
	}
	found, err := find(left)
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, key := range left {
			c.noteLeft(key)
		}
		return err
	}
	for _, key := range c.markStrays(found) {
		if err := remove(key); err != nil && !errors.Is(err, driver.ErrNoEntry) {
			return err
		}
		c.mu.Lock()
		delete(c.strays, key)
		c.mu.Unlock()
	}
	return nil
}

// markStrays adds the keys that no entry has had since the sweep began, and returns
// all the strays that are yet to be removed.
func (c *Chart) markStrays(found []string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	inUse := make(map[string]bool, len(c.keys))
	for _, key := range c.keys {
		inUse[key] = true
	}
	if c.strays == nil {
		c.strays = map[string]bool{}
	}
	for _, key := range found {
		if !inUse[key] && !c.left[key] {
			c.strays[key] = true
		}
	}
	return slices.Collect(maps.Keys(c.strays))
}
