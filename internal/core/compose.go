package core

import (
	"context"
	"errors"
	"sync"
)

// Repeat runs attempt again, as the retry policy allows, for as long as it fails
// with an error that matches while. The path is for events.
func (s *Session) Repeat(ctx context.Context, path string, while error, attempt func() error) error {
	r := s.retrier(path)
	for {
		err := attempt()
		if !errors.Is(err, while) {
			return err
		}
		if err = r.again(ctx, transient(err)); err != nil {
			return err
		}
	}
}

// A Releaser is a hold of any kind.
type Releaser interface{ Release() error }

// ReleaseInBackground releases holds, and closes the channel when that is done.
// It is for a call that must not wait for a server beyond its context.
func ReleaseInBackground[H Releaser](s *Session, holds ...H) <-chan struct{} {
	done := make(chan struct{})
	release := func() {
		var wg sync.WaitGroup
		for _, h := range holds {
			wg.Go(func() { _ = h.Release() }) // Nobody is left to hear of a loss.
		}
		wg.Wait()
		close(done)
	}
	s.mu.Lock()
	started := s.spawn(release)
	s.unlock()
	if !started {
		release() // The session is closed, so this does not wait.
	}
	return done
}

// NewUUID returns a random UUID in its 36-character form.
func NewUUID() string { return newUUID() }
