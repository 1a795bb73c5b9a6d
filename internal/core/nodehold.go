package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/wait"
)

// A NodeHold owns an ephemeral node. It implements coord.Hold.
type NodeHold struct {
	holding
	path  string
	token uint64 // the node's Created

	unwatched bool

	release func() error
	removed chan struct{}  // closed when clean-up has finished
	writes  sync.WaitGroup // those that it fences, which began before it ended

	// Guarded by lease.mu.
	awaited  bool      // a hand-over waits for its release
	vanished bool      // the node was gone before its removal
	since    time.Time // zero unless its start has been reported, and its end has not
	outbox
}

func (h *NodeHold) parts() []part { return []part{h} }

// A NodeOption changes how a node is held.
type NodeOption int

// Unwatched spares the server a watch. The hold then goes on if someone deletes its node, so
// it suits only a node on which nobody's safety rests.
const Unwatched NodeOption = iota

// HoldNode creates an ephemeral node at a clean path. It returns ErrExists if
// anyone has the node, in this session too. If it fails, no node is left behind.
func (s *Session) HoldNode(ctx context.Context, path string, data []byte, opts ...NodeOption) (h *NodeHold, err error) {
	r := s.retrier(path)
	err = r.run(ctx, func(l *lease) error {
		h, err = l.holdNode(ctx, path, func(ctx context.Context, _ int) (uint64, error) {
			_, err := l.port.Write(ctx, port.Write{Steps: []driver.Step{{Action: driver.CreateNode, Path: path, Data: data, Ephemeral: true}}})
			return 0, err
		}, opts...)
		return err
	})
	if err == nil {
		h.reportStart(r.start)
	}
	return h, err
}

// A creation is one try at a held node, after so many that got no answer. It returns the
// node's Created, or zero if that has to be read.
type creation func(ctx context.Context, try int) (created uint64, err error)

func (l *lease) holdNode(ctx context.Context, path string, create creation, opts ...NodeOption) (*NodeHold, error) {
	if !l.abilities.Has(port.HasNodes) {
		return nil, port.ErrNoNodes
	}
	if err := l.outwaitForgotten(ctx, l.ctx, l.persist); err != nil {
		return nil, transient(err)
	}
	h := &NodeHold{path: path, unwatched: slices.Contains(opts, Unwatched), removed: make(chan struct{})}
	h.begin(context.WithoutCancel(ctx), l)
	h.release = sync.OnceValue(func() error { return h.releaseWithin(context.Background()) })
	made := make(chan error, 1)

	l.endIfLapsed()
	l.mu.Lock()
	switch {
	case l.ctx.Err() != nil:
		made <- context.Cause(l.ctx)
	case l.nodes[path] != nil:
		made <- driver.ErrExists
	default:
		l.nodes[path] = h
		l.mustSpawn(func() { h.keep(create, made) })
	}
	l.mu.Unlock()

	var err error
	select {
	case err = <-made:
		if err == nil {
			err = h.Err()
		}
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		_ = h.end(ErrReleased)
		return nil, transient(err)
	}
	return h, nil
}

// keep is the node's life. It goes on when the caller has given up, since a
// create that is under way must be seen through before it can be undone.
func (h *NodeHold) keep(create creation, made chan<- error) {
	defer close(h.removed)
	mayExist, err := h.create(create)
	if err == nil {
		made <- nil
		h.watch()
		h.writes.Wait()
	} else if mayExist && IsRebuff(err) { // The removal may be turned away for as long.
		made <- err
		err = nil
	}
	vanished := mayExist && h.remove()

	h.lease.mu.Lock()
	h.vanished = vanished
	delete(h.lease.nodes, h.path)
	h.lease.mu.Unlock()
	if err != nil {
		made <- err
	}
}

// create repeats a request that got no answer until one does. At most one of them
// can make the node, and its owner shows whether one did.
func (h *NodeHold) create(try creation) (mayExist bool, err error) {
	l := h.lease
	for failures := 0; ; failures++ {
		err = l.call(l.ctx, l.ctx, func(ctx context.Context) (err error) {
			h.token, err = try(ctx, failures)
			return err
		})
		mayExist = mayExist || err == nil || driverr.InDoubt(err)
		// After ErrMoved, the node of an earlier try may have come too late to stop a switch.
		if !mayExist || err == nil && h.token != 0 || errors.Is(err, ErrMoved) {
			return mayExist, err
		}
		if err == nil || driverr.Answered(err) || l.pause(l.ctx, failures) != nil {
			break
		}
	}
	var own bool
	readErr := l.persist(l.ctx, func() (err error) {
		h.token, own, err = h.look(l.ctx)
		return err
	})
	switch {
	case readErr != nil || own:
		return true, readErr
	case err != nil:
		return false, err
	}
	return false, errDeleted
}

