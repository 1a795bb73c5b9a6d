package history

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
)

// A Plan says how long a run is. It ends once both of its counts are reached.
type Plan struct {
	Seed         int
	Acquisitions int
	Faults       int
	// Hold, if set, is the longest that a lock is kept, which saves CPU.
	Hold time.Duration
	// Callers is how many more goroutines of each session lock orders, which are mostly new paths.
	// Their locks do not count as acquisitions.
	Callers int
}

// Figures say what a run did.
type Figures struct {
	Elapsed      time.Duration
	Acquisitions int
	Orders       int // locks that the plan's callers took
	Lost         int // holds that ended before their release
	Writes       int // fenced writes that succeeded
	Refused      int // TryLock calls that found someone ahead
	Cancelled    int // waits that their contexts ended
	Faults       map[string]int
}

// String puts the figures on two lines.
func (f Figures) String() string {
	total := 0
	var kinds []string
	for _, name := range slices.Sorted(maps.Keys(f.Faults)) {
		total += f.Faults[name]
		kinds = append(kinds, fmt.Sprint(f.Faults[name], " ", name))
	}
	return fmt.Sprintf("%d acquisitions and %d orders in %v, with %d holds lost, %d fenced writes, %d tries refused and %d waits cancelled\n%d faults: %s",
		f.Acquisitions, f.Orders, f.Elapsed.Round(100*time.Millisecond), f.Lost, f.Writes, f.Refused, f.Cancelled, total, strings.Join(kinds, ", "))
}

const (
	contendersEach = 4 // goroutines on a session
	faultsAtOnce   = 2
)

// A run is one history in the making.
type run struct {
	*Rig
	plan   Plan
	start  time.Time
	fail   context.CancelCauseFunc
	orders atomic.Int64 // how many have been begun

	mu      sync.Mutex
	figures Figures
	grants  map[int][]grant // by path
	strikes []strike
}

func (r *run) now() time.Duration { return time.Since(r.start) }

func (r *run) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// dice returns the random numbers of one goroutine.
func (r *run) dice(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(uint64(r.plan.Seed), uint64(stream)))
}

// Run makes a history and checks it. It returns an error if holds overlapped, a
// token was out of order, a stale holder wrote, the locks stalled, a call failed
// as it may not, or an entry was left.
func (r *Rig) Run(ctx context.Context, plan Plan) (Figures, error) {
	running, stop := context.WithCancelCause(ctx)
	h := &run{Rig: r, plan: plan, start: time.Now(), fail: stop, figures: Figures{Faults: map[string]int{}}, grants: map[int][]grant{}}
	var contenders sync.WaitGroup
	for i := range len(r.clients) * contendersEach {
		c := r.clients[i/contendersEach]
		k := &contender{run: h, client: c, id: i, path: c.paths[i%len(c.paths)], dice: h.dice(i)}
		contenders.Go(func() { k.contend(running) })
	}
	for i := range len(r.clients) * plan.Callers {
		id := len(r.clients)*(contendersEach+1) + i // Saboteurs have the ids in between.
		k := &contender{run: h, client: r.clients[i/plan.Callers], id: id, dice: h.dice(id)}
		contenders.Go(func() { k.lockOrders(running) })
	}
	h.strikeAll(running)
	err := context.Cause(running)
	stop(nil)
	contenders.Wait()
	h.figures.Elapsed = h.now()

	if err == nil && plan.Callers > 0 && h.figures.Orders == 0 {
		err = errors.New("no order was locked")
	}
	if err == nil {
		err = r.awaitEmpty(ctx)
	}
	for path, grants := range h.grants {
		if illegal := check(grants, h.strikes, ""); illegal != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", lockPath(path), illegal))
		}
	}
	if err != nil {
		err = fmt.Errorf("with COORD_SEED=%d: %w", plan.Seed, err)
	}
	return h.figures, err
}

