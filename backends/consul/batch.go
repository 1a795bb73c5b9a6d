package consul

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
)

// A batch is one transaction: the check of the epoch if it has a join, and then the steps that each call would send alone.

const (
	// maxTxnBytes is the largest request that an agent takes by default.
	maxTxnBytes = 512 << 10
	// stepBytes is more than a step takes in JSON, apart from its namespace, path and value.
	stepBytes = 512
	// escapedBytes is the most that one byte of a key takes in JSON.
	escapedBytes = len(`\u003c`)
)

func (l *lease) BatchLimit(call driver.LineCall) int {
	const own = 2 // A join makes its entry and lists the line. A leave checks its entry and deletes it.
	switch {
	case call.Join == nil:
		return l.batchLimit(call.Path, own, nil)
	case isReserved(call.Path):
		return l.batchLimit(call.Path, own, call.Join.Data)
	case l.mayGrant() != nil:
		return 0
	}
	spellings := strings.Count(l.cfg.Namespace, "/") + strings.Count(call.Path, "/") - 1
	return l.batchLimit(call.Path, own+spellings+len(l.foreignKeys(call.Path, call.Join.Kind)), call.Join.Data)
}

// batchLimit returns how many calls fit beside the check of the epoch, if each has so many steps and one value.
func (l *lease) batchLimit(path string, steps int, value []byte) int {
	perStep := stepBytes + escapedBytes*(len(l.cfg.Namespace)+len(path))
	return min((maxOps-1)/steps, (maxTxnBytes-perStep)/(steps*perStep+2*len(value)))
}

// A share is one call's part of a batch.
type share struct {
	steps  []op // The first has the entry as its result. There are none if the call must go alone.
	checks []op // for foreign holders
	isJoin bool
	// finish takes the results of the steps, once the transaction has been applied.
	finish func(context.Context, api.KVPairs) ([]driver.Entry, error)
	result *driver.LineResult
}

func (s share) size() int { return len(s.steps) + len(s.checks) }

func (l *lease) joinShare(path string, req driver.JoinRequest) share {
	if !isReserved(path) && l.mayGrant() != nil { // A wait has begun since BatchLimit was asked.
		return share{}
	}
	j, began := l.newJoin(path, req, true), time.Now()
	steps, err := j.steps()
	if err != nil {
		return share{}
	}
	return share{isJoin: true, steps: steps, checks: l.guesses.checks(j.foreign), finish: func(ctx context.Context, results api.KVPairs) ([]driver.Entry, error) {
		l.looks.took(j.foreign, began)
		return j.finish(ctx, results[1:], nil)
	}}
}

func (l *lease) leaveShare(path string, e driver.Entry) share {
	return share{steps: l.leaveSteps(path, e), finish: func(ctx context.Context, results api.KVPairs) ([]driver.Entry, error) {
		l.left(ctx, path, e, results[0])
		return nil, nil
	}}
}

func (l *lease) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	return l.batch(ctx, calls, l.leaveShare)
}

func (l *lease) batch(ctx context.Context, calls []driver.LineCall, leaveShare func(string, driver.Entry) share) ([]driver.LineResult, error) {
	results := make([]driver.LineResult, len(calls))
	shares := make([]share, 0, len(calls))
	for i, call := range calls {
		var s share
		if call.Join != nil {
			s = l.joinShare(call.Path, *call.Join)
		} else {
			s = leaveShare(call.Path, *call.Leave)
		}
		results[i].Err = driver.ErrSendAlone // until its share has been applied
		if s.result = &results[i]; s.size() > 0 {
			shares = append(shares, s)
		}
	}

	// Consul names every step that has failed, so the blameless calls can stay together.
	blameless, err := l.sendShares(ctx, shares)
	if err == nil {
		_, err = l.sendShares(ctx, blameless)
	}
	for i, call := range calls {
		if outcome := cmp.Or(err, results[i].Err); call.Join != nil {
			l.seats.AfterJoin(*call.Join, outcome)
		} else {
			l.seats.AfterLeave(*call.Leave, outcome)
		}
	}
	if err != nil {
		return nil, err
	}
	return results, nil
}

// sendShares applies all the shares and sets their results. If some steps fail, it applies
// nothing, and returns the shares that had none of those steps.
func (l *lease) sendShares(ctx context.Context, shares []share) (blameless []share, err error) {
	if len(shares) == 0 {
		return nil, nil
	}
	ops := make([]op, 0, maxOps)
	for _, s := range shares {
		ops = append(append(ops, s.steps...), s.checks...)
	}
	txn, first := l.txn, 0
	if slices.ContainsFunc(shares, func(s share) bool { return s.isJoin }) { // A late leave does no harm.
		txn, first = l.txnInEpoch, 1
	}
	pairs, err := txn(ctx, ops...)
	if err == nil {
		return nil, finishShares(ctx, shares, pairs)
	}
	if !failedAt(err, first, first+len(ops)) {
		return nil, err
	}
	for _, s := range shares {
		if failedAt(err, first, first+s.size()) {
			l.guesses.correct(s.checks, first+len(s.steps), err)
		} else {
			blameless = append(blameless, s)
		}
		first += s.size()
	}
	return blameless, nil
}

// finishShares gives each share its part of a transaction's results. That part starts with the
// share's entry, which no earlier share has read, since each is on another path.
func finishShares(ctx context.Context, shares []share, pairs api.KVPairs) error {
	parts := make([]api.KVPairs, len(shares))
	for i, s := range slices.Backward(shares) {
		start := resultOf(s.steps[0], pairs)
		if start < 0 {
			return errors.New("the answer to a transaction has its results out of order")
		}
		pairs, parts[i] = pairs[:start], pairs[start:]
	}
	for i, s := range shares {
		s.result.Line, s.result.Err = s.finish(ctx, parts[i])
	}
	return nil
}

// BatchLimit counts the steps that give up a native lock.
func (n *nativeLease) BatchLimit(call driver.LineCall) int {
	if call.Join != nil {
		return n.lease.BatchLimit(call)
	}
	if steps := n.leaveShare(call.Path, *call.Leave).size(); steps > 0 {
		return n.batchLimit(call.Path, steps, nil)
	}
	return 0
}

func (n *nativeLease) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	return n.batch(ctx, calls, n.leaveShare)
}

func (n *nativeLease) leaveShare(path string, e driver.Entry) share {
	switch modified, tried := n.recall(e); {
	case !tried:
		return n.lease.leaveShare(path, e)
	case modified == 0: // Only a read can tell whether the entry has the native lock.
		return share{}
	default:
		return share{steps: n.unlockSteps(path, e, modified), finish: func(ctx context.Context, results api.KVPairs) ([]driver.Entry, error) {
			n.left(ctx, path, e, results[0])
			n.forget(e)
			return nil, nil
		}}
	}
}
