package discovery

import (
	"bytes"
	"context"
	"iter"
	"maps"
	"math"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/recipes/cache"
	"github.com/coord/coord/recipes/internal/recipe"
)

// Watch yields the instances of a service in the order of their ids, now and when they
// change. It may merge changes, and rides out what [coord.Nodes] Watch does. It ends with
// ctx, or after an error.
//
// An outage may cost healthy instances their leases. So from when the session loses touch
// until a grace after it is back, no instance leaves the list. New and changed ones show at once.
// A further outage pauses the grace of an instance that is already missing, and does not restart it.
func (r *Registry) Watch(ctx context.Context, name string) iter.Seq2[[]Instance, error] {
	return func(yield func([]Instance, error) bool) {
		if err := r.watch(ctx, name, yield); err != nil && (ctx.Err() == nil || core.IsRebuff(err)) {
			yield(nil, err)
		}
	}
}

func (r *Registry) watch(ctx context.Context, name string, yield func([]Instance, error) bool) error {
	service, err := r.service(name)
	if err != nil {
		return err
	}
	steady, until := service.Core().Steady()
	var c *cache.Cache
	err = service.Rider(ctx).Do(ctx, func() (err error) {
		c, err = cache.Open(ctx, service.Session, service.Path, cache.WithDepth(1))
		return err
	})
	if err != nil {
		return err
	}
	defer c.Close()
	changed, stop := signals(ctx, c.Events)
	defer stop()

	clock, stopClock := startSteadyClock(ctx, service.Core())
	defer stopClock()

	known := roster{}
	var graceEnd time.Duration // of the latest outage, by that clock
	for first := true; ctx.Err() == nil; first = false {
		_, stale := c.Stale() // If so, it has yet to see who has come back.
		nodes, err := c.Snapshot()
		if err != nil {
			return err
		}
		delete(nodes, service.Path)
		// Asked after the snapshot, so that no loss in it can be ahead of the news of its outage.
		select {
		case <-until:
			steady, until = service.Core().Steady()
			graceEnd = clock.now() + min(r.grace(), math.MaxInt64/2) // "For ever" must not overflow.
		default:
		}
		news := known.take(ctx, service.Session, nodes)
		known.miss(nodes, graceEnd)
		if steady && !stale {
			news = known.drop(clock.now()) || news
		}
		if (first || news) && !yield(known.list(), nil) {
			break
		}

		var due <-chan time.Time
		if end, missing := known.firstEnd(); missing && steady {
			due = time.After(max(end-clock.now(), retryPause))
		}
		select {
		case <-changed:
		case <-until:
		case <-due:
		case <-ctx.Done():
		}
	}
	return nil
}

// A roster is what a watch has made of each node, by its path.
type roster map[string]listed

type listed struct {
	data     []byte
	instance *Instance     // nil if data is malformed
	missing  bool          // the server no longer has it
	graceEnd time.Duration // when it is dropped, if it is missing
}

// take reads the nodes that are new or have changed, and reports whether the list has.
func (r roster) take(ctx context.Context, session coord.Session, nodes map[string]coord.Node) (news bool) {
	for path, node := range nodes {
		old, known := r[path]
		now := listed{data: node.Data, instance: old.instance}
		if !known || !bytes.Equal(old.data, node.Data) {
			now.instance = read(ctx, recipe.Site{Session: session, Path: path}, node.Data)
			news = news || !reflect.DeepEqual(old.instance, now.instance)
		}
		r[path] = now
	}
	return news
}

// miss gives a grace to what has newly gone from the nodes.
func (r roster) miss(nodes map[string]coord.Node, graceEnd time.Duration) {
	for path, l := range r {
		if _, present := nodes[path]; !present && !l.missing {
			l.missing, l.graceEnd = true, graceEnd
			r[path] = l
		}
	}
}

// drop forgets those whose grace is over, and reports whether the list has changed.
func (r roster) drop(now time.Duration) (news bool) {
	for path, l := range r {
		if l.missing && l.graceEnd <= now {
			delete(r, path)
			news = news || l.instance != nil
		}
	}
	return news
}

// firstEnd returns when the first grace ends, if anything is missing.
func (r roster) firstEnd() (end time.Duration, missing bool) {
	for _, l := range r {
		if l.missing && (!missing || l.graceEnd < end) {
			end, missing = l.graceEnd, true
		}
	}
	return end, missing
}

func (r roster) list() (instances []Instance) {
	for _, path := range slices.Sorted(maps.Keys(r)) {
		if in := r[path].instance; in != nil {
			instances = append(instances, in.clone())
		}
	}
	return instances
}

// signals turns a watch into a channel that has a value when it has yielded anything since
// the last was taken. stop ends the watch, and waits for that.
func signals[T any](ctx context.Context, watch func(context.Context) iter.Seq2[T, error]) (_ <-chan struct{}, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	yielded := make(wait.Bell, 1)
	var running sync.WaitGroup
	running.Go(func() {
		for range watch(ctx) { //nolint:errcheck // Whoever is woken looks for itself.
			yielded.Ring()
		}
	})
	return yielded, func() {
		cancel()
		running.Wait()
	}
}