// awaitProgress waits for more acquisitions, in all and on each path.
func (r *run) awaitProgress(ctx context.Context, inAll, onEach int) {
	counts := func() (all int, each []int) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for path := range r.paths {
			each = append(each, len(r.grants[path]))
		}
		return r.figures.Acquisitions, each
	}
	allBefore, eachBefore := counts()
	for began := time.Now(); wait.Sleep(ctx, 5*time.Millisecond) == nil; {
		all, each := counts()
		for path := range each {
			each[path] -= eachBefore[path]
		}
		if all-allBefore >= inAll && slices.Min(each) >= onEach {
			return
		}
		if time.Since(began) > patience {
			r.fail(fmt.Errorf("the locks have stalled: in %v the paths had %v acquisitions", patience, each))
		}
	}
}

// A contender is one owner on a session.
type contender struct {
	*run
	client *client
	id     int
	path   int
	dice   *rand.Rand
}

func (k *contender) oneIn(n int) bool { return k.dice.IntN(n) == 0 }

func (k *contender) upTo(d time.Duration) time.Duration {
	return time.Duration(k.dice.Int64N(int64(d) + 1))
}

// chooseLock returns one of the ways to lock the contender's path.
func (k *contender) chooseLock() func(context.Context) (coord.Hold, error) {
	mutex := k.client.Mutex(lockPath(k.path))
	switch k.dice.IntN(16) {
	case 0:
		return mutex.TryLock
	case 1:
		return func(ctx context.Context) (coord.Hold, error) {
			ctx, cancel := context.WithTimeout(ctx, k.upTo(k.plan.Hold+10*time.Millisecond))
			defer cancel()
			return mutex.Lock(ctx)
		}
	}
	return mutex.Lock
}

func (k *contender) contend(ctx context.Context) {
	for ctx.Err() == nil {
		lock := k.chooseLock()
		keep, writes := k.upTo(k.plan.Hold), k.oneIn(16)
		k.take(ctx, lock, func(hold coord.Hold, g *grant) {
			if writes && k.hasNodes {
				k.write(ctx, hold, g)
			}
			if keep > 0 {
				_ = wait.Sleep(hold.Context(), keep)
			}
		})
	}
}

// take makes one attempt, and if that succeeds, uses the hold and records it.
func (k *contender) take(ctx context.Context, lock func(context.Context) (coord.Hold, error), use func(coord.Hold, *grant)) {
	g := grant{contender: k.id, client: k.client.index, lock: span{from: k.now()}}
	hold, err := lock(ctx)
	switch {
	case errors.Is(err, coord.ErrLocked):
		k.update(func() { k.figures.Refused++ })
	case errors.Is(err, context.DeadlineExceeded):
		k.update(func() { k.figures.Cancelled++ })
	case err != nil && ctx.Err() == nil:
		k.fail(fmt.Errorf("session %d: %w", k.client.index, err))
	}
	if err != nil {
		return
	}
	g.token, g.lock.to, g.end.from = hold.Token(), k.now(), g.lock.from
	k.look(hold, &g)
	use(hold, &g)
	k.look(hold, &g)
	err = hold.Release()
	if err != nil && !errors.Is(err, coord.ErrLost) {
		k.fail(fmt.Errorf("session %d: Release: %w", k.client.index, err))
	}
	g.end.to = k.now()

	k.update(func() {
		k.grants[k.path] = append(k.grants[k.path], g)
		if k.path < k.paths {
			k.figures.Acquisitions++
		} else {
			k.figures.Orders++
		}
		if err != nil {
			k.figures.Lost++
		}
	})
}

// look notes that the hold still lasts, if it does. The clock is read first, so
// no pause can make the note false.
func (k *contender) look(hold coord.Hold, g *grant) bool {
	now := k.now()
	if hold.Err() != nil {
		return false
	}
	g.end.from = now
	return true
}

// write is left out of the history unless it is known to have succeeded.
func (k *contender) write(ctx context.Context, hold coord.Hold, g *grant) {
	from := k.now()
	version, err := k.client.Nodes().Set(ctx, nodePath(k.path), fmt.Append(nil, g.token), coord.IfHeld(hold))
	switch {
	case err == nil:
		g.write, g.version = span{from, k.now()}, version
		k.update(func() { k.figures.Writes++ })
	case !errors.Is(err, coord.ErrLost) && !errors.Is(err, coord.ErrUnknownOutcome) && ctx.Err() == nil:
		k.fail(fmt.Errorf("session %d: %w", k.client.index, err))
	}
}
