package semaphore

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/recipes/internal/recipe"
)

// unneeded returns how many idle permits are left if each caller at the gate gets one. It is
// not fair to take any while a caller waits for several, or if that cannot be told.
func unneeded(ctx context.Context, site recipe.Site, p passage) (n int, fair bool) {
	var lookUp sync.WaitGroup
	lookUp.Go(func() {
		requests, err := largeRequests(site).Line(ctx)
		fair = err == nil && len(requests) == 0
	})
	gate, err := site.Child("locks").Line(ctx)
	lookUp.Wait()
	n = p.idle
	for _, e := range gate {
		if e.Token > p.token {
			n--
		}
	}
	return max(n, 0), fair && err == nil
}

// largeRequests is a line with an entry for each caller that waits for several permits. An entry at
// the gate has no room to say so. The line is where no listing shows it.
func largeRequests(site recipe.Site) recipe.Site {
	return recipe.Site{Session: site.Session, Path: fmt.Sprintf("/%s/large/%.8x", names.Reserved, sha256.Sum256([]byte(site.Path)))}
}

// announceLarge keeps later callers from going past the gate, until withdraw is called.
func announceLarge(ctx context.Context, site recipe.Site) (withdraw func()) {
	ctx, cancel := context.WithCancel(ctx)
	var hold *core.Hold
	var joining sync.WaitGroup
	joining.Go(func() { // If it fails, the request only waits longer.
		hold, _ = site.Core().Acquire(ctx, core.Claim{Path: largeRequests(site).Path, Reserved: true, Kind: driver.Read})
	})
	return func() {
		cancel()
		if joining.Wait(); hold != nil {
			core.ReleaseInBackground(site.Core(), hold)
		}
	}
}
