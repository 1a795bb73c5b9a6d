package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/names"
)

// The server reaps a container, data and all, once its last child has gone, and
// does not say which nodes are containers. But we and Curator make them blank. So the
// first Set of a blank node that has had children gives it a pin: a hidden child that
// stays until the node is deleted. Our own blank nodes are marked, and need none.

// pinName comes after every entry, for Curator and for zk.Lock, which fails on a
// child that has no number.
const pinName = "_coord_keep__2147483647"

var errPinName = refused("the name " + pinName + " is reserved")

func deletePin(path string) *zk.DeleteRequest {
	return &zk.DeleteRequest{Path: path + "/" + pinName, Version: -1}
}

// maxReapings is how often one call makes containers that vanish before it can use them.
const maxReapings = 8

// firstChildWithin is how long a new container is given to get the child that it was made for.
const firstChildWithin = 250 * time.Millisecond

// inContainer runs create, and makes dir and its ancestors if it finds them missing.
func (l *lease) inContainer(ctx context.Context, dir string, create func() error) error {
	for range maxReapings {
		if err := create(); !errors.Is(err, driver.ErrNoNode) {
			return err
		}
		if err := l.createContainers(ctx, dir); err != nil && !errors.Is(err, driver.ErrNoNode) {
			return err
		}
	}
	return errReaped(dir)
}

func errReaped(dir string) error {
	return unavailable(fmt.Sprintf("the node %q is deleted as fast as it is made", dir))
}

// createContainers makes a path and its missing ancestors. It returns ErrNoNode
// if one of them is reaped meanwhile.
func (l *lease) createContainers(ctx context.Context, path string) error {
	create := func() error {
		acl, err := l.aclFor(ctx, path)
		if err == nil {
			err = l.do(ctx, small, nil, func() error {
				_, err := l.client.CreateContainer(path, []byte{}, zk.FlagContainer, marked(acl, containerMark))
				return err
			})
		}
		return driver.NotApplied(swap(err, driver.ErrExists, nil))
	}
	parent, _ := names.Split(path)
	if err := create(); !errors.Is(err, driver.ErrNoNode) || parent == "/" {
		return err
	}
	if err := l.createContainers(ctx, parent); err != nil {
		return err
	}
	return create()
}

// aclFor returns the ACL of a new container or signpost. Those that coord keeps for itself serve
// all who use the namespace, whoever is the first. So they have their parent's ACL too.
func (l *lease) aclFor(ctx context.Context, path string) ([]zk.ACL, error) {
	if names.Level(l.full("/"+names.Reserved), path) < 0 {
		return l.acl, nil
	}
	parent, _ := names.Split(path)
	var inherited []zk.ACL
	err := l.do(ctx, small, nil, func() (err error) {
		inherited, _, err = l.client.GetACL(parent)
		return err
	})
	if err != nil {
		return l.acl, swap(err, driver.ErrDenied, nil)
	}
	return slices.Concat(l.acl, unmarked(inherited)), nil
}

func isEphemeral(stat *zk.Stat) bool {
	// ClickHouse Keeper shows this as the owner of a container.
	return stat.EphemeralOwner != 0 && stat.EphemeralOwner != math.MinInt64
}

// setAndKeep runs set, and pins the node if need be. If this may be its first Set, a
// look at it goes just ahead, and so costs no round trip.
func (l *lease) setAndKeep(ctx context.Context, path string, mayBeFirst bool, set func() (*zk.Stat, error)) (*zk.Stat, error) {
	l.mu.Lock()
	unkept := l.unkept[path]
	l.mu.Unlock()
	if !mayBeFirst && unkept == 0 {
		return set()
	}
	barrier, written := newBarrier(opExists, path)
	var before *zk.Stat
	look := l.start(ctx, small, barrier, l.stat(path, &before))
	if err := await(ctx, written); err != nil {
		return nil, driver.NotApplied(err)
	}
	madeWithData := func(czxid int64) bool {
		return look.wait(ctx) == nil && before.Czxid == czxid && before.Version == 0 && before.DataLength > 0
	}
	after, err := set()
	if err == nil && after.Version <= 1+unkept && !isMarked(after) && !isEphemeral(after) && !madeWithData(after.Czxid) {
		if err = l.keep(ctx, path, after); err != nil {
			err = appliedAnyway(fmt.Errorf("the node was written, but may be a container, which the server reaps: %w", err))
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if driverr.InDoubt(err) {
		l.unkept[path]++
	} else if err == nil || errors.Is(err, driver.ErrNoNode) {
		delete(l.unkept, path)
	}
	return after, err
}

// keep pins a node that was blank, unless it has never had a child.
func (l *lease) keep(ctx context.Context, path string, written *zk.Stat) error {
	now := written
	lookAgain := func() error {
		err := l.do(ctx, small, nil, l.stat(path, &now))
		if err == nil && now.Czxid != written.Czxid {
			return driver.ErrNoNode
		}
		return err
	}
	if age := time.Duration(written.Mtime-written.Ctime) * time.Millisecond; written.Cversion == 0 && age < firstChildWithin {
		select {
		case <-time.After(firstChildWithin - max(age, 0)):
		case <-ctx.Done():
		}
		if err := lookAgain(); err != nil {
			return err
		}
	}
	if now.Cversion == 0 || isMarked(now) {
		return nil
	}
	err := l.do(ctx, small, nil, func() error {
		// Curator reads every child of a latch, and the pin has nothing to hide.
		_, err := l.client.Create(path+"/"+pinName, []byte{}, 0, zk.WorldACL(zk.PermRead))
		return err
	})
	if driverr.Is(err, driver.ErrDenied, driver.ErrRefused) {
		return nil // The right to write a node is enough to write it.
	}
	if err != nil && !errors.Is(err, driver.ErrExists) {
		return err
	}
	return lookAgain() // The pin may have landed on a later node.
}

func (l *lease) stat(path string, into **zk.Stat) func() error {
	return func() error {
		there, stat, err := l.client.Exists(path)
		if err == nil && !there {
			return zk.ErrNoNode
		}
		*into = stat
		return err
	}
}
