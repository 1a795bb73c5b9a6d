package core

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/rules"
)

// RevokeMessage is what Curator writes into the entry of a holder that it asks to let go.
const RevokeMessage = "__REVOKE__"

// SetHoldersData writes data into the entries that hold the lock at a clean
// path, and returns how many there were. They are chosen once, so that a retry
// never reaches a later holder. If tokens are given, it chooses only among those.
func (s *Session) SetHoldersData(ctx context.Context, path string, data []byte, tokens ...uint64) (int, error) {
	line, err := Read(ctx, s, path, func(ctx context.Context, l port.Lease) ([]driver.Entry, error) {
		return l.List(ctx, path, max(len(tokens), 1)) // Only with details does it show a holder that does not queue.
	})
	if err != nil {
		return 0, err
	}
	holders := line[:rules.Holders(line)]
	if len(tokens) > 0 {
		holders = slices.DeleteFunc(holders, func(e driver.Entry) bool { return !slices.Contains(tokens, e.Token) })
	}
	asked := len(holders)
	for _, e := range holders {
		_, err := Read(ctx, s, path, func(ctx context.Context, l port.Lease) (struct{}, error) {
			err := l.SetEntryData(ctx, path, e, data)
			if l.Facts().Has(port.HasEntryData) && errors.Is(err, errors.ErrUnsupported) {
				asked, err = asked-1, nil // It is a client that does not queue, and has no entry to write into.
			}
			return struct{}{}, err
		})
		if err != nil && !errors.Is(err, driver.ErrNoEntry) {
			return 0, err
		}
	}
	return asked, nil
}

// AwaitData blocks until one of held's entries has the given data. It fails if
// ctx or the hold ends first.
func AwaitData(ctx context.Context, held Held, want []byte) error {
	parts := held.parts()
	if !slices.ContainsFunc(parts, onEntry) {
		return Invalid(errors.New("the hold is on a node, not on a lock"))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan error, len(parts))
	var watchers sync.WaitGroup
	for _, p := range parts {
		if h, ok := p.(*Hold); ok {
			watchers.Go(func() { results <- h.awaitData(ctx, want) })
		} else { // A node has no such data, but its loss ends the whole hold.
			node := p.base().ctx
			defer context.AfterFunc(node, func() { results <- context.Cause(node) })()
		}
	}
	first := <-results
	cancel()
	watchers.Wait()
	return first
}

func (h *Hold) awaitData(caller context.Context, want []byte) error {
	t, l := h.ticket, h.lease
	ctx, cancel := Both(caller, h.ctx)
	defer cancel()
	rider := l.s.Rider(ctx, t.claim.Path)
	for {
		var data []byte
		var w watching
		err := l.persist(ctx, func() (err error) {
			w, err = l.watch(ctx, func(ctx context.Context, _ port.Lease) (signal driver.Signal, err error) {
				data, signal, err = l.port.WatchEntryData(ctx, t.claim.Path, t.entry)
				return signal, err
			})
			return err
		})
		switch {
		case err == nil:
			rider.Progress()
			if !w.after(func() bool { return !bytes.Equal(data, want) }) {
				return nil
			}
		case h.ctx.Err() != nil:
			return context.Cause(h.ctx)
		case caller.Err() != nil:
			return caller.Err()
		case errors.Is(err, driver.ErrNoEntry):
			return errDeleted
		case !rider.RideOut(ctx, err):
			return err
		}
	}
}
