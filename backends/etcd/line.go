package etcd

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/epochs"
	"github.com/coord/coord/internal/wait"
)

func (l *lease) dir(path string) string { return l.key(path) + "/" }

// seatOf returns the start of the key of this lease's entry with an ID.
func (l *lease) seatOf(dir, id string) string {
	return dir + l.hex + ownMark + strconv.Itoa(l.seats.Take(id)) + "."
}

// txnInEpoch starts a transaction that applies only in an epoch, and otherwise reads the epoch key.
func (l *lease) txnInEpoch(epoch uint64) *pb.TxnRequest {
	return &pb.TxnRequest{
		Compare: []*pb.Compare{modifiedAt(l.epochKey, int64(epoch))},
		Failure: []*pb.RequestOp{span{key: l.epochKey}.get()},
	}
}

// againOr takes the answer to a transaction that has failed, and that has read the epoch key first.
// It has the transaction sent again if the epoch has changed, and otherwise returns the other reason.
func againOr(ctx context.Context, resp *pb.TxnResponse, sent uint64, round int, reason error) error {
	if now := uint64(only(resp.Responses[0]).GetModRevision()); now != sent {
		return cmp.Or[error](pace(ctx, round), epochs.Again(now))
	}
	return reason
}

// only returns the key that a get has found, or nil.
func only(op *pb.ResponseOp) *mvccpb.KeyValue {
	if kvs := op.GetResponseRange().GetKvs(); len(kvs) > 0 {
		return kvs[0]
	}
	return nil
}

// prepareTry readies the lease for a request that gives it a key, after so many whose
// outcome is unknown.
func (l *lease) prepareTry(ctx context.Context, try int) error {
	if err := cmp.Or(l.amnesia.Await(ctx), l.clusters.Err()); err != nil {
		return err
	}
	if err := l.requireGrant(ctx); err != nil || try == 0 {
		return err
	}
	err := l.newEpoch(ctx)
	if errors.Is(err, errFull) {
		return refused(err)
	}
	return driver.NotApplied(err)
}

// newEpoch turns away the joins and node locks that the lease has given up on, unless an earlier call has.
func (l *lease) newEpoch(ctx context.Context) error {
	label := l.epoch.Label()
	resp, err := l.txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{hasValue(l.epochKey, label)},
		Success: []*pb.RequestOp{span{key: l.epochKey}.get()},
		Failure: []*pb.RequestOp{put(l.epochKey, label, l.id)},
	})
	switch {
	case err != nil:
	case resp.Succeeded:
		l.epoch.Begin(uint64(only(resp.Responses[0]).GetModRevision()))
	default:
		l.epoch.Begin(uint64(resp.Header.GetRevision()))
	}
	return err
}

func (l *lease) List(ctx context.Context, path string, _ int) ([]driver.Entry, error) {
	dir := l.dir(path)
	resp, err := l.read(ctx, lineSpan(dir).request())
	return lineOf(dir, resp.GetKvs()), err
}

func (l *lease) Leave(ctx context.Context, path string, e driver.Entry) (err error) {
	defer func() { l.afterLeave(e, err) }()
	dir := l.dir(path)
	if e.Name != "" {
		if !l.owns(e) {
			return driver.ErrNoEntry
		}
		return l.remove(ctx, keyOf(dir, e), revisionOf(e))
	}
	if l.late.pending() { // No join has been sent.
		return driver.ErrNoEntry
	}
	// A full database starts no new epoch, but the entry should go all the same.
	// The call is to be repeated, since the join could still land once there is room.
	epochErr := l.newEpoch(ctx)
	resp, err := l.read(ctx, under(l.seatOf(dir, e.ID)).request())
	if err != nil || len(resp.Kvs) == 0 {
		return cmp.Or(epochErr, err, driver.ErrNoEntry)
	}
	return cmp.Or(epochErr, l.remove(ctx, string(resp.Kvs[0].Key), resp.Kvs[0].CreateRevision))
}

func (l *lease) owns(e driver.Entry) bool { return strings.HasPrefix(e.Name, l.hex+ownMark) }

// afterLeave forgets an entry if the result of a leave shows that it has gone.
func (l *lease) afterLeave(e driver.Entry, err error) {
	l.recorder.afterLeave(e.ID, err) // It comes first, since the seat's next entry may have the same key.
	l.seats.AfterLeave(e, err)
}

// addRemoval has a transaction delete an entry. If the request comes late, it spares the key's next entry.
func addRemoval(txn *pb.TxnRequest, key string, created int64) {
	txn.Compare = append(txn.Compare, createdAt(key, created))
	txn.Success = append(txn.Success, span{key: key}.delete())
}

func (l *lease) remove(ctx context.Context, key string, created int64) error {
	txn := &pb.TxnRequest{}
	addRemoval(txn, key, created)
	resp, err := l.txn(ctx, txn)
	if err == nil && !resp.Succeeded {
		return driver.ErrNoEntry
	}
	return err
}

func (l *lease) WatchLine(ctx context.Context, path string) (driver.Signal, error) {
	signal, fire := wait.NewSignal()
	return signal, l.watchOnce(ctx, lineSpan(l.dir(path)), comesOrGoes, fire)
}

func comesOrGoes(e *mvccpb.Event) bool {
	return e.Type == mvccpb.Event_DELETE || e.Kv.CreateRevision == e.Kv.ModRevision
}

func anyChange(*mvccpb.Event) bool { return true }

func (l *lease) SetEntryData(ctx context.Context, path string, e driver.Entry, data []byte) error {
	key := keyOf(l.dir(path), e)
	resp, err := l.txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{createdAt(key, revisionOf(e))},
		Success: []*pb.RequestOp{put(key, data, keepLease)},
	})
	switch {
	case errors.Is(err, errFull):
		return l.settleFull(ctx, err, differsFrom(key, data))
	case err == nil && !resp.Succeeded:
		return driver.ErrNoEntry
	}
	return err
}

func (l *lease) WatchEntryData(ctx context.Context, path string, e driver.Entry) ([]byte, driver.Signal, error) {
	key := span{key: keyOf(l.dir(path), e)}
	signal, fire := wait.NewSignal()
	if err := l.watchOnce(ctx, key, anyChange, fire); err != nil {
		return nil, nil, err
	}
	resp, err := l.read(ctx, key.request())
	if err != nil {
		return nil, nil, err
	}
	if len(resp.Kvs) == 0 || resp.Kvs[0].CreateRevision != revisionOf(e) {
		return nil, nil, driver.ErrNoEntry
	}
	return resp.Kvs[0].Value, signal, nil
}
