package driver

import (
	"context"
	"fmt"
)

// Batcher is implemented by a [Lease] that can make several joins and leaves in one request and one
// write. The core gathers the calls that wait at the same moment. A call that is alone goes to
// [Lease.Join] or [Lease.Leave], as does every later try.
//
// The core does not look for a Batcher below a wrapper, since a batch would then bypass the wrapper's
// Join and Leave. A wrapper that wants batches implements it too.
type Batcher interface {
	// BatchLimit returns how many calls such as this one would fill a batch. Below two, the call is sent
	// alone. That suits a call that may have to wait, since it would hold up the rest of its batch.
	// BatchLimit asks no server, and does not block.
	BatchLimit(call LineCall) int

	// Batch makes two or more calls, each on another path. It returns a result for each, which means what
	// the same answer of Join or Leave would. Joins on different paths may get the same token.
	//
	// If Batch itself fails, it has no results. An error of this package says that no call took effect,
	// and the core then sends each one alone. So a driver need not find out which call was at fault.
	// After any other error the outcome of every call is unknown. A later Join or Leave with
	// one of the IDs must then turn the batch away, as it would a late Join.
	Batch(ctx context.Context, calls []LineCall) ([]LineResult, error)
}

// A LineCall is one join or one leave in a batch. Either Join or Leave is nil.
type LineCall struct {
	Path string
	// Join is a first try, and has no Beside.
	Join *JoinRequest
	// Leave is an entry that a join has reported on.
	Leave *Entry
}

// A LineResult answers a [LineCall].
type LineResult struct {
	// Line is the listing that comes with a join.
	Line []Entry
	Err  error
}

// ErrSendAlone says that a batch, or one call in it, took no effect and should be sent alone.
var ErrSendAlone = fmt.Errorf("%w: the call does not suit a batch", ErrUnavailable)
