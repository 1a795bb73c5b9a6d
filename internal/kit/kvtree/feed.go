package kvtree

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// errTopInDoubt asks for a new listing. A store may tell of the top key and of those
// under it out of order, and the top node would then seem to be only implied.
var errTopInDoubt = fmt.Errorf("%w: the top of a subtree has changed", driver.ErrUnavailable)

// Feed implements driver.Feeder.
func (t *Tree) Feed(ctx context.Context, subtree driver.Subtree, report func([]driver.Change)) error {
	o := newOutline(subtree)
	listed := false
	return t.store.Follow(ctx, subtree.Path, func(records []Record) error {
		wasImplied := o.topIsImplied()
		changes := o.apply(records)
		switch {
		case !listed && o.Path == "/":
			changes = append(changes, driver.Change{Path: "/", Node: &driver.Node{}})
		case listed && o.topIsImplied() && !wasImplied:
			return errTopInDoubt
		}
		if !listed || len(changes) > 0 {
			report(changes)
		}
		listed = true
		return nil
	})
}

// An outline knows which keys a subtree has, and so which nodes they imply.
type outline struct {
	driver.Subtree
	keys  map[string]bool
	below map[string]int // by node, the number of keys under it, its folder included
}

func newOutline(subtree driver.Subtree) *outline {
	return &outline{Subtree: subtree, keys: map[string]bool{}, below: map[string]int{}}
}

func (o *outline) topIsImplied() bool {
	return o.Path != "/" && !o.keys[o.Path] && o.below[o.Path] > 0
}

// apply takes the latest records of some keys, and returns what they mean for nodes.
func (o *outline) apply(records []Record) (changes []driver.Change) {
	unsure := map[string]bool{} // nodes that may have become implied, or ceased to be
	for _, r := range records {
		path, isFolder := strings.CutSuffix(r.Key, "/")
		if r.Key == "/" || slices.ContainsFunc(strings.Split(path, "/")[1:], isNoName) {
			continue
		}
		if r.Exists() != o.keys[r.Key] {
			o.count(r, unsure)
		}
		if !isFolder && r.Exists() && o.shows(path) {
			changes = append(changes, driver.Change{Path: path, Node: new(r.Node)})
		}
	}
	for path := range unsure {
		switch {
		case o.keys[path] || !o.shows(path):
		case o.below[path] > 0:
			changes = append(changes, driver.Change{Path: path, Node: &driver.Node{}})
		default:
			changes = append(changes, driver.Change{Path: path})
		}
	}
	return changes
}

func (o *outline) shows(path string) bool {
	level := names.Level(o.Path, path)
	return path != "/" && 0 <= level && level <= o.Depth
}

// count notes a key that has come or gone.
func (o *outline) count(r Record, unsure map[string]bool) {
	change := 1
	if r.Exists() {
		o.keys[r.Key] = true
	} else {
		change = -1
		delete(o.keys, r.Key)
		if !strings.HasSuffix(r.Key, "/") {
			unsure[r.Key] = true
		}
	}
	for path := r.Key; path != o.Path && path != "/"; {
		path, _ = names.Split(path)
		before := o.below[path]
		if o.below[path] += change; o.below[path] == 0 {
			delete(o.below, path)
		}
		if before == 0 || o.below[path] == 0 {
			unsure[path] = true
		}
	}
}
