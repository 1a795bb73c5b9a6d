package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/coord/coord/driver"
)

// linger is how long a watch outlasts its last follower, so that the next needs no request.
const linger = time.Second

// A watch keeps a mirror up to date. A lease's calls share one for each object.
type watch struct {
	stop    context.CancelFunc
	started chan struct{} // closed once the server has accepted it
	ended   chan struct{} // closed once err is set
	err     error

	// Guarded by mirror.mu.
	followers int
	idle      *time.Timer
}

// follow returns an object's mirror, and its watch. The caller calls done once.
func (l *lease) follow(name string) (_ *mirror, _ *watch, done func()) {
	m, unuse := l.mirrors.use(name)
	m.mu.Lock()
	w := m.watch
	var ctx context.Context
	if w == nil {
		w = &watch{started: make(chan struct{}), ended: make(chan struct{})}
		ctx, w.stop = context.WithCancel(l.alive)
		m.watch = w
	}
	w.followers++
	m.mu.Unlock()

	if ctx != nil && !l.spawn(func() { m.endWatch(w, l.runWatch(ctx, name, w)) }) {
		m.endWatch(w, driver.ErrLeaseGone)
	}
	return m, w, func() {
		m.unfollow(w)
		unuse()
	}
}

func (m *mirror) unfollow(w *watch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w.followers--; w.followers > 0 {
		return
	}
	if w.idle != nil {
		w.idle.Stop()
	}
	w.idle = time.AfterFunc(linger, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if w.followers == 0 && m.watch == w {
			m.watch = nil
			w.stop()
		}
	})
}

func (m *mirror) endWatch(w *watch, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w.stop()
	w.err = driver.NotApplied(err)
	if close(w.ended); m.watch == w {
		m.watch = nil
		m.signal()
	}
}

// runWatch starts at the version that the mirror has, which is usually that of a join. A server's
// cache can fall behind unnoticed, so now and then it reads the object and starts again.
func (l *lease) runWatch(ctx context.Context, name string, w *watch) error {
	m, done := l.mirrors.use(name)
	defer done()
	started := sync.OnceFunc(func() { close(w.started) })
	for first := true; ctx.Err() == nil; first = false {
		s, _ := m.current()
		relisted := !first || s.asOf == 0
		if relisted {
			var err error
			if s, err = l.relist(ctx, m); err != nil {
				return err
			}
		}
		span := min(2*l.api.patience, 5*time.Minute)
		round, cancel := context.WithTimeout(ctx, span+rand.N(span/2))
		err := l.stream(round, m, s.asOf, started)
		over := round.Err() != nil
		if cancel(); !over && (relisted || !errors.Is(err, errTooOld)) {
			return err
		}
	}
	return errWatchStopped
}

var errWatchStopped = errors.New("the watch was stopped")

// relist is a read by a list, which has a version to watch from also if there is no object.
func (l *lease) relist(ctx context.Context, m *mirror) (*snapshot, error) {
	before, _ := m.current()
	p, err := l.api.list(ctx, selecting(m.name))
	if err != nil {
		return nil, err
	}
	s := snapshotOf(nil, p.Metadata.Version)
	if len(p.Items) > 0 {
		s = snapshotOf(p.Items[0], s.asOf)
	}
	m.learn(s, before)
	if s.object == nil { // It may have come and gone meanwhile.
		m.mu.Lock()
		defer m.mu.Unlock()
		m.signal()
	}
	return s, nil
}

// An event is one message of a watch.
type event struct {
	Type   string          `json:"type"`
	Object json.RawMessage `json:"object"`
}

// stream gives the mirror each change after a version, until that fails.
func (l *lease) stream(ctx context.Context, m *mirror, after uint64, started func()) error {
	r := watching(m.name, after)
	body, err := l.api.send(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()
	started()
	for events := json.NewDecoder(body); ; {
		var e event
		if err := events.Decode(&e); err != nil {
			return fmt.Errorf("watch a Lease: %w", err)
		}
		if e.Type == "ERROR" {
			return parseStatus(e.Object).errorOf(r, l.api.namespace)
		}
		s, err := e.snapshot(m.name)
		if err != nil {
			return err
		}
		m.learn(s, nil)
	}
}

func (e event) snapshot(name string) (*snapshot, error) {
	o, err := parseObject(e.Object, name)
	switch {
	case err != nil:
		return nil, err
	case e.Type == "ADDED" || e.Type == "MODIFIED":
		return snapshotOf(o, o.Version), nil
	case e.Type == "DELETED":
		return snapshotOf(nil, o.Version), nil
	}
	return nil, errNotAnAPIServer
}

// await blocks until satisfied is true of a snapshot of an object. It is shown none from before a version.
func (l *lease) await(ctx context.Context, name string, floor uint64, satisfied func(*snapshot) bool) error {
	m, w, done := l.follow(name)
	defer done()
	for {
		s, changed := m.current()
		err := s.err
		if s.asOf < floor || err != nil { // Safety: an older one lacks what has yet to be written.
			s, err = l.read(ctx, name)
		}
		if err != nil || satisfied(s) {
			return err
		}
		select {
		case <-changed:
		case <-w.ended:
			return w.err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// signalOf returns a signal for an object's next change, and what is known of it until then.
func (l *lease) signalOf(ctx context.Context, name string) (*snapshot, driver.Signal, error) {
	m, w, done := l.follow(name)
	select {
	case <-w.started:
	case <-w.ended:
	case <-ctx.Done():
		done()
		return nil, nil, ctx.Err()
	}
	s, changed := m.current()
	select {
	case <-w.ended:
		done()
		return nil, nil, w.err
	default:
		context.AfterFunc(ctx, done)
		return s, changed, nil
	}
}
