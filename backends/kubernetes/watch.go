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
	"github.com/coord/coord/internal/kit/fanout"
	"github.com/coord/coord/internal/wait"
)

// linger is how long a watch outlasts its last follower, so that the next needs no request.
const linger = time.Second

// A watch keeps a mirror up to date. A lease's calls share one for each object.
type watch struct {
	ctx     context.Context
	stop    context.CancelCauseFunc
	started chan struct{} // closed once the server has accepted it
	ended   chan struct{} // closed once err is set
	err     error
}

func newWatch(ctx context.Context, stop context.CancelCauseFunc) *watch {
	return &watch{ctx: ctx, stop: stop, started: make(chan struct{}), ended: make(chan struct{})}
}

// follow returns an object's mirror, and its watch. The caller calls done once.
func (l *lease) follow(name string) (_ *mirror, _ *watch, done func()) {
	m, unuse := l.mirrors.use(name)
	w, first, unfollow := l.watches.Use(l.alive, m, newWatch)
	if first && !l.workers.Go(func() { m.endWatch(w, l.runWatch(w.ctx, name, w)) }) {
		m.endWatch(w, driver.ErrLeaseGone)
	}
	return m, w, func() {
		unfollow()
		unuse()
	}
}

func (m *mirror) endWatch(w *watch, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	w.stop(err)
	w.err = driver.NotApplied(err)
	if close(w.ended); !errors.Is(context.Cause(w.ctx), fanout.ErrUnused) { // A watch that ended unused has no waiter to wake.
		m.changes.Announce()
	}
}

// runWatch goes in rounds, since a server's cache can fall behind unnoticed. Each but the first begins with a read.
func (l *lease) runWatch(ctx context.Context, name string, w *watch) (err error) {
	m, done := l.mirrors.use(name)
	defer done()
	l.crowd.count(1, l.api.patience)
	defer l.crowd.count(-1, l.api.patience)
	started := sync.OnceFunc(func() { close(w.started) })
	for first := true; ctx.Err() == nil; first = false {
		if l.crowd.isLarge() {
			err = l.ride(ctx, m, first, started)
		} else {
			err = l.watchAlone(ctx, m, first, started)
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return errWatchStopped
}

// watchAlone is a round with a stream of its own. The first starts at the version that the mirror
// has, which is usually that of a join.
func (l *lease) watchAlone(ctx context.Context, m *mirror, first bool, started func()) (err error) {
	s, _ := m.current()
	relisted := !first || s.asOf == 0
	if relisted {
		if s, err = l.relist(ctx, m); err != nil {
			return err
		}
	}
	err = l.stream(ctx, watching(m.name, s.asOf), 1, started, m.hear)
	if !relisted && errors.Is(err, errTooOld) {
		return nil
	}
	return err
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
	if s.object == nil {
		m.wake()
	}
	return s, nil
}

// wake is for an object that is absent after a gap in its watch. It may have come and gone.
func (m *mirror) wake() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.changes.Announce()
}

// An event is one message of a watch.
type event struct {
	Type   string          `json:"type"`
	Object json.RawMessage `json:"object"`
}

// stream hands on the events of a watch for one round, and returns nil when that is over. A
// round lasts longer if it takes more pages to list what is watched.
func (l *lease) stream(ctx context.Context, r request, pages int, started func(), hear func(event) error) error {
	span := min(2*l.api.patience*time.Duration(pages), 5*time.Minute)
	round, cancel := context.WithTimeout(ctx, span+rand.N(span/2))
	defer cancel()
	body, err := l.api.send(round, r)
	if err != nil {
		return err
	}
	defer body.Close()
	started()
	for events := json.NewDecoder(body); err == nil; {
		var e event
		switch err = events.Decode(&e); {
		case round.Err() != nil:
			return ctx.Err()
		case err != nil:
			err = fmt.Errorf("watch a Lease: %w", err)
		case e.Type == "ERROR":
			err = parseStatus(e.Object).errorOf(r, l.api.namespace)
		default:
			err = hear(e)
		}
	}
	return err
}

func (m *mirror) hear(e event) error {
	s, err := e.snapshot(m.name)
	if err == nil {
		m.learn(s, nil)
	}
	return err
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
	if wait.Closed(w.ended) {
		done()
		return nil, nil, w.err
	}
	context.AfterFunc(ctx, done)
	return s, changed, nil
}
