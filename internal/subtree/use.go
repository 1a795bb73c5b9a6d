package subtree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/names"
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
	uses, err := newInspection(ctx, s, "", nil).disturbed(ctx, []write{w})
	return cmp.Or(err, refuse(uses))
}

// disturbed returns the writes that would change the state of a running recipe. A delete
// counts as a write of no data.
func (in inspection) disturbed(ctx context.Context, writes []write) (all []use, _ error) {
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
		uses, err := inspectorOf(group[0].path)(ctx, in, parent, group)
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