// look reports whether the lease owns the node, and which node that is.
func (h *NodeHold) look(ctx context.Context) (created uint64, own bool, err error) {
	var node driver.Node
	err = h.lease.call(ctx, h.lease.ctx, func(ctx context.Context) (err error) {
		node, err = h.lease.port.Get(ctx, h.path)
		return err
	})
	if errors.Is(err, driver.ErrNoNode) {
		return 0, false, nil
	}
	return node.Created, node.Owned, err
}

// watch returns when the hold has ended, and ends it if the node goes.
func (h *NodeHold) watch() {
	l := h.lease
	if h.unwatched {
		<-h.ctx.Done()
	}
	_ = wait.Sleep(h.ctx, settle)
	for h.ctx.Err() == nil {
		err := l.outlast(h.ctx, h.path, func() error {
			w, err := l.watch(h.ctx, func(ctx context.Context, _ port.Lease) (driver.Signal, error) {
				return l.port.WatchNode(ctx, h.path)
			})
			if err != nil {
				return err
			}
			created, own, err := h.look(h.ctx)
			if !w.after(func() bool { return own && created == h.token }) && err == nil {
				h.gone()
			}
			return err
		})
		if driverr.Answered(err) { // What can never be read cannot be vouched for.
			_ = h.end(fmt.Errorf("%w: %w", loss("the node cannot be read"), err))
		}
		_ = wait.Sleep(h.ctx, l.s.backoff(0))
	}
}

// remove deletes the node while the lease lasts, and reports whether it had gone
// already. Each try looks first, so that it never reaches a successor's node.
func (h *NodeHold) remove() (vanished bool) {
	l, tried := h.lease, false
	err := l.outlast(l.ctx, h.path, func() error {
		_, own, err := h.look(l.ctx)
		if err != nil || !own {
			vanished = err == nil && !tried
			return err
		}
		tried = true
		return l.call(l.ctx, l.ctx, func(ctx context.Context) error {
			_, err := l.port.Write(ctx, port.Write{Steps: []driver.Step{{Action: driver.DeleteNode, Path: h.path, Version: driver.AnyVersion}}, Owned: true})
			return err
		})
	})
	if driverr.Answered(err) && !errors.Is(err, driver.ErrNoNode) && l.ctx.Err() == nil {
		l.s.cfg.Log.Warn("coord: node stays until the lease ends", "path", h.path, "error", err)
	}
	return vanished
}

// end ends the hold. If it had ended already, end returns why.
func (h *NodeHold) end(cause error) error {
	h.lease.endIfLapsed()
	h.lease.mu.Lock()
	defer h.lease.mu.Unlock()
	if errors.Is(cause, ErrReleased) {
		h.lease.stopAwaiting(&h.awaited)
	}
	earlier := context.Cause(h.ctx)
	if h.stop(cause) {
		h.deadline = time.Now() // The node's removal begins.
		h.reportEnd(cause)
	}
	return earlier
}

// SetHeldNode replaces the data of a hold's node. It fails with ErrLost if the hold has ended.
// It needs no transaction, since the write is to the very node that fences it.
func SetHeldNode(ctx context.Context, h *NodeHold, data []byte) error {
	step := driver.Step{Action: driver.SetNode, Path: h.path, Data: data, Version: driver.AnyVersion, Created: h.token}
	return h.lease.s.Write(ctx, h.path, []Held{h}, func(ctx context.Context, l port.Lease, _ port.Fence) error {
		_, err := l.Write(ctx, port.Write{Steps: []driver.Step{step}, Owned: true})
		if driverr.Is(err, driver.ErrNoNode, driver.ErrBadVersion) {
			return driver.ErrNoEntry
		}
		return err
	})
}

// Token tells the node from the others that have had its path.
func (h *NodeHold) Token() uint64 { return h.token }

// Release ends the hold and deletes the node.
func (h *NodeHold) Release() error { return h.release() }

func (h *NodeHold) releaseWithin(ctx context.Context) error {
	defer h.lease.drain(&h.outbox)
	if lost := h.end(ErrReleased); lost != nil {
		return lost
	}
	l := h.lease
	l.awaitCleanUp(ctx, h.removed)
	l.mu.Lock()
	defer l.mu.Unlock()
	if h.vanished {
		return errDeleted
	}
	return nil
}
