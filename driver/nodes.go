package driver

import "context"

// Nodes is implemented by a [Lease] that offers a tree of data nodes, which
// behaves as ZooKeeper's does. The root, "/", always exists and is never
// written. Reads reflect every write that finished before the call. Entries are
// not nodes.
//
// No method sends a write again if it may have been applied. Once a Create or
// Delete has been answered, an earlier one of the same path and lease that was
// not must never take effect on a later node.
type Nodes interface {
	Get(ctx context.Context, path string) (Node, error)
	// Children returns names, in any order.
	Children(ctx context.Context, path string) ([]string, error)
	// Create returns the path that it made.
	Create(ctx context.Context, path string, req CreateRequest) (string, error)
	// Set returns the new version.
	Set(ctx context.Context, path string, data []byte, cond Condition) (int64, error)
	Delete(ctx context.Context, path string, cond Condition) error

	// WatchNode returns a Signal for the node being created, set or deleted.
	WatchNode(ctx context.Context, path string) (Signal, error)
	// WatchChildren returns a Signal for the node, or a child of it, being created
	// or deleted.
	WatchChildren(ctx context.Context, path string) (Signal, error)
}

// A Node is a data node as read.
type Node struct {
	Data []byte
	// Version starts at zero and rises with each Set.
	Version int64
	// Created is higher for a later node of the same path.
	Created   uint64
	Ephemeral bool
	// Owned is true for an ephemeral node of the lease that read it.
	Owned bool
}

// A CreateRequest describes a new node.
type CreateRequest struct {
	Data []byte
	// Ephemeral ties the node to the lease.
	Ephemeral bool
	// Sequential appends to the path, in ten digits, the number of children ever
	// created under the parent. The path may then end in a slash.
	Sequential bool
}

// AnyVersion is the [Condition] version that every node has.
const AnyVersion = -1

// A Condition is checked in one transaction with the write that carries it.
type Condition struct {
	Version int64
	// Created is zero, unless the lease is a [CreationChecker].
	Created uint64
	// Guards must all be in their lines, or the write fails with ErrNoEntry.
	Guards []Guard
	// Owned says that the node was an ephemeral one of this lease. If the lease has
	// ended since, the write must not reach a successor's node. A server that takes
	// no write from an ended lease sees to that; otherwise fail with ErrNoNode.
	Owned bool
}

// CreationChecker is implemented by a [Lease] with [Nodes] that can tell a node from an earlier
// one of the same path as it writes. If the Created of a [Condition] or a [Step] is not zero,
// and the node has another, the write fails with ErrBadVersion. Without this ability the core
// reads the node just before the write, and a node that is made again between the two is overwritten.
type CreationChecker interface {
	// ChecksCreated reports whether the server can do so. It sends no request.
	ChecksCreated() bool
}

// LeaseChecker is implemented by a [Lease] with [Transactor] that ties its writes to the lease.
// Its server applies no write of a lease that has ended. And once an Owned Delete has been answered,
// an earlier Set or Transact of the lease that names the same path must never take effect.
//
// A hold on a node, such as a queue's item, can fence a write only if the driver has this
// ability or is a [CreationChecker].
type LeaseChecker interface {
	// ChecksLease only marks the ability, and is never called.
	ChecksLease()
}

// A Guard names an entry of the writing lease.
type Guard struct {
	Path  string
	Entry Entry
}
