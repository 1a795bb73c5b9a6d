package conformance_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/harness"
)

// A sound lease has the abilities of a move, for a flaw to replace one method of.
type soundMover struct {
	driver.Lease
	driver.Mover
	driver.Copier
}

func (l soundMover) Unwrap() driver.Lease { return l.Lease }

func (l soundMover) currentVersion(ctx context.Context) uint64 {
	now, _ := l.ReadSignpost(ctx)
	return now.Version
}

func movingAs[Flawed interface {
	driver.Lease
	~struct{ soundMover }
}](_ *testing.T, l driver.Lease) driver.Lease {
	return Flawed{soundMover{l, l.(driver.Mover), l.(driver.Copier)}}
}

type overwritesSignposts struct{ soundMover }

func (l overwritesSignposts) WriteSignpost(ctx context.Context, next driver.Signpost) error {
	return l.Mover.WriteSignpost(ctx, driver.Signpost{Data: next.Data, Version: l.currentVersion(ctx)})
}

type muteSignpost struct{ soundMover }

func (muteSignpost) WatchSignpost(context.Context) (driver.Signal, error) {
	return make(chan struct{}), nil
}

type writesStaleTrees struct{ soundMover }

func (l writesStaleTrees) WriteTree(ctx context.Context, _ uint64, steps []driver.Step) error {
	return l.Copier.WriteTree(ctx, l.currentVersion(ctx), steps)
}

type raisesNoSequence struct{ soundMover }

func (raisesNoSequence) RaiseSequence(_ context.Context, _ uint64, _ string, to int64) (int64, error) {
	return to, nil
}

type readsNoSequence struct{ soundMover }

func (l readsNoSequence) ReadTree(ctx context.Context) (driver.Tree, error) {
	tree, err := l.Copier.ReadTree(ctx)
	for path, node := range tree.Nodes {
		tree.Nodes[path] = driver.StoredNode{Node: node.Node}
	}
	return tree, err
}

type countsByPath struct{ soundMover }

func (l countsByPath) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	line, err := l.Lease.Join(ctx, path, req)
	for i := range line {
		if path == "/b" {
			line[i].Token = 1
		}
	}
	return line, err
}

type findsNoneAbove struct{ soundMover }

func (l findsNoneAbove) finder() driver.SignpostFinder { return l.Lease.(driver.SignpostFinder) }

func (l findsNoneAbove) Namespace() string { return l.finder().Namespace() }

func (l findsNoneAbove) WriteSignpostAt(ctx context.Context, path string, next driver.Signpost) error {
	return l.finder().WriteSignpostAt(ctx, path, next)
}

func (l findsNoneAbove) FindSignposts(ctx context.Context, namespaces []string) ([]driver.FoundSignpost, error) {
	found, err := l.finder().FindSignposts(ctx, namespaces)
	for i := range found {
		if len(namespaces[i]) < len(l.Namespace()) {
			found[i] = driver.FoundSignpost{}
		}
	}
	return found, err
}

func TestBrokenMoversAreRejected(t *testing.T) {
	for _, test := range []struct {
		name            string
		flaw            flaw
		byCase, message string
	}{
		{"any version will do", movingAs[overwritesSignposts], "Moves/Signpost", "a write at an earlier version"},
		{"rivals all succeed", movingAs[overwritesSignposts], "Moves/Signpost/Race", "at one version have succeeded"},
		{"a write gives no signal", movingAs[muteSignpost], "Moves/Signpost", "the signpost's signal"},
		{"a session never hears of a switch", movingAs[muteSignpost], "Moves/Move", "the switch to end the hold"},
		{"a stale copy is written", movingAs[writesStaleTrees], "Moves/WriteTree/Stale", "a stale WriteTree"},
		{"a sequence is not raised", movingAs[raisesNoSequence], "Moves/WriteTree", "after RaiseSequence came"},
		{"a sequence is not read", movingAs[readsNoSequence], "Moves/ReadTree", "ReadTree has returned"},
		{"no signpost above is found", movingAs[findsNoneAbove], "Moves/Signpost/Others", "the signpost of"},
		{"a session inside goes on", movingAs[findsNoneAbove], "Moves/Move/Overlap", "locking from inside"},
		{"a path counts for itself", movingAs[countsByPath], "Moves/OneCount", "on another path"},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				requireRejected(t, harness.Memory(), test.flaw, test.byCase, test.message)
				t.Cleanup(func() { time.Sleep(time.Hour) }) // What hung can now end.
			})
		})
	}
}
