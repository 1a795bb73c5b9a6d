// Package semaphore provides a fair counting semaphore, as Curator's
// InterProcessSemaphoreV2 is.
package semaphore

import (
	"context"
	"slices"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/counter"
	"github.com/coord/coord/recipes/internal/recipe"
)

// maxAtOnce bounds one request, since each permit is an entry on the server.
const maxAtOnce = 1000

// A Semaphore hands out a limited number of permits, which Curator calls leases. It
// never re-enters, and is safe for concurrent use.
type Semaphore struct {
	site  recipe.Site
	size  int
	count *counter.Counter[int32] // if it is set, it takes the place of size
	// Only the gate's holder waits for permits, so no two callers can each have a
	// part of what the other needs.
	gate coord.Mutex
	opts *[]coord.LockOption // a pointer, since a Semaphore is comparable
}

// New returns the semaphore at a path, with size permits. It touches no server.
// The size is not stored, so all who use the path must give the same.
func New(session coord.Session, path string, size int, opts ...coord.LockOption) (*Semaphore, error) {
	site, err := recipe.At(session, path)
	if err != nil {
		return nil, err
	}
	if size < 1 {
		return nil, recipe.Invalid("a semaphore needs at least one permit, not %d", size)
	}
	if err := site.Child("leases").Check(); err != nil {
		return nil, err
	}
	return &Semaphore{site: site, size: size, gate: session.Mutex(site.Child("locks").Path, opts...), opts: new(slices.Clone(opts))}, nil
}

// Acquire waits for n permits, up to 1,000, and takes all of them or none. ctx
// bounds the wait, not the hold. Later callers wait behind it even if they need
// fewer. The hold ends if any of its permits is lost.
//
// If holds are so short that permits lie idle behind a crowd, a session's callers for one
// permit take those together. Such callers may then be served out of order.
func (s *Semaphore) Acquire(ctx context.Context, n int) (hold coord.Hold, err error) {
	if err := s.check(n); err != nil {
		return nil, err
	}
	if n > 1 {
		defer announceLarge(ctx, s.site)()
	} else if l := lobbyAt(s.site); l != nil && s.count == nil {
		err = l.throttle.Do(ctx, l.ctx, func() error {
			hold, err = s.passLobby(ctx, l)
			return err
		})
		return hold, err
	}
	return s.passGate(ctx, n)
}

// passLobby takes one permit, at the gate or in a party that goes past it.
func (s *Semaphore) passLobby(ctx context.Context, l *lobby) (coord.Hold, error) {
	member, done := l.await(ctx)
	defer done()
	if member != nil {
		// If the permit was not idle after all, the entry must not stay: Curator's waiter counts it.
		briefly, cancel := context.WithTimeout(ctx, lobbyLasts)
		defer cancel()
		if hold, err := s.permit(s.size, member).Lock(briefly); err == nil || ctx.Err() != nil || briefly.Err() == nil {
			return hold, err
		}
	}
	return s.passGate(ctx, 1)
}

// passGate waits for the gate, and holds it until it has n permits.
func (s *Semaphore) passGate(ctx context.Context, n int) (coord.Hold, error) {
	steps := s.steps(n, s.size, coord.Mutex.Lock)
	if s.count != nil {
		steps = []recipe.Step{func(ctx context.Context) (coord.Hold, error) { return s.awaitFollowing(ctx, n) }}
	}
	holds, err := s.site.TakeAll(ctx, append([]recipe.Step{s.gate.Lock}, steps...))
	if err != nil {
		return nil, err
	}
	gate := holds[0].(*core.Hold)
	if n == 1 && s.count == nil {
		notePassage(s.site, passage{token: gate.Token(), queued: core.LineLen(gate), idle: s.size - core.LineLen(holds[1].(*core.Hold))})
	}
	core.ReleaseInBackground(s.site.Core(), gate)
	return coord.Combine(holds[1:]...)
}

// TryAcquire takes n permits if they are free now, and otherwise returns
// [coord.ErrLocked]. Two calls at once may both fail where one could succeed.
func (s *Semaphore) TryAcquire(ctx context.Context, n int) (coord.Hold, error) {
	if err := s.check(n); err != nil {
		return nil, err
	}
	// Who never waits needs no gate, and must not fail because another is passing it.
	if s.count != nil {
		return s.tryFollowing(ctx, n)
	}
	return s.try(ctx, n, s.size)
}

// Do runs fn under n permits, with a context that ends with ctx or the hold. As the Do of a
// [coord.Mutex] does, it returns fn's error, joined with [coord.ErrLost] if the hold ended
// first, and it releases the permits even if fn panics.
func (s *Semaphore) Do(ctx context.Context, n int, fn func(ctx context.Context, hold coord.Hold) error) error {
	acquire := func(ctx context.Context) (coord.Hold, error) { return s.Acquire(ctx, n) }
	return core.Do(ctx, "acquire", s.site.Path, acquire, fn)
}

func (s *Semaphore) check(n int) error {
	switch {
	case n < 1:
		return recipe.Invalid("cannot acquire %d permits, the least is 1", n)
	case s.count == nil && n > s.size:
		return recipe.Invalid("cannot acquire %d permits, the semaphore has %d", n, s.size)
	case n > maxAtOnce:
		return recipe.Invalid("cannot acquire %d permits at once, the limit is %d", n, maxAtOnce)
	}
	return nil
}

// Holders returns a participant for each permit that is taken, oldest first. It lists
// no more than the size, so just after that has shrunk it leaves some out.
func (s *Semaphore) Holders(ctx context.Context) ([]coord.Participant, error) {
	size := s.size
	if s.count != nil {
		count, err := s.count.Get(ctx)
		if err != nil {
			return nil, err
		}
		size = int(max(count, 0))
	}
	holders, err := s.permit(1, nil).Participants(ctx)
	holders = holders[:min(len(holders), size)]
	for i := range holders {
		holders[i].Holding = true
	}
	return holders, err
}
