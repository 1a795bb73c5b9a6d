package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/kit/epochs"
	"github.com/coord/coord/internal/wait"
)

func (l *lease) dir(path string) string { return l.key(path) + "/" }

// seatOf returns the start of the key of this lease's entry with an ID.
func (l *lease) seatOf(dir, id string) string {
	return dir + l.hex + ownMark + strconv.Itoa(l.seats.Take(id)) + "."
}

func (l *lease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	return l.join(ctx, path, req, true)
}

func (l *lease) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	own, err := l.join(ctx, path, req, false)
	if err != nil {
		return driver.Entry{}, err
	}
	return own[0], nil
}

// join returns the whole line, or else the new entry alone.
func (l *lease) join(ctx context.Context, path string, req driver.JoinRequest, whole bool) (line []driver.Entry, err error) {
	defer func() { l.seats.AfterJoin(req, err) }()
	if err := l.prepareTry(ctx, req.Try); err != nil {
		return nil, err
	}
	dir := l.dir(path)
	key := l.seatOf(dir, req.ID) + string(req.Kind)
	if req.Beside != nil {
		key = fmt.Sprintf("%s.%d", key, req.Beside.Token)
	}
	if err := l.seats.Sit(req.ID, key); err != nil {
		return nil, err
	}
	name, shown := key[len(dir):]+"/", span{key: key}
	if whole {
		shown = lineSpan(dir)
	}
	err = l.epoch.Send(func(epoch uint64, round int) error {
		txn := &pb.TxnRequest{
			Compare: []*pb.Compare{l.inEpoch(epoch), createdAt(key, 0)},
			Success: []*pb.RequestOp{put(key, req.Data, l.id), shown.get()},
			Failure: []*pb.RequestOp{span{key: l.epochKey}.get(), shown.get()},
		}
		if req.Beside != nil {
			txn.Compare = append(txn.Compare, createdAt(keyOf(dir, *req.Beside), revisionOf(*req.Beside)))
		}
		sent := time.Now()
		resp, err := l.txnWithSpellings(ctx, txn, dir)
		if errors.Is(err, errFull) {
			return l.undoJoin(ctx, key, err)
		}
		if driverr.InDoubt(err) {
			l.recorder.unanswered(req.ID, sent)
		}
		if err != nil {
			return err
		}
		found := lineOf(dir, resp.Responses[1].GetResponseRange().GetKvs())
		own := slices.IndexFunc(found, func(e driver.Entry) bool { return strings.HasPrefix(e.Name, name) })
		switch {
		case own < 0: // Either the epoch has changed, or the entry to join beside has gone.
			return againOr(ctx, resp, epoch, round, driver.ErrNoEntry)
		case !resp.Succeeded && req.Try == 0: // A stray has the key, and may stand ahead of a holder.
			if err := l.remove(ctx, key, revisionOf(found[own])); err != nil && !errors.Is(err, driver.ErrNoEntry) {
				return err
			}
			return cmp.Or[error](pace(ctx, round), epochs.Again(epoch))
		}
		if err := l.vet(ctx, dir, key, revisionOf(found[own]), resp.Responses[2:]); err != nil {
			return err
		}
		line, found[own].ID = found, req.ID
		l.recorder.joined(req, revisionOf(line[own]), resp.Succeeded)
		return nil
	})
	return line, err
}

func (l *lease) inEpoch(epoch uint64) *pb.Compare { return modifiedAt(l.epochKey, int64(epoch)) }

// againOr takes the answer to a transaction that has failed, and that has read the epoch key first.
// It has the transaction sent again if the epoch has changed, and otherwise returns the other reason.
func againOr(ctx context.Context, resp *pb.TxnResponse, sent uint64, round int, reason error) error {
	if now := uint64(only(resp.Responses[0]).GetModRevision()); now != sent {
		return cmp.Or[error](pace(ctx, round), epochs.Again(now))
	}
	return reason
}

// vet removes a new entry again if its join has shown that the line may not have every holder.
func (l *lease) vet(ctx context.Context, dir, key string, created int64, spellings []*pb.ResponseOp) error {
	objection := cmp.Or(l.checkSpellings(ctx, dir, spellings), l.amnesia.Err())
	if objection == nil {
		return nil
	}
	if err := l.remove(ctx, key, created); err != nil && !errors.Is(err, driver.ErrNoEntry) {
		return fmt.Errorf("take back a join: %s", err.Error()) // The outcome is unknown, whatever err says of the delete.
	}
	return objection
}

// undoJoin takes the doubt out of a join that got errFull, by removing what it may have made.
func (l *lease) undoJoin(ctx context.Context, key string, full error) error {
	if l.removeAny(ctx, key) != nil {
		return full
	}
	return refused(full)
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

// newEpoch turns away the joins and node locks that are on their way.
func (l *lease) newEpoch(ctx context.Context) error {
	resp, err := l.txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{put(l.epochKey, nil, l.id)}})
	if err == nil {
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
	defer func() { l.seats.AfterLeave(e, err) }()
	defer func() { l.recorder.afterLeave(e.ID, err) }()
	dir := l.dir(path)
	if e.Name != "" {
		if !strings.HasPrefix(e.Name, l.hex+ownMark) { // It is another lease's.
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

// remove deletes an entry. If the request comes late, it spares the key's next one.
func (l *lease) remove(ctx context.Context, key string, created int64) error {
	resp, err := l.txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{createdAt(key, created)},
		Success: []*pb.RequestOp{span{key: key}.delete()},
	})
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
