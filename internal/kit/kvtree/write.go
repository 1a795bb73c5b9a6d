package kvtree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/names"
)

// Create implements driver.Nodes.
func (t *Tree) Create(ctx context.Context, path string, req driver.CreateRequest) (string, error) {
	parent, _ := names.Split(path)
	made, number := path, int64(-1)
	err := t.update(ctx, counterKey(parent), func() (Txn, error) {
		keys := []string{counterKey(parent), made}
		if req.Sequential && number < 0 {
			keys[1] = keys[0] // The name is not known yet.
		}
		records, err := t.readWithParent(ctx, parent, keys...)
		if err != nil {
			return Txn{}, err
		}
		counter, node := records[0], records[1]
		count := countOf(counter.Data)
		switch {
		case req.Sequential:
			if number >= 0 && node.Exists() {
				number++ // Someone has the name that the last try wanted.
			}
			number = max(number, count, 0)
			count, made = number, sequentialName(path, number)
			node = Record{Key: made}
		case node.Exists():
			return Txn{}, driver.ErrExists
		default:
			if folder, err := t.requireLeaf(ctx, path, driver.ErrExists); err != nil || folder {
				return Txn{}, cmp.Or(err, driver.ErrExists)
			}
		}

		var txn Txn
		txn.put(Put{Old: node, Data: req.Data, Ephemeral: req.Ephemeral})
		txn.put(Put{Old: counter, Data: strconv.AppendInt(nil, count+1, 10)})
		if parent != "/" {
			err = t.requireParent(ctx, &txn, records[2])
		}
		return txn, err
	})
	if err != nil {
		return "", err
	}
	return made, nil
}

// countOf reads a counter. None, or a damaged one, is zero.
func countOf(data []byte) int64 {
	count, _ := strconv.ParseInt(string(data), 10, 64)
	return count
}

func sequentialName(prefix string, number int64) string {
	return fmt.Sprintf("%s%010d", prefix, number)
}

// requireParent makes txn depend on a parent that can have children.
func (t *Tree) requireParent(ctx context.Context, txn *Txn, parent Record) error {
	switch {
	case parent.Ephemeral:
		return driver.ErrEphemeralParent
	case parent.Exists():
		txn.Unchanged = append(txn.Unchanged, parent)
		return nil
	}
	txn.put(Put{Old: parent})
	err := t.requireImplied(ctx, txn, parent.Key)
	if errors.Is(err, driver.ErrNoNode) {
		return driver.ErrNoParent
	}
	return err
}

// requireImplied checks that a node whose key was absent exists all the same, and
// makes txn depend on a key that shows it. Otherwise txn could bring the node back
// after it has been deleted.
func (t *Tree) requireImplied(ctx context.Context, txn *Txn, path string) error {
	r, err := t.resolve(ctx, path)
	if err == nil && !r.Exists() {
		r, err = t.keyBelow(ctx, path)
	}
	if r.Exists() {
		if r.Key == path {
			return ErrConflict
		}
		txn.Unchanged = append(txn.Unchanged, r)
	}
	return err
}

// keyBelow returns any one key under a path, or an empty record if none has a name that
// can be read. It returns ErrConflict if they have all gone.
func (t *Tree) keyBelow(ctx context.Context, path string) (Record, error) {
	for {
		keys, err := t.store.Below(ctx, names.Dir(path))
		if err != nil || len(keys) == 0 {
			return Record{}, cmp.Or(err, ErrConflict)
		}
		children, folder := childrenIn(keys)
		if path = names.Dir(path); len(children) > 0 {
			path += children[0]
		} else if !folder {
			return Record{}, nil
		}
		records, err := t.store.Read(ctx, path)
		switch {
		case err != nil:
			return Record{}, err
		case records[0].Exists():
			return records[0], nil
		case len(children) == 0:
			return Record{}, ErrConflict
		}
	}
}

// readWithParent reads keys and then the parent, unless that is the root.
func (t *Tree) readWithParent(ctx context.Context, parent string, keys ...string) ([]Record, error) {
	if parent != "/" {
		keys = append(keys, parent)
	}
	return t.store.Read(ctx, keys...)
}

// Set implements driver.Nodes.
func (t *Tree) Set(ctx context.Context, path string, data []byte, cond driver.Condition) (int64, error) {
	for {
		var put Put
		err := t.update(ctx, path, func() (Txn, error) {
			records, err := t.store.Read(ctx, path)
			if err != nil {
				return Txn{}, err
			}
			txn := Txn{Guards: cond.Guards}
			if put = (Put{Old: records[0]}); put.Old.Exists() {
				put.Data = data
			} else if err := t.requireImplied(ctx, &txn, path); err != nil {
				return Txn{}, err
			}
			txn.put(put)
			return txn, check(put.Old, cond)
		})
		if err != nil {
			return 0, err
		}
		if put.Old.Exists() { // Otherwise the node has only been given its key.
			return put.Version(), nil
		}
	}
}

// Delete implements driver.Nodes.
func (t *Tree) Delete(ctx context.Context, path string, cond driver.Condition) error {
	parent, _ := names.Split(path)
	return t.update(ctx, path, func() (Txn, error) {
		records, err := t.readWithParent(ctx, parent, path, counterKey(path))
		if err != nil {
			return Txn{}, err
		}
		node, counter := records[0], records[1]
		txn := Txn{Guards: cond.Guards, Unchanged: []Record{node, counter}}
		err = check(node, cond)
		if node.Exists() {
			txn.Deletes = []string{path}
		} else {
			err = cmp.Or(t.requireImplied(ctx, &txn, path), err)
		}
		folder := false
		if err == nil && !node.Ephemeral {
			folder, err = t.requireLeaf(ctx, path, driver.ErrNotEmpty)
		}
		if counter.Exists() {
			txn.Deletes = append(txn.Deletes, counter.Key)
		}
		if folder {
			txn.Deletes = append(txn.Deletes, names.Dir(path))
		}
		for _, above := range records[2:] {
			if !above.Exists() { // It must outlast its last child.
				txn.put(Put{Old: above, Spare: true})
			}
		}
		return txn, err
	})
}

func check(r Record, cond driver.Condition) error {
	if cond.Owned && !r.Owned {
		return driver.ErrNoNode
	}
	if cond.Version != driver.AnyVersion && cond.Version != r.Version || cond.Created != 0 && cond.Created != r.Created {
		return driver.ErrBadVersion
	}
	return nil
}

// ChecksCreated implements driver.CreationChecker.
func (*Tree) ChecksCreated() bool { return true }

func (txn *Txn) put(p Put) {
	txn.Unchanged = append(txn.Unchanged, p.Old)
	txn.Puts = append(txn.Puts, p)
}

// update commits what plan returns, and plans again after a conflict. Updates
// that would conflict on the same key take turns.
func (t *Tree) update(ctx context.Context, key string, plan func() (Txn, error)) error {
	// A commit that starts late may be cut off, and then has no known outcome.
	early := ctx
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		early, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	busy := fmt.Errorf("%w: too many writers at once", driver.ErrUnavailable)
	done, ok := t.turns.take(early, key)
	if !ok {
		return busy
	}
	defer done()

	for conflicts := 0; ; conflicts++ {
		began := time.Now()
		txn, err := plan()
		if err == nil {
			err = t.store.Commit(ctx, txn)
		} else {
			err = driver.NotApplied(err)
		}
		if !errors.Is(err, ErrConflict) {
			return err
		}
		select {
		case <-time.After(rand.N(1 + time.Since(began)*time.Duration(min(conflicts, 4)))):
		case <-early.Done():
			return busy
		}
	}
}
