package kvtree

import (
	"context"
	"sync"

	"github.com/coord/coord/internal/wait"
)

// turns is a lock for each key, whose wait a context can end.
type turns struct {
	mu   sync.Mutex
	keys map[string]*turn
}

type turn struct {
	taken wait.Slots
	users int
}

// take waits for the key, and reports false if ctx ended first.
func (ts *turns) take(ctx context.Context, key string) (done func(), ok bool) {
	ts.mu.Lock()
	t := ts.keys[key]
	if t == nil {
		if ts.keys == nil {
			ts.keys = map[string]*turn{}
		}
		t = &turn{taken: make(wait.Slots, 1)}
		ts.keys[key] = t
	}
	t.users++
	ts.mu.Unlock()

	forget := func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		if t.users--; t.users == 0 {
			delete(ts.keys, key)
		}
	}
	if t.taken.Take(ctx) != nil {
		forget()
		return nil, false
	}
	return func() {
		t.taken.Free()
		forget()
	}, true
}
