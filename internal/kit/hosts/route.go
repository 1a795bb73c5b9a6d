package hosts

import (
	"context"
	"sync"
)

// A Route keeps all of a session's requests on one link, until that link fails. Many requests then
// report the same failure, and only the first of them moves the session to another host.
type Route[Link any] struct {
	// Open makes a link, which lasts until ctx ends. It must not block.
	Open func(ctx context.Context, end context.CancelFunc, host int) *Link

	mu   sync.Mutex
	host int
	link *Link // nil until needed
}

// Current returns the link in use. If there is none, it opens one that ends with parent at the latest.
func (r *Route[Link]) Current(parent context.Context) *Link {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.link == nil {
		ctx, end := context.WithCancel(parent)
		r.link = r.Open(ctx, end, r.host)
	}
	return r.link
}

// Leave has the next link go to a host. It does nothing, and reports false, if k has been left already.
// The caller ends k, now or once its requests have finished.
func (r *Route[Link]) Leave(k *Link, next int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.link != k {
		return false
	}
	r.link, r.host = nil, next
	return true
}

// Prefer has the route go to a host. It returns the link that it has left for that, or nil.
func (r *Route[Link]) Prefer(host int) (left *Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if host != r.host {
		left, r.link, r.host = r.link, nil, host
	}
	return left
}
