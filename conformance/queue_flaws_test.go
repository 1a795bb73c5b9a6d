package conformance_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/harness"
)

type changesFunc func(context.Context) (map[string]bool, driver.Signal, error)

func (f changesFunc) Changes(ctx context.Context) (map[string]bool, driver.Signal, error) {
	return f(ctx)
}

type flawedChildFeeder struct {
	full
	spoil func(sound changesFunc) changesFunc
}

func (l flawedChildFeeder) FeedChildren(ctx context.Context, path string) (driver.ChildFeed, error) {
	feed, err := l.Lease.(driver.ChildFeeder).FeedChildren(ctx, path)
	return l.spoil(feed.Changes), err
}

func feedingChildren(spoil func(sound changesFunc) changesFunc) flaw {
	return func(_ *testing.T, l driver.Lease) driver.Lease { return flawedChildFeeder{fullOf(l), spoil} }
}

func keepingChildren(sound changesFunc) changesFunc {
	return func(ctx context.Context) (map[string]bool, driver.Signal, error) {
		changes, more, err := sound(ctx)
		maps.DeleteFunc(changes, func(_ string, there bool) bool { return !there })
		return changes, more, err
	}
}

func withoutSignals(sound changesFunc) changesFunc {
	return func(ctx context.Context) (map[string]bool, driver.Signal, error) {
		changes, _, err := sound(ctx)
		return changes, nil, err
	}
}

// lagging holds each change back for one call, as a watch does that nobody waits for.
func lagging(sound changesFunc) changesFunc {
	var held map[string]bool
	return func(ctx context.Context) (changes map[string]bool, more driver.Signal, err error) {
		changes = held
		held, more, err = sound(ctx)
		return changes, more, err
	}
}

type lockFunc func(context.Context, driver.NodeLockRequest) (uint64, driver.Node, error)

type flawedNodeLocker struct {
	full
	lock lockFunc
}

func (l flawedNodeLocker) LockNode(ctx context.Context, req driver.NodeLockRequest) (uint64, driver.Node, error) {
	return l.lock(ctx, req)
}

// lockingInSteps makes LockNode of a Create and two reads, and lets it spoil the first.
func lockingInSteps(create func(context.Context, driver.Nodes, string) error, checksNode bool) flaw {
	return func(_ *testing.T, l driver.Lease) driver.Lease {
		tree := fullOf(l)
		return flawedNodeLocker{tree, func(ctx context.Context, req driver.NodeLockRequest) (uint64, driver.Node, error) {
			if _, err := tree.Get(ctx, req.Path); err != nil && checksNode {
				return 0, driver.Node{}, err
			}
			if err := create(ctx, tree, req.LockPath); err != nil {
				return 0, driver.Node{}, err
			}
			lock, lockErr := tree.Get(ctx, req.LockPath)
			node, err := tree.Get(ctx, req.Path)
			return lock.Created, node, errors.Join(lockErr, err)
		}}
	}
}

func createEphemeral(ctx context.Context, tree driver.Nodes, path string) error {
	_, err := tree.Create(ctx, path, driver.CreateRequest{Ephemeral: true})
	return err
}

func createPersistent(ctx context.Context, tree driver.Nodes, path string) error {
	_, err := tree.Create(ctx, path, driver.CreateRequest{})
	return err
}

func createOrShare(ctx context.Context, tree driver.Nodes, path string) error {
	if err := createEphemeral(ctx, tree, path); !errors.Is(err, driver.ErrExists) {
		return err
	}
	return nil
}

func TestBrokenQueueAbilitiesAreRejected(t *testing.T) {
	for _, test := range []struct {
		name            string
		flaw            flaw
		byCase, message string
	}{
		{"a feed of children drops deletions", feedingChildren(keepingChildren), "Contract/ChildFeed", `which has ["a" "b"]`},
		{"a feed of children never signals", feedingChildren(withoutSignals), "Contract/ChildFeed/Break", "a signal from the feed"},
		{"a feed of children lags", feedingChildren(lagging), "Contract/ChildFeed/Fresh", `want ["0"]`},
		{"a feed of children lags, for a queue", feedingChildren(lagging), "Recipes/Queue/Order", "took the item"},
		{"an absent node is locked", lockingInSteps(createEphemeral, false), "Contract/LockNode", "was absent"},
		{"a node's lock is persistent", lockingInSteps(createPersistent, true), "Contract/LockNode", "its lock is"},
		{"a node's lock is shared", lockingInSteps(createOrShare, true), "Contract/LockNode/Race", "3 calls"},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { requireRejected(t, harness.Memory(), test.flaw, test.byCase, test.message) })
		})
	}
}

// lockingOverTheWire sends LockNode as one request. With epochs, a retry turns the earlier ones away.
func lockingOverTheWire(epochs bool) flaw {
	return func(_ *testing.T, l driver.Lease) driver.Lease {
		client := l.(numbered)
		server := client.Lease.(numberChecked).Lease.(driver.NodeLocker)
		return flawedNodeLocker{fullOf(l), func(ctx context.Context, req driver.NodeLockRequest) (uint64, driver.Node, error) {
			_, err := fetch(context.WithValue(ctx, numberKey{}, int64(req.Try)), client.via, "LockNode", func(ctx context.Context) (struct{}, error) {
				lock := func() error {
					_, _, err := server.LockNode(ctx, req)
					return err
				}
				if epochs {
					return struct{}{}, client.numbers.apply(ctx, "epoch", lock)
				}
				return struct{}{}, lock()
			})
			return 0, driver.Node{}, err
		}}
	}
}

func TestALateNodeLockIsRejected(t *testing.T) {
	t.Parallel()
	h := wired(t)
	h.Config.SessionTimeout = 15 * time.Second // The case allows a part of it for the mistake to show.
	if err := conformance.CheckCase(with(t, h, lockingOverTheWire(true)), "Contract/LockNode/Late"); err != nil {
		t.Fatalf("the sound driver is rejected: %v", err)
	}
	err := conformance.CheckCase(with(t, h, lockingOverTheWire(false)), "Contract/LockNode/Late")
	if err == nil || !strings.Contains(err.Error(), "/locks/item was absent") {
		t.Errorf("got %v, want a lock that has landed late", err)
	}
}

func TestAQueueNeedsNeitherAbility(t *testing.T) {
	without := func(_ *testing.T, l driver.Lease) driver.Lease { return fullOf(l) }
	for _, name := range []string{"FIFO", "Priority", "Order", "Overlap", "ForeignNodes", "LostReply", "LateRequest"} {
		requireAccepted(t, without, "Recipes/Queue/"+name)
	}
}
