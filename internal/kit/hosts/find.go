// Package hosts picks the host that a driver uses, among those of a URL. Hosts are known by
// their place in that list. Its rule is that a silent host never keeps a session from the others.
package hosts

import (
	"context"
	"strings"
	"time"

	"github.com/coord/coord/internal/hedge"
)

// A Search goes once round Count hosts, beginning with First modulo Count. Each try has a head
// start, after which the next begins beside it. The next also begins as soon as a try fails.
type Search struct {
	First, Count int
	HeadStart    time.Duration
}

// Find returns the result of the first try that succeeds, and its host, or else why each has failed.
// It waits for all tries, whose context ends with the first success. Any later success goes to discard.
func Find[T any](ctx context.Context, s Search, try func(ctx context.Context, host int) (T, error), discard func(T)) (_ T, host int, _ Failures) {
	type success struct {
		value T
		host  int
	}
	failures := make(Failures, s.Count)
	won, _ := hedge.Staggered(ctx, s.Count, s.HeadStart, func(ctx context.Context, i int) (*success, error) {
		won := &success{host: (s.First + i) % s.Count}
		won.value, failures[i] = try(ctx, won.host)
		return won, failures[i]
	}, func(late *success) { discard(late.value) })
	if won != nil {
		return won.value, won.host, nil
	}
	for i, err := range failures {
		if err == nil { // This host was never tried. It gets an error too, so that the caller does not think that every host refused.
			failures[i] = ctx.Err()
		}
	}
	return *new(T), 0, failures
}

// Failures has an error for each host of a search, in the order of the tries.
type Failures []error //nolint:errname // It is a list first.

func (f Failures) Error() string {
	texts := make([]string, len(f))
	for i, err := range f {
		texts[i] = err.Error()
	}
	return strings.Join(texts, "; ")
}

func (f Failures) Unwrap() []error { return f }
