// Package seats keeps track of a lease's own entries, from each join until the entry has surely gone.
package seats

import (
	"errors"
	"sync"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// A Chart numbers a lease's entries, and gives a number out again once its entry
// has gone for good. The stores remember deleted keys for a while and walk past
// them all in each listing, so new names would slow a line down with every use.
//
// The zero value is ready for use.
type Chart struct {
	mu    sync.Mutex
	taken map[string]int // by the entry's ID
	free  []int

	// For Sweep.
	keys   map[string]string // by the entry's ID
	left   map[string]bool   // the keys of those that have left since a sweep last began
	strays map[string]bool   // keys that a sweep has begun to remove
	used   bool              // an entry has left
}

// Take returns the seat of the entry with an ID, which is the same for each try.
func (c *Chart) Take(id string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	seat, ok := c.taken[id]
	if ok {
		return seat
	}
	if c.taken == nil {
		c.taken = map[string]int{}
	}
	seat = len(c.taken)
	if last := len(c.free) - 1; last >= 0 {
		seat, c.free = c.free[last], c.free[:last]
	}
	c.taken[id] = seat
	return seat
}

// AfterJoin frees the seat if Join's result shows that it has never been sat in.
func (c *Chart) AfterJoin(req driver.JoinRequest, err error) {
	if err != nil && req.Try == 0 && !driverr.InDoubt(err) {
		c.vacate(req.ID)
	}
}

// AfterLeave frees the seat if Leave's result shows that the entry has gone.
func (c *Chart) AfterLeave(e driver.Entry, err error) {
	if err == nil || errors.Is(err, driver.ErrNoEntry) {
		c.vacate(e.ID)
	}
}

func (c *Chart) vacate(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if seat, ok := c.taken[id]; ok {
		delete(c.taken, id)
		c.free = append(c.free, seat)
	}
	if key, ok := c.keys[id]; ok {
		delete(c.keys, id)
		c.noteLeft(key)
	}
}
