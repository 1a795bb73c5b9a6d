package moving

import (
	"fmt"
	"sync"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
)

// A client is a driver's client that is closed while its side is not needed, and made again
// when the side is. Idle connections to one side could use up what a server has for the other.
type client struct {
	connect func() (driver.Conn, error)

	mu      sync.Mutex
	current *link // nil while it is closed
	spare   bool  // it is closed whenever it has no user
}

// A link is one result of the driver's Connect.
type link struct {
	driver.Conn
	users int // guarded by client.mu
}

// asPort returns the link as a port. A pair is a port already, even if it was given to the session as a driver.
func (k *link) asPort() port.Conn {
	if pair, ok := k.Conn.(pairDriver); ok {
		return pair.Pair
	}
	return port.ConnOf(k.Conn)
}

// use returns the link, which stays open until done is called.
func (c *client) use() (*link, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil {
		conn, err := c.connect()
		if err != nil { // It has worked before, so a file may be in the middle of a rewrite.
			return nil, fmt.Errorf("make the client again: %w", driver.NotApplied(err))
		}
		c.current = &link{Conn: conn}
	}
	c.current.users++
	return c.current, nil
}

// useAgain is use for an earlier link. It reports false if that has been closed.
func (c *client) useAgain(k *link) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if k == c.current {
		k.users++
	}
	return k == c.current
}

func (c *client) done(k *link) {
	c.change(func() { k.users-- })
}

// keep undoes letGo. What a driver remembers of its servers then lasts from one lease to the next.
func (c *client) keep() { c.change(func() { c.spare = false }) }

// letGo closes the client whenever it has no user.
func (c *client) letGo() { c.change(func() { c.spare = true }) }

// pin is a use that lasts until close. It returns nil if that fails.
func (c *client) pin() driver.Conn {
	k, err := c.use()
	if err != nil {
		return nil
	}
	return k.Conn
}

func (c *client) change(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f(); c.spare && c.current != nil && c.current.users == 0 {
		_ = c.closeLocked() // The session has no more use for it.
	}
}

func (c *client) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closeLocked()
}

func (c *client) closeLocked() error {
	k := c.current
	if c.current = nil; k == nil {
		return nil
	}
	return k.Close()
}
