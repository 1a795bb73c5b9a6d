package partition

import (
	"context"
	"slices"
	"strconv"
	"sync"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/recipes/internal/recipe"
	"github.com/coord/coord/recipes/value"
)

// A fleet is what the workers at a path store there.
type fleet struct {
	recipe.Site
	plan *value.Value
}

func fleetAt(s coord.Session, path string) (fleet, error) {
	site, err := recipe.At(s, path)
	if err != nil {
		return fleet{}, err
	}
	f := fleet{Site: site}
	if err := f.lock(maxCount - 1).Check(); err != nil {
		return fleet{}, err
	}
	f.plan, err = value.New(s, site.Child("plan").Path)
	return f, err
}

// workers has an ephemeral child for each live worker.
func (f fleet) workers() recipe.Site { return f.Child("workers") }

func (f fleet) lock(partition int) recipe.Site {
	return f.Child("locks").Child(strconv.Itoa(partition))
}

// A view is the plan and the live workers. The two need not be of one moment.
type view struct {
	plan
	live []string // the names of their nodes, sorted
}

func (v view) isLive(m member) bool {
	_, found := slices.BinarySearch(v.live, coord.EscapeSegment(m.ID))
	return found
}

// A follower keeps a view up to date.
type follower struct {
	changed wait.Bell // has a value when latest has news
	stop    func()

	mu               sync.Mutex
	view             view
	planned, counted bool // each half of the view has been read
	err              error
}

// follow starts a follower, which the caller must stop.
func (f fleet) follow(ctx context.Context) *follower {
	ctx, cancel := context.WithCancel(ctx)
	var watches sync.WaitGroup
	fo := &follower{changed: make(wait.Bell, 1), stop: func() { cancel(); watches.Wait() }}
	watches.Go(func() {
		for data, err := range f.plan.Watch(ctx) {
			var p plan
			if err == nil {
				p, err = parsePlan(data)
			}
			fo.update(err, func() { fo.view.plan, fo.planned = p, true })
		}
	})
	watches.Go(func() {
		for live, err := range f.Nodes().WatchChildren(ctx, f.workers().Path) {
			fo.update(recipe.Ignore(err, coord.ErrNoNode), func() { fo.view.live, fo.counted = live, true })
		}
	})
	return fo
}

func (fo *follower) update(err error, change func()) {
	fo.mu.Lock()
	defer fo.mu.Unlock()
	if change(); fo.err == nil {
		fo.err = err
	}
	if fo.planned && fo.counted || fo.err != nil {
		fo.changed.Ring()
	}
}

// latest returns the view, or what has ended the watches.
func (fo *follower) latest() (view, error) {
	fo.mu.Lock()
	defer fo.mu.Unlock()
	return fo.view, fo.err
}
