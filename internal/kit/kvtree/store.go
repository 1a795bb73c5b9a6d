package kvtree

import (
	"context"
	"errors"

	"github.com/coord/coord/driver"
)

// A Store is a flat, linearizable key-value store. Keys are paths relative to
// the namespace. Its errors follow the rules of package driver.
type Store interface {
	// Read returns a record for each key.
	Read(ctx context.Context, keys ...string) ([]Record, error)
	// Below returns the keys under a directory, which ends in a slash, without
	// that prefix. It may cut them after their next slash. Entries are not keys.
	Below(ctx context.Context, dir string) ([]string, error)
	// All returns every key that there is, but for entries.
	All(ctx context.Context) ([]Record, error)
	// Commit applies all of txn or none. It returns driver.ErrNoEntry if a guard
	// fails, and ErrConflict if a key has changed.
	Commit(ctx context.Context, txn Txn) error
	// Watch calls fire once the key has changed or, if deep, once it or any key
	// under it has come or gone. It follows the rules of a driver.Signal, except
	// that it may call fire more than once.
	Watch(ctx context.Context, key string, deep bool, fire func()) error
	// Follow reports a key and all under it, and then those that change or go. It follows
	// the rules of a driver.Feeder, and also ends with an error from report.
	Follow(ctx context.Context, key string, report func([]Record) error) error
}

// ErrConflict means that a transaction was not applied, because a key had changed.
var ErrConflict = errors.New("a key has changed")

// A Record is a key as it was read.
type Record struct {
	driver.Node
	Key string
	// Modified changes with each write, and is zero if the key is absent.
	Modified uint64
}

// Exists reports whether the key was there.
func (r Record) Exists() bool { return r.Modified != 0 }

// A Txn is a conditional write.
type Txn struct {
	Guards    []driver.Guard
	Unchanged []Record
	Puts      []Put
	Deletes   []string
}

// A Put writes a key that is among the transaction's Unchanged.
type Put struct {
	// Old is the key as it was read. If it exists, it keeps its owner.
	Old  Record
	Data []byte
	// Ephemeral ties a new key to the lease.
	Ephemeral bool
	// Spare means that a full server may leave the put out, so as to make room.
	Spare bool
}

// Version returns the version that the key has after the put.
func (p Put) Version() int64 {
	if p.Old.Exists() {
		return p.Old.Version + 1
	}
	return 0
}
