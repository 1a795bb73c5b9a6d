// Package multilock takes several mutexes as one, as Curator's
// InterProcessMultiLock does.
package multilock

import (
	"context"
	"slices"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/internal/recipe"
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
	if len(paths) == 0 {
		return nil, recipe.Invalid("a multi-lock needs at least one path")
	}
	clean := make([]string, len(paths))
	for i, path := range paths {
		site, err := recipe.At(session, path)
		if err != nil {
			return nil, err
		}
		clean[i] = site.Path
	}
	slices.Sort(clean)
	m := &MultiLock{site: recipe.Site{Session: session, Path: clean[0]}}
	for _, path := range slices.Compact(clean) {
		mutex := session.Mutex(path, opts...)
		m.lock, m.tryLock = append(m.lock, mutex.Lock), append(m.tryLock, mutex.TryLock)
	}
	return m, nil
}

// Lock waits for all the mutexes, or takes none. ctx bounds the whole wait, not
// the hold.
func (m *MultiLock) Lock(ctx context.Context) (coord.Hold, error) { return m.take(ctx, m.lock) }

// TryLock takes none and returns [coord.ErrLocked] if anyone is ahead at any of them.
func (m *MultiLock) TryLock(ctx context.Context) (coord.Hold, error) { return m.take(ctx, m.tryLock) }

func (m *MultiLock) take(ctx context.Context, steps []recipe.Step) (coord.Hold, error) {
	holds, err := m.site.TakeAll(ctx, steps)
	if err != nil {
		return nil, err
	}
	return recipe.Combine(holds), nil
}
