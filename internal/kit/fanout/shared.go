// Package fanout takes the changes that a server reports to the calls that wait for them.
// Its rule is that no call misses a change without being told.
package fanout

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrUnused is the cause with which a shared watch ends when nobody needs it any more.
var ErrUnused = errors.New("the watch has no user left")

// Shared has the watches that a lease's calls share, one for each key. Each watch has a context,
// which must end as soon as the watch could miss a change. A later call then gets a new watch.
type Shared[K comparable, W any] struct {
	// Linger is how long a watch outlasts its last user, so that the next user needs no request.
	Linger time.Duration

	mu    sync.Mutex
	byKey map[K]*share[W]
}

type share[W any] struct {
	watch W
	ctx   context.Context
	end   context.CancelCauseFunc
	users int
	idle  *time.Timer
}

// Use returns the watch of a key. If none is running, open makes one with a context derived from
// parent, and the caller is the first. Open must not block. The caller calls done once.
func (s *Shared[K, W]) Use(parent context.Context, key K, open func(context.Context, context.CancelCauseFunc) W) (_ W, first bool, done func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sh := s.byKey[key]
	if first = sh == nil || sh.ctx.Err() != nil; first {
		if s.byKey == nil {
			s.byKey = map[K]*share[W]{}
		}
		ctx, end := context.WithCancelCause(parent)
		sh = &share[W]{watch: open(ctx, end), ctx: ctx, end: end}
		s.byKey[key] = sh
	}
	sh.users++
	return sh.watch, first, func() { s.release(key, sh) }
}

func (s *Shared[K, W]) release(key K, sh *share[W]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch sh.users--; {
	case sh.users > 0:
	case sh.idle != nil:
		sh.idle.Reset(s.Linger)
	default:
		sh.idle = time.AfterFunc(s.Linger, func() { s.endIfUnused(key, sh) })
	}
}

func (s *Shared[K, W]) endIfUnused(key K, sh *share[W]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sh.users > 0 {
		return
	}
	if sh.end(ErrUnused); s.byKey[key] == sh {
		delete(s.byKey, key)
	}
}

// Has reports whether a key's watch is running.
func (s *Shared[K, W]) Has(key K) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	sh := s.byKey[key]
	return sh != nil && sh.ctx.Err() == nil
}
