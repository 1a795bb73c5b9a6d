package zookeeper

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/names"
)

func (l *lease) Get(ctx context.Context, path string) (driver.Node, error) {
	if path == "/" {
		return driver.Node{}, nil
	}
	if err := l.outwaitAbandoned(ctx); err != nil {
		return driver.Node{}, err
	}
	var data []byte
	var stat *zk.Stat
	if err := l.fresh(ctx, l.get(path, &data, &stat)); err != nil {
		return driver.Node{}, err
	}
	return l.nodeOf(data, stat), nil
}

func (l *lease) get(path string, data *[]byte, stat **zk.Stat) func() error {
	return func() (err error) {
		*data, *stat, err = l.client.Get(l.full(path))
		l.traffic.sawReply(len(*data))
		return err
	}
}

func (l *lease) nodeOf(data []byte, stat *zk.Stat) driver.Node {
	if len(data) == 0 {
		data = nil
	}
	return driver.Node{
		Data:      data,
		Version:   versionIn(stat),
		Created:   uint64(stat.Czxid), //nolint:gosec // A zxid is positive.
		Ephemeral: isEphemeral(stat),
		Owned:     stat.EphemeralOwner == l.hello.session,
	}
}

func (l *lease) Children(ctx context.Context, path string) ([]string, error) {
	if err := l.outwaitAbandoned(ctx); err != nil {
		return nil, err
	}
	dir := l.full(path)
	var children []string
	if err := l.fresh(ctx, l.children(dir, &children)); err != nil {
		if path == "/" { // The namespace has not been made, or has been reaped.
			err = swap(err, driver.ErrNoNode, nil)
		}
		return nil, err
	}
	if children = shown(dir, children); len(children) == 0 {
		return nil, nil
	}
	return children, nil
}

// shown leaves out the children that are not nodes.
func shown(dir string, children []string) []string {
	return slices.DeleteFunc(children, func(name string) bool { return isHidden(name) || dir == "/" && name == "zookeeper" })
}

// pathsBelow returns the paths of those of a node's children that are shown.
func (l *lease) pathsBelow(path string, children []string) (below []string) {
	for _, name := range shown(l.full(path), children) {
		below = append(below, names.Dir(path)+name)
	}
	return below
}

func isHidden(name string) bool {
	return isProtected(name) || isPin(name) || name == names.Reserved
}

func flagsOf(ephemeral, sequential bool) (flags int32) {
	if ephemeral {
		flags |= zk.FlagEphemeral
	}
	if sequential {
		flags |= zk.FlagSequence
	}
	return flags
}

func (l *lease) Create(ctx context.Context, path string, req driver.CreateRequest) (string, error) {
	if err := l.ensembles.Err(); err != nil {
		return "", err
	}
	if err := l.outwaitAbandoned(ctx); err != nil {
		return "", err
	}
	namespace := l.cfg.Namespace
	node := zk.CreateRequest{Path: namespace + path, Data: req.Data, Acl: l.ownACL(), Flags: flagsOf(req.Ephemeral, req.Sequential)}
	var made string
	create := func() error {
		for range maxReapings {
			err := l.awaitWrite(ctx, l.create(ctx, bulk(len(req.Data)), node, &made))
			if !errors.Is(err, driver.ErrExists) || node.Flags != 0 {
				return err
			}
			if err = l.keepExisting(ctx, node.Path); !errors.Is(err, driver.ErrNoNode) {
				return err
			}
		}
		return driver.ErrExists // Others make and delete it in turn.
	}
	var err error
	switch parent, name := names.Split(path); {
	case isPin(name):
		err = errPinName(name)
	case parent == "/" && namespace != "":
		err = l.inContainer(ctx, namespace, create)
	default:
		err = swap(create(), driver.ErrNoNode, driver.ErrNoParent)
	}
	switch {
	case err != nil && req.Sequential:
		return "", l.explainClash(ctx, node.Path, err)
	case err != nil:
		return "", err
	case req.Sequential && isOutOfOrder(node.Path, made):
		return "", l.takeBack(ctx, made)
	case !req.Ephemeral && len(req.Data) == 0:
		l.markPersistent(ctx, made)
	}
	return strings.TrimPrefix(made, namespace), nil
}

func (l *lease) Set(ctx context.Context, path string, data []byte, cond driver.Condition) (int64, error) {
	if cond.Owned { // An ephemeral node is no container.
		result, err := l.guarded(ctx, bulk(len(data)), cond, setAt(l.full(path), cond.Version, data)...)
		if err != nil {
			return 0, err
		}
		return versionIn(result.Stat), nil
	}
	results, err := l.Transact(ctx, []driver.Step{{Action: driver.SetNode, Path: path, Data: data, Version: cond.Version}}, cond.Guards)
	if err != nil {
		return 0, driverr.WithoutStep(err)
	}
	return results[0].Version, nil
}

func (l *lease) Delete(ctx context.Context, path string, cond driver.Condition) error {
	if err := l.ensembles.Err(); err != nil {
		return err
	}
	_, err := l.transact(ctx, []driver.Step{{Action: driver.DeleteNode, Path: path, Version: cond.Version}}, cond.Guards)
	return driverr.WithoutStep(err)
}

// guarded sends writes in one transaction, and returns the result of the last.
func (l *lease) guarded(ctx context.Context, b bulk, cond driver.Condition, writes ...any) (zk.MultiResponse, error) {
	if err := l.outwaitAbandoned(ctx); err != nil {
		return zk.MultiResponse{}, err
	}
	var results []zk.MultiResponse
	err := l.awaitWrite(ctx, l.start(ctx, b, nil, func() (err error) {
		results, err = l.multi(cond.Guards, writes)
		return err
	}))
	if err != nil {
		return zk.MultiResponse{}, err
	}
	return results[len(results)-1], nil
}

// multi has the client send ops behind checks of the guards, and returns their results.
func (l *lease) multi(guards []driver.Guard, ops []any) ([]zk.MultiResponse, error) {
	var checks []any
	for _, g := range guards {
		checks = append(checks, &zk.CheckVersionRequest{Path: l.full(g.Path) + "/" + g.Entry.Name, Version: -1})
	}
	results, err := l.client.Multi(append(checks, ops...)...)
	for _, guard := range results[:min(len(checks), len(results))] {
		if guard.Error != nil {
			return nil, swap(guard.Error, zk.ErrNoNode, driver.ErrNoEntry)
		}
	}
	if len(results) != len(checks)+len(ops) {
		return nil, cmp.Or(err, errNotZooKeeper)
	}
	results = results[len(checks):]
	for i, op := range ops {
		if _, isSet := op.(*zk.SetDataRequest); isSet && err == nil && results[i].Stat == nil {
			return nil, errNotZooKeeper
		}
	}
	return results, err
}
