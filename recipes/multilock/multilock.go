// Package multilock takes several mutexes or read-write locks as one, as Curator's
// InterProcessMultiLock does.
package multilock

import (
	"context"
	"slices"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/internal/recipe"
	"github.com/coord/coord/recipes/rwlock"
)

// A MultiLock is a set of mutexes. It takes them in the order of their paths,
// so two multi-locks never wait for each other. It is safe for concurrent use.
//
// Its hold ends if any of the mutexes is lost, and re-enters each of them. The
// token is that of the first path in sorted order; to learn another's, re-enter
// that mutex.
type MultiLock struct {
	site          recipe.Site
	lock, tryLock []recipe.Step
}

// New returns the set of the mutexes at paths. Their order and any repeats make
// no difference. It touches no server.
func New(session coord.Session, paths []string, opts ...coord.LockOption) (*MultiLock, error) {
	return newMultiLock(session, paths, opts, func(path string, opts []coord.LockOption) (coord.Mutex, error) {
		return session.Mutex(path, opts...), nil
	})
}

// NewReadWrite returns a set of read-write locks, as package rwlock has them: the read
// side of those at reads, and the write side of those at writes. A path in both is
// locked for writing. It touches no server.
func NewReadWrite(session coord.Session, reads, writes []string, opts ...coord.LockOption) (*MultiLock, error) {
	written, err := cleanAndSort(session, writes)
	if err != nil {
		return nil, err
	}
	return newMultiLock(session, slices.Concat(reads, writes), opts, func(path string, opts []coord.LockOption) (coord.Mutex, error) {
		lock, err := rwlock.New(session, path, opts...)
		if err != nil {
			return nil, err
		}
		if _, isWritten := slices.BinarySearch(written, path); isWritten {
			return lock.Writer(), nil
		}
		return lock.Reader(), nil
	})
}

func newMultiLock(session coord.Session, paths []string, opts []coord.LockOption, mutexAt func(string, []coord.LockOption) (coord.Mutex, error)) (*MultiLock, error) {
	if len(paths) == 0 {
		return nil, recipe.Invalid("a multi-lock needs at least one path")
	}
	paths, err := cleanAndSort(session, paths)
	if err != nil {
		return nil, err
	}
	m := &MultiLock{site: recipe.Site{Session: session, Path: paths[0]}}
	for i, path := range paths {
		mutex, err := mutexAt(path, append(slices.Clip(opts), core.LockOption(func(c *core.Claim) { c.HoldsAnother = i > 0 })))
		if err != nil {
			return nil, err
		}
		m.lock, m.tryLock = append(m.lock, mutex.Lock), append(m.tryLock, mutex.TryLock)
	}
	return m, nil
}

func cleanAndSort(session coord.Session, paths []string) ([]string, error) {
	clean := make([]string, len(paths))
	for i, path := range paths {
		site, err := recipe.At(session, path)
		if err != nil {
			return nil, err
		}
		clean[i] = site.Path
	}
	slices.Sort(clean)
	return slices.Compact(clean), nil
}

// Lock waits for all the mutexes, or takes none. ctx bounds the whole wait, not
// the hold.
func (m *MultiLock) Lock(ctx context.Context) (coord.Hold, error) { return m.take(ctx, m.lock) }

// TryLock takes none and returns [coord.ErrLocked] if anyone is ahead at any of them.
func (m *MultiLock) TryLock(ctx context.Context) (coord.Hold, error) { return m.take(ctx, m.tryLock) }

// Do runs fn under all the mutexes, with a context that ends with ctx or the hold. As the Do of a
// [coord.Mutex] does, it returns fn's error, joined with [coord.ErrLost] if the hold ended
// first, and it releases the mutexes even if fn panics.
func (m *MultiLock) Do(ctx context.Context, fn func(ctx context.Context, hold coord.Hold) error) error {
	return core.Do(ctx, "lock the set that starts with", m.site.Path, m.Lock, fn)
}

func (m *MultiLock) take(ctx context.Context, steps []recipe.Step) (coord.Hold, error) {
	holds, err := m.site.TakeAll(ctx, steps)
	if err != nil {
		return nil, err
	}
	return coord.Combine(holds...)
}
