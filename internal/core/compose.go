package core

import (
	"context"
	"crypto/rand"
	"encoding/hex"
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
	if !s.spawn(release) {
		release() // The session is closed, so this does not wait.
	}
	return done
}

// NewUUID returns a random UUID in its 36-character form.
func NewUUID() string {
	var b [16]byte
	rand.Read(b[:])
	b[6] = b[6]&0x0f | 0x40
	b[8] = b[8]&0x3f | 0x80
	text := hex.AppendEncode(make([]byte, 0, 36), b[:4])
	for _, group := range [][]byte{b[4:6], b[6:8], b[8:10], b[10:]} {
		text = hex.AppendEncode(append(text, '-'), group)
	}
	return string(text)
}
