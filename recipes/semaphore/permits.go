package semaphore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/internal/recipe"
)

// fewPermits is the most that are taken one after another.
const fewPermits = 2

// A method is Lock or TryLock.
type method func(coord.Mutex, context.Context) (coord.Hold, error)

// permit returns a mutex whose every Lock takes one of size permits. The member may be nil.
func (s *Semaphore) permit(size int, member *core.PartyMember) coord.Mutex {
	asPermit := core.LockOption(func(c *core.Claim) { c.Kind, c.Role, c.Limit, c.Member = driver.Permit, core.Permittee, size, member })
	return s.site.Session.Mutex(s.site.Child("leases").Path, append(slices.Clip(*s.opts), asPermit)...)
}

// steps takes n of size permits. The first goes alone, which costs a full semaphore one entry.
func (s *Semaphore) steps(n, size int, lock method) []recipe.Step {
	one := func(ctx context.Context) (coord.Hold, error) { return lock(s.permit(size, nil), ctx) }
	if n <= fewPermits {
		return slices.Repeat([]recipe.Step{one}, n)
	}
	return []recipe.Step{one, func(ctx context.Context) (coord.Hold, error) { return s.takeTogether(ctx, n-1, size, lock) }}
}

// takeTogether makes one hold of n permits, or takes none. One after another, each would
// list all before it.
func (s *Semaphore) takeTogether(ctx context.Context, n, size int, lock method) (coord.Hold, error) {
	waiting, fail := context.WithCancel(ctx)
	defer fail()
	var mu sync.Mutex
	var holds []coord.Hold
	var first error
	var calls sync.WaitGroup
	for _, member := range core.NewParty(n) {
		calls.Go(func() {
			hold, err := lock(s.permit(size, member), waiting)
			mu.Lock()
			defer mu.Unlock()
			switch first = cmp.Or(first, err); {
			case err == nil:
				holds = append(holds, hold)
				context.AfterFunc(hold.Context(), fail)
			case !errors.Is(err, coord.ErrLocked): // The others then end by themselves, and wait for their entries to go.
				fail()
			}
		})
	}
	calls.Wait()
	for _, hold := range holds {
		first = cmp.Or(hold.Err(), first)
	}
	if first != nil {
		s.site.Drop(ctx, holds...)
		return nil, first
	}
	return coord.Combine(holds...)
}

// try takes n of size permits if they are free.
func (s *Semaphore) try(ctx context.Context, n, size int) (coord.Hold, error) {
	if n > fewPermits { // Entries that are made in vain would turn others away.
		line, err := s.site.Child("leases").Line(ctx)
		if err == nil && len(line)+n > size {
			err = coord.ErrLocked
		}
		if err != nil {
			return nil, s.site.Failed("acquire", err)
		}
	}
	return s.take(ctx, n, size, coord.Mutex.TryLock)
}

// take makes one hold of n of size permits.
func (s *Semaphore) take(ctx context.Context, n, size int, lock method) (coord.Hold, error) {
	holds, err := s.site.TakeAll(ctx, s.steps(n, size, lock))
	if err != nil {
		return nil, err
	}
	return coord.Combine(holds...)
}
