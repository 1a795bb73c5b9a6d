package kubernetes

import (
	"context"
	"encoding/json"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/fanout"
	"github.com/coord/coord/internal/wait"
)

const (
	// maxWatches is how many objects a lease watches one by one. Each such watch takes a stream or
	// a connection, and two requests to start again. A lease with more has one overview instead.
	maxWatches = 32
	// overviewPause is the least time between an overview that has failed and the next.
	overviewPause = 250 * time.Millisecond
	// notSessions leaves out the objects that change most often, and that nobody watches.
	notSessions = kindLabel + "!=" + string(kindSession)
)

// An overview is one round of a watch of the whole Kubernetes namespace. It feeds every mirror that is watched.
type overview struct {
	*watch

	mu       sync.Mutex
	position uint64            // it has taken in every change up to this version
	versions map[string]uint64 // of the objects that there were then, by name
}

// A crowd counts a lease's watches, and has their overview.
type crowd struct {
	overview fanout.Shared[struct{}, *overview]

	mu       sync.Mutex
	watches  int
	until    time.Time // watches that broke together are still a crowd when they come back one by one
	failedAt time.Time // when an overview last failed
}

// count notes that a watch has begun or, with -1, ended.
func (c *crowd) count(change int, memory time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watches > maxWatches {
		c.until = time.Now().Add(memory)
	}
	c.watches += change
}

// isLarge reports whether the lease's watches are to share an overview.
func (c *crowd) isLarge() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.watches > maxWatches || time.Now().Before(c.until)
}

// joinOverview starts an overview if none is running. The caller calls done once.
func (l *lease) joinOverview() (_ *overview, done func()) {
	o, first, done := l.crowd.overview.Use(l.alive, struct{}{}, func(ctx context.Context, stop context.CancelCauseFunc) *overview {
		return &overview{watch: newWatch(ctx, stop), versions: map[string]uint64{}}
	})
	if first && !l.workers.Go(func() { l.crowd.end(o, l.runOverview(o.ctx, o)) }) {
		l.crowd.end(o, driver.ErrLeaseGone)
	}
	return o, done
}

func (c *crowd) end(o *overview, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil && o.ctx.Err() == nil {
		c.failedAt = time.Now()
	}
	o.stop(err)
	o.err = err
	close(o.ended)
}

// runOverview returns nil when its round is over.
func (l *lease) runOverview(ctx context.Context, o *overview) error {
	l.crowd.mu.Lock()
	pause := overviewPause - time.Since(l.crowd.failedAt)
	l.crowd.mu.Unlock()
	if err := wait.Sleep(ctx, pause); err != nil {
		return err
	}
	err := l.api.listAll(ctx, notSessions, func(p page) error {
		o.position = p.Metadata.Version // All pages have the same. No rider looks before the watch has started.
		for _, item := range p.Items {
			o.versions[item.Name] = item.Version
		}
		return nil
	})
	if err != nil {
		return err
	}
	query := url.Values{"labelSelector": {notSessions}, "watch": {"true"}, "resourceVersion": {strconv.FormatUint(o.position, 10)}}
	pages := 1 + len(o.versions)/pageSize
	return l.stream(ctx, request{verb: verbWatch, query: query}, pages, func() { close(o.started) }, func(e event) error {
		var changed object
		if json.Unmarshal(e.Object, &changed) != nil {
			return errNotAnAPIServer
		}
		o.note(changed, e.Type == "DELETED") // First, or a mirror that is watched only from now on could miss it.
		if m := l.mirrors.find(changed.Name); l.watches.Has(m) {
			return m.hear(e)
		}
		return nil
	})
}

func (o *overview) note(changed object, deleted bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.position, o.versions[changed.Name] = changed.Version, changed.Version; deleted {
		delete(o.versions, changed.Name)
	}
}

// ride is a round of a mirror's watch, by way of an overview. It makes a request only if the two disagree.
func (l *lease) ride(ctx context.Context, m *mirror, first bool, started func()) error {
	o, done := l.joinOverview()
	defer done()
	select {
	case <-o.started:
	case <-o.ended:
		return o.err
	case <-ctx.Done():
		return ctx.Err()
	}
	o.mu.Lock()
	position, version := o.position, o.versions[m.name]
	o.mu.Unlock()
	s, _ := m.current()
	// A new watch often follows a write, which the overview has yet to hear of. Later, a mirror
	// that seems to be ahead may be from before a restore.
	if ahead := first && s.asOf >= position; s.object.version() != version && !ahead {
		if _, err := l.relist(ctx, m); err != nil {
			return err
		}
	} else if s.object == nil && !first {
		m.wake()
	}
	started()
	if err := wait.For(ctx, o.ended); err != nil {
		return err
	}
	return o.err
}
