package driver

import "context"

// Feeder is implemented by a [Lease] with [Nodes] that can follow a whole subtree
// at once. Without it, each node is watched by itself.
type Feeder interface {
	// Feed reports every node of a subtree, even if there is none, and then those that
	// change. The first report reflects every write that finished before the call.
	// Later ones may merge changes, but never go back to an older state of a node. A
	// node may be reported before its parent, and its parent's deletion before its own.
	//
	// Calls to report do not overlap, and it keeps what it is given. Feed returns an
	// error when ctx ends, and as soon as it may have missed a change. If this
	// server cannot do it, that is [errors.ErrUnsupported].
	Feed(ctx context.Context, subtree Subtree, report func([]Change)) error
}

// SnapshotFeeder is implemented by a [Feeder] whose first report shows the whole subtree
// as it was at one moment. Without it, an export reads until two readings agree.
type SnapshotFeeder interface {
	// FeedsSnapshots only marks the ability, and is never called.
	FeedsSnapshots()
}

// A Subtree is a path, which need not exist, and the nodes down to Depth levels
// below it. Depth is at least one.
type Subtree struct {
	Path  string
	Depth int
}

// A Change is the latest state of a node.
type Change struct {
	Path string
	// Node is what Get would return, or nil if there is no such node.
	Node *Node
}

// ChildFeeder is implemented by a [Lease] with [Nodes] that can keep up with the names
// of a node's children. Without it, a queue's consumers list them again and again.
type ChildFeeder interface {
	// FeedChildren starts a feed that lasts until ctx ends. The node need not exist.
	// If this server cannot do it, the error is [errors.ErrUnsupported].
	FeedChildren(ctx context.Context, path string) (ChildFeed, error)
}

// A ChildFeed is asked for its changes. Calls do not overlap, and none follows an error.
type ChildFeed interface {
	// Changes returns, by name, whether children are there: at first all that are, and
	// then those that have come or gone since the call before. It may name others too.
	//
	// It reflects every create that finished before the call, and never shows a create
	// without those that finished before it began. A delete may show later.
	// The Signal is for the next change, and is needed for as long as the feed lasts.
	Changes(ctx context.Context) (map[string]bool, Signal, error)
}
