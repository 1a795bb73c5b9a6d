package coord

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/port"
)

// A CreateOption changes what [Nodes] Create makes. With none, it is one node
// that stays until it is deleted.
type CreateOption uint

const (
	// Ephemeral ties the node to the session's lease. It can have no children.
	Ephemeral CreateOption = 1 << iota
	// Sequential appends to the path, in ten digits, the number of children ever
	// created under its parent. A trailing slash then makes that the whole name.
	Sequential
	// CreateParents first makes any missing ancestors, empty and persistent.
	CreateParents
)

// A Condition is checked by the server in one transaction with a write.
type Condition func(*conditions) error

type conditions struct {
	version int64
	created uint64 // zero for any node of the path
	holds   []core.Held
}

// step returns a write under the conditions. It copies the data, since a request that outlives
// its call must not see later changes.
func (c conditions) step(action driver.Action, path string, data []byte) driver.Step {
	return driver.Step{Action: action, Path: path, Data: bytes.Clone(data), Version: c.version, Created: c.created}
}

// IfVersion makes a write fail with ErrBadVersion unless the node has that version. A node
// that is deleted and made again starts at version zero, so prefer [IfUnchanged].
func IfVersion(version int64) Condition {
	return func(c *conditions) error {
		if version < 0 {
			return invalid("version %d is negative", version)
		}
		if c.version != driver.AnyVersion && c.version != version {
			return invalid("IfVersion is given both %d and %d", c.version, version)
		}
		c.version = version
		return nil
	}
}

// IfUnchanged makes a write fail with ErrBadVersion unless the node is still as it was read:
// it has not been set, and has not been deleted and made again.
//
// ZooKeeper cannot check the second part as it writes. There the node is read again just
// before the write, which misses only a node that is made again between the two.
func IfUnchanged(node Node) Condition {
	return func(c *conditions) error {
		created := cmp.Or(node.Created, port.Implied)
		if c.created != 0 && c.created != created {
			return invalid("IfUnchanged is given two different nodes")
		}
		c.created = created
		return IfVersion(node.Version)(c)
	}
}

// IfHeld makes a write fail with ErrLost unless a hold of the same session still lasts on the
// server. So a holder that was paused past its lease cannot overwrite its successor's data.
//
// A hold on a node is that of a queue's item, a presence or a member. A later owner of the same
// node has another hold. Such a hold needs a backend with transactions, and a write that it
// fences can have at most four holds. ZooKeeper has the gap that [IfUnchanged] describes, which
// matters only if somebody deletes the hold's node while its session lives.
func IfHeld(hold Hold) Condition {
	return func(c *conditions) error {
		c.holds = append(c.holds, hold)
		return core.CheckHeld(hold)
	}
}

func conditionsOf(conds []Condition) (conditions, error) {
	c := conditions{version: driver.AnyVersion}
	for _, cond := range conds {
		if cond == nil {
			return c, invalid("a condition is nil")
		}
		if err := cond(&c); err != nil {
			return c, err
		}
	}
	return c, nil
}

var errRootWritten = invalid(`the root "/" cannot be written`)

// checkWrite validates a write to an existing node, and cleans its path.
func checkWrite(path string, data []byte, conds []Condition) (string, conditions, error) {
	path, err := names.Clean(path)
	switch {
	case err != nil:
		return "", conditions{}, core.Invalid(err)
	case path == "/":
		return "", conditions{}, errRootWritten
	case len(data) > MaxDataSize:
		return "", conditions{}, invalid("data has %d bytes, the limit is %d", len(data), MaxDataSize)
	}
	c, err := conditionsOf(conds)
	return path, c, err
}

// checkCreate validates a create, and reports whether it is to make missing parents.
func checkCreate(path string, data []byte, opts []CreateOption) (_ driver.Step, parents bool, err error) {
	var all CreateOption
	for _, opt := range opts {
		all |= opt
	}
	suffix := ""
	switch {
	case all >= CreateParents<<1:
		err = invalid("unknown create option in %#x", uint(all))
	case path == "":
		err = invalid("the path is empty")
	case all&Sequential != 0:
		suffix = "0000000000"
	case path == "/":
		err = failed("create", path, ErrExists)
	}
	if err == nil {
		path, _, err = checkWrite(path+suffix, data, nil)
	}
	if err != nil {
		return driver.Step{}, false, err
	}
	return driver.Step{
		Action: driver.CreateNode, Path: strings.TrimSuffix(path, suffix),
		Data:      bytes.Clone(data), // A request that outlives its call must not see later changes.
		Ephemeral: all&Ephemeral != 0, Sequential: all&Sequential != 0,
	}, all&CreateParents != 0, nil
}

