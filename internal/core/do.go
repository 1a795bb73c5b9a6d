package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
)

// Do is the Do of every kind of lock. It runs fn under the hold that acquire returns, and
// releases the hold even if fn panics. The op and the path name the call in the error of a loss.
func Do[H interface {
	Held
	Context() context.Context
}](ctx context.Context, op, path string, acquire func(context.Context) (H, error), fn func(context.Context, H) error) (err error) {
	if fn == nil {
		return Invalid(errors.New("the function is nil"))
	}
	hold, err := acquire(ctx)
	if err != nil {
		return err
	}
	defer func() {
		losses := releaseTogether(hold.parts(), func(p part) error { return p.releaseWithin(ctx) })
		if lost := cmp.Or(losses...); lost != nil && !errors.Is(err, lost) {
			err = errors.Join(err, fmt.Errorf("%s %q: %w", op, path, lost))
		}
	}()
	work, cancel := Both(hold.Context(), ctx)
	defer cancel()
	return fn(work, hold)
}

// releaseTogether releases one or more holds at once. A single hold costs no goroutine.
func releaseTogether(holds []part, release func(part) error) []error {
	errs := make([]error, len(holds))
	var others sync.WaitGroup
	for i := 1; i < len(holds); i++ {
		others.Go(func() { errs[i] = release(holds[i]) })
	}
	errs[0] = release(holds[0])
	others.Wait()
	return errs
}
