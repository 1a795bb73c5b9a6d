package etcd

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/coord/coord/driver"
)

// A batch is one transaction with the conditions and the steps of all its calls, so it applies
// whole or not at all. A condition fails only for a stray, or for an entry that has been removed.
// Those are too rare to be worth a nested transaction for each call.
type batch struct {
	lease   *lease
	calls   []driver.LineCall
	results []driver.LineResult // A call that has an error here before the request is left out of it.
	joins   []join              // by the call's index
	bare    bool                // The joins read the keys that lack a leading slash.
}

func (l *lease) BatchLimit(call driver.LineCall) int {
	if call.Join != nil && !l.canJoinAtOnce() {
		return 0
	}
	return l.room.fits(l.sizeOf(call))
}

// sizeOf returns about the most that a call adds to a transaction.
func (l *lease) sizeOf(call driver.LineCall) size {
	const nameAndFraming = 80
	key := len(l.cfg.Namespace) + len(call.Path) + nameAndFraming
	if call.Join == nil {
		return size{steps: 1, bytes: 2 * key}
	}
	return size{steps: 3, bytes: 6*key + len(call.Join.Data)}
}

// canJoinAtOnce reports whether prepareTry has nothing to do for a first try.
func (l *lease) canJoinAtOnce() bool {
	return l.amnesia.Err() == nil && l.clusters.Err() == nil && !l.late.pending()
}

func (l *lease) Batch(ctx context.Context, calls []driver.LineCall) ([]driver.LineResult, error) {
	b := l.newBatch(calls)
	err := l.epoch.Send(func(epoch uint64, round int) error { return b.send(ctx, epoch, round) })
	for i, call := range calls {
		if err := cmp.Or(err, b.results[i].Err); call.Join != nil {
			l.seats.AfterJoin(*call.Join, err)
		} else {
			l.afterLeave(*call.Leave, err)
		}
	}
	if err != nil {
		return nil, err
	}
	return b.results, nil
}

func (l *lease) newBatch(calls []driver.LineCall) *batch {
	b := &batch{
		lease: l, calls: calls, bare: !l.rootedOnly.Load(),
		results: make([]driver.LineResult, len(calls)), joins: make([]join, len(calls)),
	}
	canJoin := l.canJoinAtOnce()
	for i, call := range calls {
		switch {
		case call.Join != nil && canJoin:
			b.joins[i] = join{lease: l, req: *call.Join, dir: l.dir(call.Path), listing: true}
			b.results[i].Err = b.joins[i].sit()
		case call.Join != nil:
			b.results[i].Err = driver.ErrSendAlone
		case !l.owns(*call.Leave):
			b.results[i].Err = driver.ErrNoEntry
		}
	}
	return b
}

// members yields the index of each call that is in the request, and its join, which is nil for a leave.
func (b *batch) members(yield func(int, *join) bool) {
	for i, call := range b.calls {
		j := &b.joins[i]
		if call.Join == nil {
			j = nil
		}
		if b.results[i].Err == nil && !yield(i, j) {
			return
		}
	}
}

func (b *batch) hasJoin() bool {
	for _, j := range b.members {
		if j != nil {
			return true
		}
	}
	return false
}

func (b *batch) send(ctx context.Context, epoch uint64, round int) error {
	l := b.lease
	txn, ends := &pb.TxnRequest{}, make([]int, len(b.calls))
	if b.hasJoin() { // A late leave does no harm.
		txn = l.txnInEpoch(epoch)
	}
	epochChecks := len(txn.Compare)
	for i, j := range b.members {
		if call := b.calls[i]; j != nil {
			j.addTo(txn, b.bare)
		} else {
			addRemoval(txn, keyOf(l.dir(call.Path), *call.Leave), revisionOf(*call.Leave))
		}
		ends[i] = len(txn.Success)
	}
	if len(txn.Success) == 0 {
		return nil
	}
	sent := time.Now()
	resp, err := l.txn(ctx, txn)
	switch {
	case errors.Is(err, errFull):
		return b.settleFull(ctx, err, txn.Compare[epochChecks:])
	case err != nil:
		l.room.learn(txn, err)
		for _, j := range b.members {
			if j != nil {
				j.failed(err, sent)
			}
		}
		return err
	case !resp.Succeeded && epochChecks == 0:
		return driver.ErrSendAlone
	case !resp.Succeeded:
		return againOr(ctx, resp, epoch, round, driver.ErrSendAlone)
	}
	b.admit(ctx, resp, ends)
	return nil
}

// admit gives each join its result. The answers to a call's steps end at its index in ends.
func (b *batch) admit(ctx context.Context, resp *pb.TxnResponse, ends []int) {
	var asking sync.WaitGroup
	defer asking.Wait()
	start := 0
	for i, j := range b.members {
		answers := resp.Responses[start:ends[i]]
		if start = ends[i]; j == nil {
			continue
		}
		j.seeMade(answers, resp.Header.GetRevision())
		if result := &b.results[i]; len(j.suspects) == 0 && b.lease.amnesia.Err() == nil {
			*result = j.resultInBatch(ctx)
		} else { // It has more requests to make.
			asking.Go(func() { *result = j.resultInBatch(ctx) })
		}
	}
}

func (j *join) resultInBatch(ctx context.Context) driver.LineResult {
	if err := j.admit(ctx, madeInBatch); err != nil {
		return driver.LineResult{Err: err}
	}
	return driver.LineResult{Line: j.line}
}

// settleFull takes the doubt out of errFull as far as it can. If the batch may have been applied,
// its joins are undone, and its leaves stay in doubt.
func (b *batch) settleFull(ctx context.Context, full error, conditions []*pb.Compare) error {
	if err := b.lease.settleFull(ctx, full, conditions...); errors.Is(err, driver.ErrRefused) {
		return err
	}
	var undoing sync.WaitGroup
	defer undoing.Wait()
	for i, j := range b.members {
		if j == nil {
			b.results[i].Err = full
		} else {
			undoing.Go(func() { b.results[i].Err = j.undo(ctx, full) })
		}
	}
	return nil
}
