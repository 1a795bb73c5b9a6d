package port

import (
	"context"
	"errors"
	"fmt"

	"github.com/coord/coord/driver"
)

func unsupported(lack string) error {
	return fmt.Errorf("coord: this backend %s: %w", lack, errors.ErrUnsupported)
}

// The errors of a backend that lacks an ability.
var (
	ErrNoNodes   = unsupported("has no data nodes")
	ErrNoEvictor = unsupported("cannot remove another's entry")

	errNoTransactor = unsupported("has no transactions")
	errNoAction     = unsupported("cannot make this kind of write")
	errNoNodeGuards = unsupported("cannot fence a write by a hold on a node")
	errNoEntryData  = unsupported("cannot change an entry's data")
	errNoSurveyor   = unsupported("cannot search for locks")
	errNoMover      = unsupported("cannot take part in a move")
)

// none stands in for each ability that a driver lacks.
var none absent

// absent does nothing where a server without the ability needs nothing done, and refuses the rest.
type absent struct{}

func (absent) MakesScaffolds()     {}
func (absent) FeedsSnapshots()     {}
func (absent) ChecksLease()        {}
func (absent) ChecksCreated() bool { return false }
func (absent) CountsUp() bool      { return false }
func (absent) Namespace() string   { return "" }

func (absent) Sweep(context.Context) error                        { return nil }
func (absent) OutwaitForgotten(context.Context) error             { return nil }
func (absent) AwaitOverdue(context.Context, string) (bool, error) { return false, nil }

func (absent) Add(context.Context, string, driver.JoinRequest) (driver.Entry, error) {
	return driver.Entry{}, errors.ErrUnsupported
}

func (absent) BatchLimit(driver.LineCall) int { return 0 }

func (absent) Batch(context.Context, []driver.LineCall) ([]driver.LineResult, error) {
	return nil, errors.ErrUnsupported
}

func (absent) SetEntryData(context.Context, string, driver.Entry, []byte) error {
	return errNoEntryData
}

func (absent) WatchEntryData(context.Context, string, driver.Entry) ([]byte, driver.Signal, error) {
	return nil, nil, errNoEntryData
}

func (absent) LockNative(context.Context, string, driver.Entry, bool) (bool, error) {
	return false, errors.ErrUnsupported
}

func (absent) AwaitNativeLoss(context.Context, string, driver.Entry) error {
	return errors.ErrUnsupported
}

func (absent) Survey(context.Context, string, bool, func(...driver.LineInfo)) error {
	return errNoSurveyor
}
func (absent) Evict(context.Context, string, driver.Entry) error { return ErrNoEvictor }

func (absent) Get(context.Context, string) (driver.Node, error)             { return driver.Node{}, ErrNoNodes }
func (absent) Children(context.Context, string) ([]string, error)           { return nil, ErrNoNodes }
func (absent) WatchNode(context.Context, string) (driver.Signal, error)     { return nil, ErrNoNodes }
func (absent) WatchChildren(context.Context, string) (driver.Signal, error) { return nil, ErrNoNodes }
func (absent) Delete(context.Context, string, driver.Condition) error       { return ErrNoNodes }

func (absent) Create(context.Context, string, driver.CreateRequest) (string, error) {
	return "", ErrNoNodes
}

func (absent) Set(context.Context, string, []byte, driver.Condition) (int64, error) {
	return 0, ErrNoNodes
}

func (absent) Transact(context.Context, []driver.Step, []driver.Guard) ([]driver.StepResult, error) {
	return nil, errNoTransactor
}

func (absent) LockNode(context.Context, driver.NodeLockRequest) (uint64, driver.Node, error) {
	return 0, driver.Node{}, errors.ErrUnsupported
}

func (absent) Feed(context.Context, driver.Subtree, func([]driver.Change)) error {
	return errors.ErrUnsupported
}

func (absent) FeedChildren(context.Context, string) (driver.ChildFeed, error) {
	return nil, errors.ErrUnsupported
}

func (absent) ReadSignpost(context.Context) (driver.Signpost, error) {
	return driver.Signpost{}, errNoMover
}
func (absent) WriteSignpost(context.Context, driver.Signpost) error           { return errNoMover }
func (absent) WatchSignpost(context.Context) (driver.Signal, error)           { return nil, errNoMover }
func (absent) WriteSignpostAt(context.Context, string, driver.Signpost) error { return errNoMover }
func (absent) ReadTree(context.Context) (driver.Tree, error)                  { return driver.Tree{}, errNoMover }
func (absent) WriteTree(context.Context, uint64, []driver.Step) error         { return errNoMover }

func (absent) FindSignposts(context.Context, []string) ([]driver.FoundSignpost, error) {
	return nil, errNoMover
}

func (absent) RaiseSequence(context.Context, uint64, string, int64) (int64, error) {
	return 0, errNoMover
}
