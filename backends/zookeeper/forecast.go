package zookeeper

import (
	"maps"
	"math"
	"sync"

	"github.com/coord/coord/internal/names"
)

// A join must make the nodes of its path that are missing, and no others, or its transaction
// fails. This file guesses which those are. A wrong guess costs time, and never safety.

const (
	// A node is busy once busyAfter of a lease's joins in a window have been at or below it.
	// It stays busy until a window has fewer than two such joins.
	busyAfter = 8
	window    = 1024
	// sureAfter is how many right guesses in a row let a join send only its first choice.
	sureAfter = 4
	// rightPerMember is how many right guesses in a row earn a batch one more member. One wrong
	// guess fails a whole batch, so batches shrink until most of them have none.
	rightPerMember = 4
)

// A forecast learns from a lease's joins. A busy node is likely to exist, and is never removed.
// The nodes of a path that lie below its last busy node are quiet.
type forecast struct {
	mu    sync.Mutex
	joins int               // in this window
	uses  map[string]int    // the same, by node
	busy  map[string]*trend // of the quiet paths below each
	root  trend             // of the paths that have no busy node
	again trend             // of the paths that are busy themselves
}

// A trend is what the latest joins have found on a family of paths, such as all below /orders.
type trend struct {
	standing int // how many quiet nodes existed, from the top, or allStanding
	right    int // guesses since the last wrong one
	erred    bool
}

const allStanding = math.MaxInt

// A guess is about one path.
type guess struct {
	quiet   int // its quiet nodes
	missing int // how many of its last nodes are likely not to exist
	sure    bool
	members int // how many calls with such a guess a batch can bear
}

// locate returns a path's trend, and counts its quiet nodes. The caller holds f.mu.
func (f *forecast) locate(path string) (_ *trend, quiet int) {
	for ; path != "/"; path, _ = names.Split(path) {
		switch below := f.busy[path]; {
		case below == nil:
			quiet++
		case quiet == 0:
			return &f.again, 0
		default:
			return below, quiet
		}
	}
	return &f.root, quiet
}

func (f *forecast) guess(path string) guess {
	f.mu.Lock()
	defer f.mu.Unlock()
	t, quiet := f.locate(path)
	g := guess{quiet: quiet, missing: max(quiet-t.standing, 0), members: math.MaxInt}
	if t.erred {
		g.members = t.right / rightPerMember
	}
	// Where paths exist, a second choice would slow down every join to speed up the odd one.
	g.sure = t.right >= sureAfter || t.standing == allStanding || quiet == 0 && !t.erred
	return g
}

// joined takes in a join that has made some containers, or has found a line in a container that it may remove.
func (f *forecast) joined(path string, made int, contended bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch t, quiet := f.locate(path); {
	case contended, quiet == 0 && made > 0:
		t.err()
	case quiet == 0:
		t.right++
	case made == 0:
		t.found(allStanding)
	default:
		t.found(max(quiet-made, 0))
	}
	f.count(path)
}

// kept takes in a leave that could not remove its containers.
func (f *forecast) kept(path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	t, _ := f.locate(path)
	t.err()
}

func (t *trend) err() { t.right, t.erred = 0, true }

func (t *trend) found(standing int) {
	if standing == t.standing {
		t.right++
		return
	}
	t.standing = standing
	t.err()
}

// count notes a use of each node of a path. The caller holds f.mu.
func (f *forecast) count(path string) {
	if f.uses == nil {
		f.uses, f.busy = map[string]int{}, map[string]*trend{}
	}
	for ; path != "/"; path, _ = names.Split(path) {
		if f.uses[path]++; f.uses[path] == busyAfter && f.busy[path] == nil {
			f.busy[path] = new(trend)
		}
	}
	if f.joins++; f.joins == window {
		maps.DeleteFunc(f.busy, func(node string, _ *trend) bool { return f.uses[node] < 2 })
		f.joins = 0
		clear(f.uses)
	}
}
