// Package rwlock provides a fair, reentrant read-write lock, as Curator's
// InterProcessReadWriteLock is.
//
// Readers and writers wait in one line, so a waiting writer keeps later readers
// out. As with [coord.Mutex], the owner is the context.
//
// To downgrade, take the read lock with the write hold's context and then
// release the write hold. No other writer gets in between, and the read hold
// keeps the writer's token. An upgrade fails with [ErrUpgrade].
package rwlock

import (
	"slices"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/internal/recipe"
)

// ErrUpgrade reports a request for the write lock whose context comes from a
// read hold on the same path. It would wait for itself.
var ErrUpgrade = core.ErrUpgrade

// A Lock has any number of readers or one writer. It is safe for concurrent use.
type Lock struct{ reader, writer coord.Mutex }

// New returns the lock at a path. It touches no server.
func New(session coord.Session, path string, opts ...coord.LockOption) (*Lock, error) {
	site, err := recipe.At(session, path)
	if err != nil {
		return nil, err
	}
	side := func(kind driver.Kind) coord.Mutex {
		return session.Mutex(site.Path, append(slices.Clip(opts), core.LockOption(func(c *core.Claim) { c.Kind = kind }))...)
	}
	return &Lock{side(driver.Read), side(driver.Write)}, nil
}

// Reader returns the shared side. Its TryLock fails only if a writer is ahead.
// The participants of either side are the readers and the writers together.
func (l *Lock) Reader() coord.Mutex { return l.reader }

// Writer returns the exclusive side.
func (l *Lock) Writer() coord.Mutex { return l.writer }
