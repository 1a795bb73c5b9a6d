package coord

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/internal/names"
	"github.com/coord/coord/internal/port"
)

// MaxDataSize is the most bytes that can be written to a node. A larger value
// that another client wrote can still be read.
const MaxDataSize = 256 << 10

// Nodes is a tree of small values that behaves as ZooKeeper's does, on every
// backend. The root, "/", always exists and cannot be written.
//
// A read reflects every write that finished before it. No write is sent twice:
// one that gets no answer returns ErrUnknownOutcome.
type Nodes interface {
	// Create makes a node and returns its path.
	Create(ctx context.Context, path string, data []byte, opts ...CreateOption) (string, error)
	// CreateIfHeld is Create, fenced as [IfHeld] fences the other writes. It needs a
	// backend with transactions.
	CreateIfHeld(ctx context.Context, hold Hold, path string, data []byte, opts ...CreateOption) (string, error)
	// Set replaces a node's data and returns its new version.
	Set(ctx context.Context, path string, data []byte, conds ...Condition) (int64, error)
	// Delete removes a node that has no children.
	Delete(ctx context.Context, path string, conds ...Condition) error
	// DeleteTree removes a node and all below it, one at a time. IfVersion and
	// IfUnchanged apply to the top node, and a hold to every one. If children keep coming,
	// it gives up with ErrNotEmpty.
	DeleteTree(ctx context.Context, path string, conds ...Condition) error
	// Transact applies all the steps of txn or none, and returns a result for each.
	// If a step is at fault, the error is a *[TxnError]. The only condition that
	// it takes is IfHeld. A backend without transactions returns
	// [errors.ErrUnsupported].
	Transact(ctx context.Context, txn Txn, conds ...Condition) ([]TxnResult, error)

	// Get returns a node, or ErrNoNode.
	Get(ctx context.Context, path string) (Node, error)
	// Exists reports whether there is a node at path.
	Exists(ctx context.Context, path string) (bool, error)
	// Children returns the names of a node's children, sorted.
	Children(ctx context.Context, path string) ([]string, error)

	// Watch yields a node, now and when it changes. It may merge changes, but
	// always comes to the latest state, through outages and lost leases. For an
	// absent node it yields ErrNoNode and goes on. It ends with ctx, or after any
	// other error.
	//
	// It rides out denials and refusals, and reports them as [EventTurnedAway]. It yields one
	// only if it has had no other answer for the first connect timeout, or by ctx's deadline.
	Watch(ctx context.Context, path string) iter.Seq2[Node, error]
	// WatchChildren is like Watch, for the result of Children.
	WatchChildren(ctx context.Context, path string) iter.Seq2[[]string, error]

	sealed()
}

// A Node is a data node as it was read.
type Node struct {
	Data []byte
	// Version starts at zero and rises with each Set. A move to another backend raises it,
	// and Created too.
	Version int64
	// Created is higher for a later node of the same path.
	Created uint64
	// Ephemeral is true for a node that ends with a lease.
	Ephemeral bool
	// Owned is true if that lease is the present one of the session that read it.
	Owned bool
}

type nodes struct{ s *core.Session }

func (nodes) sealed() {}

// A nodeQuery is a method of port.Lease that changes nothing.
type nodeQuery[T any] func(lease port.Lease, ctx context.Context, path string) (T, error)

func (q nodeQuery[T]) at(path string) core.Query[T] {
	return func(ctx context.Context, lease port.Lease) (T, error) { return q(lease, ctx, path) }
}

func readNode[T any](ctx context.Context, n nodes, op, path string, q nodeQuery[T]) (result T, err error) {
	if path, err = names.Clean(path); err != nil {
		return result, core.Invalid(err)
	}
	result, err = core.Read(ctx, n.s, path, q.at(path))
	return result, failed(op, path, err)
}

func (n nodes) Get(ctx context.Context, path string) (Node, error) {
	node, err := readNode(ctx, n, "get", path, port.Lease.Get)
	return Node(node), err
}

func (n nodes) Exists(ctx context.Context, path string) (bool, error) {
	_, err := n.Get(ctx, path)
	if errors.Is(err, ErrNoNode) {
		return false, nil
	}
	return err == nil, err
}

func (n nodes) Children(ctx context.Context, path string) ([]string, error) {
	children, err := readNode(ctx, n, "list", path, port.Lease.Children)
	slices.Sort(children)
	return children, err
}
