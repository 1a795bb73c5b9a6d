package kvtree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// neverWritten is deleted by a transaction that has only checks. With no write in it,
// a server could answer from a copy that is out of date.
const neverWritten = "/" + names.Reserved + "/none"

var errNamedTwice = fmt.Errorf("%w: a sequential name is also that of another step", driver.ErrRefused)

// Transact implements driver.Transactor.
func (t *Tree) Transact(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
	results := make([]driver.StepResult, len(steps))
	// Rivals conflict on what they change, and not on the checks that a fence has put in front.
	changing := max(slices.IndexFunc(steps, func(s driver.Step) bool { return s.Action != driver.CheckNode }), 0)
	err := t.update(ctx, keysOf(steps[changing])[0], func() (Txn, error) {
		d := &draft{Tree: t, steps: len(steps), guards: guards, seen: map[string]Record{}, needs: map[string]bool{}, puts: map[string]Put{}, deletes: map[string]bool{}}
		var keys []string
		for _, step := range steps {
			keys = append(keys, keysOf(step)...)
		}
		if err := d.read(ctx, keys); err != nil {
			return Txn{}, err
		}
		for i, step := range steps {
			earlier := slices.Collect(maps.Keys(d.needs))
			var err error
			if results[i], err = d.apply(ctx, step); isStepFailure(err) {
				// The step is to blame only if those before it would still pass.
				err = cmp.Or(d.requireUnchanged(ctx, earlier), error(&driver.StepError{Index: i, Err: err}))
			}
			if err != nil {
				return Txn{}, err
			}
		}
		return d.txn(), nil
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}

// keysOf returns the keys that a step depends on. Rivals most often change the first.
func keysOf(step driver.Step) []string {
	parent, _ := names.Split(step.Path)
	keys := []string{step.Path}
	switch {
	case step.Action == driver.DeleteNode:
		keys = append(keys, counterKey(step.Path))
	case step.Action != driver.CreateNode:
		return keys
	case step.Sequential:
		keys = []string{counterKey(parent)}
	default:
		keys = []string{counterKey(parent), step.Path}
	}
	if parent != "/" {
		keys = append(keys, parent)
	}
	return keys
}

func isStepFailure(err error) bool {
	return slices.Contains([]error{driver.ErrExists, driver.ErrNoNode, driver.ErrNoParent, driver.ErrNotEmpty,
		driver.ErrBadVersion, driver.ErrEphemeralParent, errNamedTwice}, err)
}

// A draft is the tree as the steps so far would leave it. A step adds at most five
// checks and writes to it.
type draft struct {
	*Tree
	steps   int
	guards  []driver.Guard
	seen    map[string]Record
	needs   map[string]bool // the keys that must still be as they were seen
	puts    map[string]Put
	deletes map[string]bool
}

func (d *draft) read(ctx context.Context, keys []string) error {
	slices.Sort(keys)
	records, err := d.store.Read(ctx, slices.Compact(keys)...)
	for _, r := range records {
		d.seen[r.Key] = r
	}
	return err
}

// requireUnchanged returns ErrConflict if any node among keys is no longer as it was seen.
func (d *draft) requireUnchanged(ctx context.Context, keys []string) error {
	keys = slices.DeleteFunc(keys, func(key string) bool { return strings.HasPrefix(key, counterKey("/")) })
	if len(keys) == 0 {
		return nil
	}
	records, err := d.store.Read(ctx, keys...)
	if err == nil && slices.ContainsFunc(records, func(r Record) bool { return r.Modified != d.seen[r.Key].Modified }) {
		return ErrConflict
	}
	return err
}

func (d *draft) written(key string) bool {
	_, put := d.puts[key]
	return put || d.deletes[key]
}

func (d *draft) txn() Txn {
	txn := Txn{Guards: d.guards, Puts: slices.Collect(maps.Values(d.puts)), Deletes: slices.Sorted(maps.Keys(d.deletes))}
	for key := range d.needs {
		txn.Unchanged = append(txn.Unchanged, d.seen[key])
	}
	// Watchers hear of a parent before its child is made, and after that is deleted.
	slices.SortFunc(txn.Puts, func(a, b Put) int { return cmp.Compare(a.Old.Key, b.Old.Key) })
	slices.Reverse(txn.Deletes)
	if len(txn.Puts)+len(txn.Deletes) == 0 {
		txn.Deletes = []string{neverWritten}
	}
	return txn
}

// node returns a node whose key has been read, or ErrNoNode. One that is only implied is
// given its key in a write of its own, and the draft then starts again.
func (d *draft) node(ctx context.Context, path string) (Record, error) {
	r := d.seen[path]
	put, isPut := d.puts[path]
	switch {
	case path == "/":
		return Record{}, nil
	case d.deletes[path]:
		return r, driver.ErrNoNode
	case isPut:
		r.Ephemeral = r.Ephemeral || put.Ephemeral
		return r, nil
	case r.Exists():
		return r, nil
	}
	txn := Txn{Guards: d.guards}
	txn.put(Put{Old: r})
	if err := d.requireImplied(ctx, &txn, path); err != nil {
		return r, err
	}
	return r, cmp.Or(d.store.Commit(ctx, txn), ErrConflict)
}

func (d *draft) apply(ctx context.Context, step driver.Step) (driver.StepResult, error) {
	result := driver.StepResult{Path: step.Path}
	if step.Action == driver.CreateNode {
		var err error
		result.Path, err = d.create(ctx, step)
		return result, err
	}
	if d.written(step.Path) {
		return result, errNamedTwice
	}
	d.needs[step.Path] = true
	node, err := d.node(ctx, step.Path)
	if err == nil {
		err = check(node, driver.Condition{Version: step.Version, Created: step.Created})
	}
	switch {
	case err != nil:
	case step.Action == driver.SetNode:
		put := Put{Old: node, Data: step.Data}
		d.puts[step.Path], result.Version = put, put.Version()
	case step.Action == driver.DeleteNode:
		err = d.delete(ctx, node)
	}
	return result, err
}

func (d *draft) create(ctx context.Context, step driver.Step) (string, error) {
	parent, _ := names.Split(step.Path)
	switch above, err := d.node(ctx, parent); {
	case errors.Is(err, driver.ErrNoNode):
		return "", driver.ErrNoParent
	case err != nil:
		return "", err
	case above.Ephemeral:
		return "", driver.ErrEphemeralParent
	}
	counter, raised := d.puts[counterKey(parent)]
	if !raised {
		counter = Put{Old: d.seen[counterKey(parent)], Data: d.seen[counterKey(parent)].Data}
	}
	path, count := step.Path, countOf(counter.Data)
	var err error
	if step.Sequential {
		path, count, err = d.freeName(ctx, path, count)
	} else {
		err = d.requireAbsent(ctx, path)
	}
	if err != nil {
		return "", err
	}
	counter.Data = strconv.AppendInt(nil, count+1, 10)
	d.needs[path], d.needs[counter.Old.Key] = true, true
	if parent != "/" {
		d.needs[parent] = true
	}
	d.puts[counter.Old.Key] = counter
	d.puts[path] = Put{Old: d.seen[path], Data: step.Data, Ephemeral: step.Ephemeral}
	return path, nil
}

// freeName returns the first sequential name from number on that no key has.
func (d *draft) freeName(ctx context.Context, prefix string, number int64) (string, int64, error) {
	for number = max(number, 0); ; number++ {
		path := sequentialName(prefix, number)
		if _, seen := d.seen[path]; !seen {
			// One read serves the later steps too. With a read for each, single creates would always get in first.
			var unseen []string
			for ahead := range int64(d.steps) {
				name := sequentialName(prefix, number+ahead)
				if _, seen := d.seen[name]; !seen {
					unseen = append(unseen, name)
				}
			}
			if err := d.read(ctx, unseen); err != nil {
				return "", 0, err
			}
		}
		if !d.seen[path].Exists() && !d.needs[path] {
			return path, number, nil
		}
	}
}

func (d *draft) requireAbsent(ctx context.Context, path string) error {
	parent, _ := names.Split(path)
	if put, isPut := d.puts[parent]; isPut && !put.Old.Exists() && d.seen[path].Exists() {
		return ErrConflict // The parent was found absent later, so the node has gone too.
	}
	if d.written(path) || d.seen[path].Exists() {
		return driver.ErrExists
	}
	folder, err := d.requireLeaf(ctx, path, driver.ErrExists)
	if err == nil && folder {
		return driver.ErrExists
	}
	return err
}

func (d *draft) delete(ctx context.Context, node Record) error {
	path := node.Key
	parent, _ := names.Split(path)
	if _, err := d.node(ctx, parent); err != nil { // It must outlast its last child.
		if errors.Is(err, driver.ErrNoNode) {
			return ErrConflict // Both have gone since they were read.
		}
		return err
	}
	if _, hasNewChild := d.puts[counterKey(path)]; hasNewChild {
		return driver.ErrNotEmpty
	}
	if !node.Ephemeral {
		children, folder, err := d.children(ctx, path)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(children, func(name string) bool { return !d.deletes[names.Dir(path)+name] }) {
			return driver.ErrNotEmpty
		}
		if folder {
			d.deletes[names.Dir(path)] = true
		}
	}
	d.deletes[path], d.needs[counterKey(path)] = true, true
	if d.seen[counterKey(path)].Exists() {
		d.deletes[counterKey(path)] = true
	}
	return nil
}
