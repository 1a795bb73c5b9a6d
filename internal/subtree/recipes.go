package subtree

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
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

// An inspection is what the inspectors of one command share.
type inspection struct {
	session coord.Session
	// top is the subtree that the command has listed already, or empty.
	top string
	// listed has the names of that subtree's ephemeral nodes, by parent.
	listed map[string][]string
	// namespace lists every node that there is, the first time that it is called.
	namespace func() (Listing, error)
}

// newInspection takes the whole listing at top, or an empty top and none.
func newInspection(ctx context.Context, s coord.Session, top string, all Listing) inspection {
	return inspection{s, top, ephemeralsByParent(all), sync.OnceValues(func() (Listing, error) { return List(ctx, s, "/") })}
}

// An inspector tells which of some writes to a parent's children would disturb the recipe there.
type inspector func(ctx context.Context, in inspection, parent string, writes []write) ([]use, error)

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

func inspectSchedule(ctx context.Context, in inspection, parent string, writes []write) ([]use, error) {
	record := writes[0]
	var stored map[string]json.RawMessage
	if record.replaces != nil {
		stored = recordFields(record.replaces.Data)
	}
	if stored == nil && recordFields(record.data) == nil {
		return nil, nil // It is some other node of that name.
	}
	all, err := List(ctx, in.session, parent)
	if err != nil && !errors.Is(err, coord.ErrNoNode) {
		return nil, err
	}
	signs, err := signsOfLife(ctx, in.session, parent, all)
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

func inspectPartitions(ctx context.Context, in inspection, parent string, writes []write) ([]use, error) {
	workers, err := in.ephemeralChildren(ctx, parent+"/"+partitionFleet)
	if len(workers) == 0 {
		return nil, err
	}
	return []use{{writes[0].path, fmt.Sprintf("is the plan of partitions whose workers are running, such as %q", workers[0])}}, nil
}

func inspectBarrier(ctx context.Context, in inspection, parent string, writes []write) ([]use, error) {
	members, err := in.ephemeralChildren(ctx, parent)
	if !slices.ContainsFunc(members, func(name string) bool { return len(name) == 36 && strings.Count(name, "-") == 4 }) { // a UUID
		return nil, err
	}
	return []use{{writes[0].path, "opens a double barrier that has members"}}, nil
}

func inspectQueue(ctx context.Context, in inspection, parent string, writes []write) (uses []use, _ error) {
	switch usual, err := in.session.Nodes().Exists(ctx, parent+takenSuffix); {
	case err != nil:
		return nil, err
	case !usual:
		return in.takenElsewhere(writes)
	}
	taken, err := in.ephemeralChildren(ctx, parent+takenSuffix)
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

// takenElsewhere is for a queue whose consumers may have a lock path of their own. Nothing
// stores that path, so any ephemeral node with an item's name may be that item's mark.
func (in inspection) takenElsewhere(writes []write) (uses []use, _ error) {
	items := map[string]string{}
	for _, w := range writes {
		if _, name := names.Split(w.path); w.replaces != nil {
			items[name] = w.path
		}
	}
	if len(items) == 0 {
		return nil, nil
	}
	all, err := in.namespace()
	for path, node := range all {
		parent, name := names.Split(path)
		if !node.Ephemeral || items[name] == "" {
			continue
		}
		owner, usual := strings.CutSuffix(parent, takenSuffix)
		if _, exists := all[owner+"/"+name]; !usual || !exists { // Otherwise it marks another queue's item.
			uses = append(uses, use{items[name], fmt.Sprintf("is a queue's item that a consumer seems to have taken, at %q", path)})
		}
	}
	return uses, err
}

// ephemeralChildren returns sorted names. The path need not exist.
func (in inspection) ephemeralChildren(ctx context.Context, parent string) ([]string, error) {
	if in.top != "" && names.Level(in.top, parent) >= 0 {
		return in.listed[parent], nil
	}
	all, err := list(ctx, in.session, driver.Subtree{Path: parent, Depth: 1})
	if err != nil && !errors.Is(err, coord.ErrNoNode) {
		return nil, err
	}
	return ephemeralsByParent(all)[parent], nil
}

func ephemeralsByParent(all Listing) map[string][]string {
	children := map[string][]string{}
	for path, node := range all {
		if parent, name := names.Split(path); node.Ephemeral {
			children[parent] = append(children[parent], name)
		}
	}
	for _, list := range children {
		slices.Sort(list)
	}
	return children
}
