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
	// A node is wide once the joins in a window have gone through wideAfter of its children. It
	// then seems to have a child for each order. The root needs more, since all programs share it.
	wideAfter     = 5
	rootWideAfter = 32
)

// A forecast learns from a lease's joins. A busy node is likely to exist, and is never removed.
// The nodes of a path that lie below its last busy node are quiet.
type forecast struct {
	mu        sync.Mutex
	occupants map[string]int    // by node, the lease's entries at or below it
	joins     int               // in this window
	uses      map[string]int    // the same, by node
	branches  map[string]int    // by node, its children in uses. A wide node's count outlasts the window.
	busy      map[string]*trend // of the quiet paths below each
	root      trend             // of the paths that have no busy node
	again     trend             // of the paths that are busy themselves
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
	quiet   int  // its quiet nodes
	vacant  int  // the last of those, which have no entry of the lease at or below them
	shared  bool // the other quiet nodes may be containers that the lease has made
	missing int  // how many of its last nodes are likely not to exist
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
	return f.guessLocked(path)
}

func (f *forecast) guessLocked(path string) guess {
	t, quiet := f.locate(path)
	g := guess{quiet: quiet, members: math.MaxInt}
	for ; g.vacant < quiet && f.occupants[path] == 0; path, _ = names.Split(path) {
		g.vacant++
	}
	g.missing = min(max(quiet-t.standing, 0), g.vacant)
	g.shared = g.vacant < quiet-t.standing
	// Where paths exist, a second choice would slow down every join to speed up the odd one.
	g.sure = t.right >= sureAfter || t.standing == allStanding || quiet == 0 && !t.erred
	if t.erred {
		g.members = t.right / rightPerMember
	}
	return g
}

// disposable returns how many of a path's last nodes a leave may remove. Those are the nodes below a
// wide node, or else the last node at its first use. Any other node is likely to be shared, and
// another client may be just about to make a child in it.
func (f *forecast) disposable(path string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	g, nodes := f.guessLocked(path), 0
	if f.uses[path] <= 1 {
		nodes = 1
	}
	for level := range g.quiet {
		if path, _ = names.Split(path); f.isWide(path) {
			nodes = level + 1
		}
	}
	return min(nodes, g.vacant)
}

// isWide is called with f.mu held.
func (f *forecast) isWide(node string) bool {
	if node == "/" {
		return f.branches[node] >= rootWideAfter
	}
	return f.branches[node] >= wideAfter
}

// enter guesses for a join, and counts its entry from then on. So nested paths in one batch make each node once.
func (f *forecast) enter(path string) guess {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.occupants == nil {
		f.occupants, f.uses, f.branches, f.busy = map[string]int{}, map[string]int{}, map[string]int{}, map[string]*trend{}
	}
	g := f.guessLocked(path)
	for ; path != "/"; path, _ = names.Split(path) {
		f.occupants[path]++
	}
	return g
}

// vacate undoes enter.
func (f *forecast) vacate(path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for ; path != "/"; path, _ = names.Split(path) {
		if f.occupants[path]--; f.occupants[path] == 0 {
			delete(f.occupants, path)
		}
	}
}

// joined takes in a join that has made some containers. A contended one has found a container that is about to go.
func (f *forecast) joined(path string, g guess, made int, contended bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	t, quiet := f.locate(path)
	f.count(path)
	switch {
	case made == g.missing, made > g.quiet && g.missing > 0 && g.missing == g.quiet: // A busy ancestor is seldom missing twice.
		t.right++
		return
	case contended, quiet == 0:
	case made == 0:
		t.standing = allStanding
	default:
		t.standing = max(quiet-made, 0)
	}
	t.err()
}

// kept takes in a leave that could not remove its containers.
func (f *forecast) kept(path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	t, _ := f.locate(path)
	t.err()
}

func (t *trend) err() { t.right, t.erred = 0, true }

// count notes a use of each node of a path. The caller holds f.mu.
func (f *forecast) count(path string) {
	for path != "/" {
		parent, _ := names.Split(path)
		switch f.uses[path]++; {
		case f.uses[path] == 1 && !f.isWide(parent):
			f.branches[parent]++
		case f.uses[path] == busyAfter && f.busy[path] == nil:
			f.busy[path] = new(trend)
		}
		path = parent
	}
	if f.joins++; f.joins == window {
		maps.DeleteFunc(f.busy, func(node string, _ *trend) bool { return f.uses[node] < 2 })
		maps.DeleteFunc(f.branches, func(node string, _ int) bool { return !f.isWide(node) || node != "/" && f.busy[node] == nil })
		f.joins = 0
		clear(f.uses)
	}
}