// write applies one step by itself.
func (n nodes) write(ctx context.Context, holds []core.Held, step driver.Step) (driver.StepResult, error) {
	results, err := n.s.WriteNodes(ctx, holds, port.Write{Steps: []driver.Step{step}})
	if err != nil {
		return driver.StepResult{}, err
	}
	return results[0], nil
}

func (n nodes) Create(ctx context.Context, path string, data []byte, opts ...CreateOption) (string, error) {
	return n.createUnder(ctx, nil, path, data, opts)
}

func (n nodes) CreateIfHeld(ctx context.Context, hold Hold, path string, data []byte, opts ...CreateOption) (string, error) {
	c, err := conditionsOf([]Condition{IfHeld(hold)})
	if err != nil {
		return "", err
	}
	return n.createUnder(ctx, c.holds, path, data, opts)
}

func (n nodes) createUnder(ctx context.Context, holds []core.Held, path string, data []byte, opts []CreateOption) (string, error) {
	step, parents, err := checkCreate(path, data, opts)
	if err != nil {
		return "", err
	}
	made, err := n.create(ctx, holds, step, parents)
	return made, failed("create", step.Path, err)
}

func (n nodes) create(ctx context.Context, holds []core.Held, step driver.Step, parents bool) (string, error) {
	for tries := 0; ; tries++ {
		n.s.Pace(ctx, tries)
		made, err := n.write(ctx, holds, step)
		parent, _ := names.Split(step.Path)
		if !parents || parent == "/" || !errors.Is(err, ErrNoParent) {
			return made.Path, err
		}
		above := driver.Step{Action: driver.CreateNode, Path: parent}
		if _, err := n.create(ctx, holds, above, true); err != nil && !errors.Is(err, ErrExists) {
			return "", err
		}
	}
}

func (n nodes) Set(ctx context.Context, path string, data []byte, conds ...Condition) (int64, error) {
	path, c, err := checkWrite(path, data, conds)
	if err != nil {
		return 0, err
	}
	result, err := n.write(ctx, c.holds, c.step(driver.SetNode, path, data))
	return result.Version, failed("set", path, err)
}

func (n nodes) Delete(ctx context.Context, path string, conds ...Condition) error {
	path, c, err := checkWrite(path, nil, conds)
	if err != nil {
		return err
	}
	return failed("delete", path, n.delete(ctx, path, c))
}

func (n nodes) delete(ctx context.Context, path string, c conditions) error {
	_, err := n.write(ctx, c.holds, c.step(driver.DeleteNode, path, nil))
	return err
}

func (n nodes) DeleteTree(ctx context.Context, path string, conds ...Condition) error {
	path, c, err := checkWrite(path, nil, conds)
	if err != nil {
		return err
	}
	return failed("delete", path, n.deleteTree(ctx, path, c))
}

// deletePasses is how often DeleteTree empties a node before it gives up. Children
// may keep coming, as a group's members do. And those that Children does not show,
// such as ZooKeeper's lock entries, stay.
const deletePasses = 4

func (n nodes) deleteTree(ctx context.Context, path string, c conditions) error {
	below := conditions{version: driver.AnyVersion, holds: c.holds}
	for pass := 0; ; pass++ {
		err := n.delete(ctx, path, c)
		if pass > 0 && errors.Is(err, ErrNoNode) {
			return nil // It went with its last child, or someone else was quicker.
		}
		if !errors.Is(err, ErrNotEmpty) || pass == deletePasses {
			return err
		}
		children, err := core.Read(ctx, n.s, path, nodeQuery[[]string](port.Lease.Children).at(path))
		if err != nil {
			return err
		}
		for _, child := range children {
			if err := n.deleteTree(ctx, path+"/"+child, below); err != nil && !errors.Is(err, ErrNoNode) {
				return err
			}
		}
	}
}
