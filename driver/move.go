package driver

import "context"

// Mover is implemented by a [Lease] with [Surveyor] whose namespace can move to or from
// another backend, and have its tokens raised. It keeps the namespace's signpost: a few
// hundred bytes, in which the core says where sessions are to go. That is not a node.
//
// Its tokens, and any nodes' Created, must all come from one rising count: each is above
// every one that the namespace had before, on any path.
type Mover interface {
	// ReadSignpost reflects every write that finished before the call. Unless the lease is a
	// [SignpostFinder], it is called every few seconds, so it should be one request. A denial
	// is ErrDenied. If it shows that there is a signpost, the error matches ErrExists as well.
	ReadSignpost(ctx context.Context) (Signpost, error)
	// WriteSignpost stores next.Data, which differs from what is there, or else fails with
	// ErrBadVersion if the signpost is no longer at next.Version. Where the server has
	// rights for each value, everyone may read it. It is never deleted.
	WriteSignpost(ctx context.Context, next Signpost) error
	// WatchSignpost returns a Signal for the next write.
	WatchSignpost(ctx context.Context) (Signal, error)
}

// A Signpost is a namespace's signpost as it was read.
type Signpost struct {
	Data []byte
	// Version is zero if there is none. Each write gives it one that it has never had.
	Version uint64
}

// SignpostFinder is implemented by a [Mover] whose namespaces can overlap, so that "/b" in the
// namespace "/a" is "/a/b" in none. Without it, a session does not learn of the move of a
// namespace inside or around its own.
type SignpostFinder interface {
	// Namespace returns the lease's namespace, less any leading part that no other can overlap,
	// such as a database. It is empty for the one that has all others inside it.
	Namespace() string
	// FindSignposts returns the signpost of each namespace, which is named as Namespace does.
	// Each reflects every write that finished before the call, even if the server that was
	// asked has lost its quorum. It is called every few seconds.
	FindSignposts(ctx context.Context, namespaces []string) ([]FoundSignpost, error)
	// WriteSignpostAt is WriteSignpost for the namespace at a path inside the lease's own.
	WriteSignpostAt(ctx context.Context, path string, next Signpost) error
}

// A FoundSignpost is a signpost, or the reason why the account may not read it.
type FoundSignpost struct {
	Signpost
	// Denial is nil, or matches ErrDenied.
	Denial error
}

// Copier is implemented by a [Mover] with [Transactor] whose nodes can come along in a
// move. Its writes are to a namespace that no session uses. Each takes a version of the
// signpost, and fails with ErrBadVersion unless that is current when the write is applied.
type Copier interface {
	// ReadTree reflects every write that finished before the call. It need not show one moment.
	ReadTree(ctx context.Context) (Tree, error)
	// WriteTree applies all the steps or none. They create, set or delete persistent nodes,
	// at AnyVersion. There are at most 24, with 256 KiB of data, and none depends on another.
	// A node to create has its parent, and one to delete has no children.
	WriteTree(ctx context.Context, signpost uint64, steps []Step) error
	// RaiseSequence brings a node's Sequence nearer to a higher one, and returns what it
	// then is. It is called until that is no longer below to.
	RaiseSequence(ctx context.Context, signpost uint64, path string, to int64) (int64, error)
	// CountsUp reports whether the time that takes grows with the distance.
	CountsUp() bool
}

// A Tree is all that a namespace stores, but for its own lines.
type Tree struct {
	// Nodes are by path, and include the root. Another client may have given one a path that
	// is not legal, and then only that need be there.
	Nodes map[string]StoredNode
	// Signposts has those of the namespaces inside this one, by their paths in it.
	Signposts map[string][]byte
	// OtherLines has the lines that overlapping namespaces have for the paths of this one, as far
	// as the account may read them. It is empty on a server where a survey reports those too.
	OtherLines []LineInfo
}

// A StoredNode is a node with what a copy of it needs.
type StoredNode struct {
	Node
	// Sequence is the number that its next sequential child would get.
	Sequence int64
	// Scaffold says that it may have been made only to have lines below it.
	Scaffold bool
}
