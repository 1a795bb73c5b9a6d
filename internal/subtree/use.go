package subtree

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/names"
)

// The names of the nodes in which recipes keep their state, as their pages give them.
const (
	scheduleRecord = "record"
	partitionPlan  = "plan"
	partitionFleet = "workers"
	barrierOpen    = "ready"
	itemPrefix     = "queue-"
	takenSuffix    = "-locks"
)

// ErrInUse reports nodes that running programs depend on. The error's text lists them.
var ErrInUse = errors.New("in use")

// ErrUseUnknown is matched by the error of a look at what is in use, such as a denial.
var ErrUseUnknown = errors.New("cannot tell what is in use")

// A use is a reason to leave a node alone.
type use struct {
	path   string
	reason string // completes a sentence that begins with the path
}

// refuse returns [ErrInUse] with the first reason for each path, or nil if there are none.
func refuse(uses []use) error {
	const shown = 20
	if len(uses) == 0 {
		return nil
	}
	slices.SortStableFunc(uses, func(a, b use) int { return cmp.Compare(a.path, b.path) })
	uses = slices.CompactFunc(uses, func(a, b use) bool { return a.path == b.path })
	var list strings.Builder
	for _, u := range uses[:min(len(uses), shown)] {
		fmt.Fprintf(&list, "\n  %q %s", u.path, u.reason)
	}
	if len(uses) > shown {
		fmt.Fprintf(&list, "\n  and %d more", len(uses)-shown)
	}
	return fmt.Errorf("%w:%s", ErrInUse, &list)
}

// CheckWrite returns [ErrInUse] if a running recipe keeps its state at a clean path.
// For most paths the name shows that none does, and no server is asked.
func CheckWrite(ctx context.Context, s coord.Session, path string, data []byte) error {
	if inspectorOf(path) == nil {
		return nil
	}
	w := write{path: path, data: data}
	switch old, err := s.Nodes().Get(ctx, path); {
	case err == nil:
		w.replaces = &old
	case !errors.Is(err, coord.ErrNoNode):
		return err
	}
	uses, err := disturbed(ctx, s, []write{w})
	return cmp.Or(err, refuse(uses))
}

// An inspector tells which of some writes to a parent's children would disturb the recipe there.
type inspector func(ctx context.Context, s coord.Session, parent string, writes []write) ([]use, error)

// inspectorOf returns nil for a path at which no recipe keeps its state.
func inspectorOf(path string) inspector {
	switch parent, name := names.Split(path); {
	case parent == "/": // No recipe can have the root.
	case name == scheduleRecord:
		return inspectSchedule
	case name == partitionPlan:
		return inspectPartitions
	case name == barrierOpen:
		return inspectBarrier
	case isItem(path):
		return inspectQueue
	}
	return nil
}

func isItem(path string) bool {
	_, name := names.Split(path)
	_, numbered := sequenceOf(path)
	return numbered && strings.HasPrefix(name, itemPrefix)
}

// disturbed returns the writes that would change the state of a running recipe. A delete
// counts as a write of no data.
func disturbed(ctx context.Context, s coord.Session, writes []write) (all []use, _ error) {
	groups := map[string][]write{}
	for _, w := range writes {
		switch parent, _ := names.Split(w.path); {
		case inspectorOf(w.path) == nil:
		case isItem(w.path): // One look serves all of a queue's items.
			groups[parent+"/"+itemPrefix] = append(groups[parent+"/"+itemPrefix], w)
		default:
			groups[w.path] = []write{w}
		}
	}
	var mu sync.Mutex
	err := forEach(ctx, slices.Collect(maps.Values(groups)), func(ctx context.Context, group []write) error {
		parent, _ := names.Split(group[0].path)
		uses, err := inspectorOf(group[0].path)(ctx, s, parent, group)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrUseUnknown, err)
		}
		mu.Lock()
		defer mu.Unlock()
		all = append(all, uses...)
		return nil
	})
	return all, err
}

func inspectSchedule(ctx context.Context, s coord.Session, parent string, writes []write) ([]use, error) {
	record := writes[0]
	var stored map[string]json.RawMessage
	if record.replaces != nil {
		stored = recordFields(record.replaces.Data)
	}
	if stored == nil && recordFields(record.data) == nil {
		return nil, nil // It is some other node of that name.
	}
	all, err := List(ctx, s, parent)
	if err != nil && !errors.Is(err, coord.ErrNoNode) {
		return nil, err
	}
	signs, err := signsOfLife(ctx, s, parent, all)
	switch {
	case err != nil:
		return nil, err
	case len(signs) > 0:
		return []use{{record.path, "is the record of a schedule that is running"}}, nil
	case stored != nil && stored["schedule"] == nil:
		return []use{{record.path, "is the record of a schedule that may be running: it was last written by a release whose replicas cannot be seen between ticks"}}, nil
	}
	return nil, nil
}

// recordFields returns nil unless data is a schedule's record.
func recordFields(data []byte) (fields map[string]json.RawMessage) {
	if json.Unmarshal(data, &fields) != nil || fields["through"] == nil {
		return nil
	}
	return fields
}

func inspectPartitions(ctx context.Context, s coord.Session, parent string, writes []write) ([]use, error) {
	workers, err := ephemeralChildren(ctx, s, parent+"/"+partitionFleet)
	if len(workers) == 0 {
		return nil, err
	}
	return []use{{writes[0].path, fmt.Sprintf("is the plan of partitions whose workers are running, such as %q", workers[0])}}, nil
}

func inspectBarrier(ctx context.Context, s coord.Session, parent string, writes []write) ([]use, error) {
	members, err := ephemeralChildren(ctx, s, parent)
	if !slices.ContainsFunc(members, func(name string) bool { return len(name) == 36 && strings.Count(name, "-") == 4 }) { // a UUID
		return nil, err
	}
	return []use{{writes[0].path, "opens a double barrier that has members"}}, nil
}

func inspectQueue(ctx context.Context, s coord.Session, parent string, writes []write) (uses []use, _ error) {
	taken, err := ephemeralChildren(ctx, s, parent+takenSuffix)
	if len(taken) == 0 {
		return nil, err
	}
	for _, w := range writes {
		_, name := names.Split(w.path)
		if _, found := slices.BinarySearch(taken, name); found {
			uses = append(uses, use{w.path, "is a queue's item that a consumer has taken"})
		} else if w.replaces == nil {
			return append(uses, use{parent, "is a queue whose consumers are at work"}), nil
		}
	}
	return uses, nil
}

// ephemeralChildren returns sorted names. The path need not exist.
func ephemeralChildren(ctx context.Context, s coord.Session, parent string) (children []string, _ error) {
	all, err := List(ctx, s, parent)
	if err != nil && !errors.Is(err, coord.ErrNoNode) {
		return nil, err
	}
	for path, node := range all {
		if above, name := names.Split(path); above == parent && node.Ephemeral {
			children = append(children, name)
		}
	}
	slices.Sort(children)
	return children, nil
}

// signsOfLife returns the ephemeral nodes of a listing, and the lines at and below its top.
func signsOfLife(ctx context.Context, s coord.Session, top string, all Listing) ([]use, error) {
	locks, err := s.Locks(ctx, top)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	uses := ephemerals(all)
	for _, lock := range locks {
		uses = append(uses, use{lock.Path, fmt.Sprintf("is held by %.80q", lock.Entries[0].ID)})
	}
	return uses, nil
}

func ephemerals(all Listing) (uses []use) {
	for path, node := range all {
		if node.Ephemeral {
			uses = append(uses, use{path, "is an ephemeral node of a live session, such as a registration or a group's member"})
		}
	}
	return uses
}
