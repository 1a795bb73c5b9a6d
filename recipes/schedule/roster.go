package schedule

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/internal/recipe"
)

// A roster has an ephemeral child for each live replica, named after its schedule's id. It
// decides which schedule runs, since two would take each other's ticks off the one record.
// It also ranks the replicas of a schedule, by the random part of their children's names.
type roster struct {
	recipe.Site
	own identity

	stay *core.NodeHold // this replica's child, or nil
	name string         // of that child
	// The child is not watched, since many schedules on many replicas would make thousands of watches.
	deleted bool // a listing has not shown it

	ahead  int       // how many replicas ranked before this one
	ranked time.Time // when those were counted

	// After an outage the replicas come back in any order. So one that has lost its child
	// gives the running schedule until then to be back too. That takes one timeout in all: it is
	// not given afresh by a further outage, until the running schedule has been seen again.
	lenientUntil time.Time
	lenience     time.Duration // what was left of that when it lost its child
	spent        bool          // it has been lenient since it last saw the running schedule
	absent       bool          // it has lost its child, and has no new one yet
}

// enter gives this replica a child, unless it has one.
func (r *roster) enter(ctx context.Context) (err error) {
	if r.stay != nil {
		return nil
	}
	r.name, r.deleted, r.ranked = r.childName(), false, time.Time{}
	child := r.Child(r.name)
	if r.stay, err = child.HoldUnique(child.Label(ctx, "replica"), []byte(r.own.text), core.Unwatched); err != nil {
		r.stay = nil
	} else if r.absent {
		if !r.spent {
			r.lenience = r.Session.Timeout()
		}
		r.absent, r.spent, r.lenientUntil = false, true, time.Now().Add(r.lenience)
	}
	return err
}

// drawLot returns the random part of a child's name. Tests replace it, to choose the ranks.
var drawLot = core.NewUUID

func (r *roster) childName() string { return r.own.id + "." + drawLot() }

// list returns the children. If this replica's has gone, the error is ErrNoNode, and the caller looks again.
func (r *roster) list(ctx context.Context) ([]string, error) {
	live, err := r.Children(ctx)
	if r.deleted = err == nil && !slices.Contains(live, r.name); r.deleted {
		return nil, coord.ErrNoNode
	}
	return live, err
}

// rank returns how many live replicas of the schedule come before this one, as of at most maxAge ago.
func (r *roster) rank(ctx context.Context, maxAge time.Duration) (int, error) {
	if time.Since(r.ranked) < maxAge {
		return r.ahead, nil
	}
	live, err := r.list(ctx)
	if err != nil {
		return 0, err
	}
	ahead := slices.DeleteFunc(live, func(name string) bool { return idIn(name) != r.own.id || name >= r.name })
	r.ahead, r.ranked = len(ahead), time.Now()
	return r.ahead, nil
}

func (r *roster) leave(ctx context.Context) {
	if r.stay != nil {
		r.LetGo(ctx, r.stay)
		r.stay, r.absent, r.lenience = nil, true, time.Until(r.lenientUntil)
	}
}

// A rival is another schedule, which has the path.
type rival struct {
	identity          // zero if it is only expected back
	among    []string // the children from which that follows
}

// rival returns the schedule that this replica has to wait for, if any. The one that last
// wrote the record keeps the path while it has a replica. After it comes the eldest replica's.
func (r *roster) rival(ctx context.Context, rec record) (_ rival, found bool, _ error) {
	if rec.Schedule == r.own.id {
		r.spent = false
		return rival{}, false, nil
	}
	live, err := r.list(ctx)
	if err != nil {
		return rival{}, false, err
	}
	claimants := slices.DeleteFunc(slices.Clone(live), func(name string) bool { return idIn(name) != rec.Schedule })
	switch {
	case len(claimants) > 0:
		claimants, r.spent = claimants[:1], false
	case rec.Schedule != "" && time.Now().Before(r.lenientUntil):
		return rival{among: live}, true, nil
	case slices.ContainsFunc(live, func(name string) bool { return idIn(name) != r.own.id }):
		claimants = live
	default:
		return rival{}, false, nil
	}
	first, err := r.eldest(ctx, claimants)
	return rival{first, live}, first.id != r.own.id, err
}

// eldest returns the schedule of the oldest of some children. If one has gone, the error is
// ErrNoNode, and the caller looks again.
func (r *roster) eldest(ctx context.Context, names []string) (first identity, _ error) {
	var created uint64
	for i, name := range names {
		node, err := r.Nodes().Get(ctx, r.Child(name).Path)
		if err != nil {
			return first, err
		}
		if i == 0 || node.Created < created {
			first, created = identity{idIn(name), string(node.Data)}, node.Created
		}
	}
	return first, nil
}

func idIn(name string) string {
	id, _, _ := strings.Cut(name, ".")
	return cmp.Or(id, name)
}

// outwait returns when a rival may have given the path up.
func (r *roster) outwait(ctx context.Context, other rival) error {
	limit := maxSleep
	if other.id == "" {
		limit = time.Until(r.lenientUntil)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for live, err := range r.Nodes().WatchChildren(ctx, r.Path) {
		if err != nil && !errors.Is(err, coord.ErrNoNode) || !slices.Equal(live, other.among) {
			return err
		}
	}
	return nil
}
