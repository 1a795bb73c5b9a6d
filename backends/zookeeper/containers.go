package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// maxReapings is how often one call makes containers that vanish before it can use them.
const maxReapings = 8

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
	if !l.isReserved(path) {
		return l.acl(), nil
	}
	parent, _ := names.Split(path)
	var inherited []zk.ACL
	err := l.do(ctx, small, nil, func() (err error) {
		inherited, _, err = l.client.GetACL(parent)
		return err
	})
	if err != nil {
		return l.acl(), swap(err, driver.ErrDenied, nil)
	}
	return slices.Concat(l.acl(), unmarked(inherited)), nil
}

func (c *conn) isReserved(full string) bool {
	rest, below := strings.CutPrefix(full[min(len(c.cfg.Namespace), len(full)):], "/"+names.Reserved)
	return below && (rest == "" || rest[0] == '/')
}

// ancestor returns the node that is some levels above a path.
func ancestor(path string, levels int) string {
	for range levels {
		path, _ = names.Split(path)
	}
	return path
}

func isEphemeral(stat *zk.Stat) bool {
	// ClickHouse Keeper shows this as the owner of a container.
	return stat.EphemeralOwner != 0 && stat.EphemeralOwner != math.MinInt64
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
