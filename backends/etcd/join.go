package etcd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
	"github.com/coord/coord/internal/kit/epochs"
)

func (l *lease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	return l.joinAlone(ctx, &join{lease: l, req: req, dir: l.dir(path), listing: true})
}

func (l *lease) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	own, err := l.joinAlone(ctx, &join{lease: l, req: req, dir: l.dir(path)})
	if err != nil {
		return driver.Entry{}, err
	}
	return own[0], nil
}

// A join is one try at adding an entry. It has the same steps alone and in a batch.
type join struct {
	lease   *lease
	req     driver.JoinRequest
	dir     string
	listing bool // It is to return the whole line, and not its own entry alone.

	key      string         // set by sit
	line     []driver.Entry // set by see, as are the fields below
	own      int            // the entry's index in line, or -1
	suspects []string       // keys that may be entries under another spelling
}

func (l *lease) joinAlone(ctx context.Context, j *join) (_ []driver.Entry, err error) {
	defer func() { l.seats.AfterJoin(j.req, err) }()
	if err := l.prepareTry(ctx, j.req.Try); err != nil {
		return nil, err
	}
	if err := j.sit(); err != nil {
		return nil, err
	}
	if err := l.epoch.Send(func(epoch uint64, round int) error { return j.sendAlone(ctx, epoch, round) }); err != nil {
		return nil, err
	}
	return j.line, nil
}

func (j *join) sendAlone(ctx context.Context, epoch uint64, round int) error {
	l, sent := j.lease, time.Now()
	resp, err := l.withBareKeys(func(bare bool) (*pb.TxnResponse, error) {
		txn := l.txnInEpoch(epoch)
		j.addTo(txn, bare)
		txn.Failure = append(txn.Failure, txn.Success[:len(txn.Success)-1]...) // the same reads
		return l.txn(ctx, txn)
	})
	switch {
	case errors.Is(err, errFull):
		return j.undo(ctx, err)
	case err != nil:
		j.failed(err, sent)
		return err
	case resp.Succeeded:
		j.seeMade(resp.Responses, resp.Header.GetRevision())
		return j.admit(ctx, madeAlone)
	}
	j.see(resp.Responses[1:])
	switch {
	case j.own < 0: // Either the epoch has changed, or the entry to join beside has gone.
		return againOr(ctx, resp, epoch, round, driver.ErrNoEntry)
	case j.req.Try == 0: // A stray has the key, and may stand ahead of a holder.
		return cmp.Or[error](j.remove(ctx), pace(ctx, round), epochs.Again(epoch))
	}
	return j.admit(ctx, madeEarlier)
}

// sit chooses the entry's key.
func (j *join) sit() error {
	j.key = j.lease.seatOf(j.dir, j.req.ID) + string(j.req.Kind)
	if j.req.Beside != nil {
		j.key = fmt.Sprintf("%s.%d", j.key, j.req.Beside.Token)
	}
	return j.lease.seats.Sit(j.req.ID, j.key)
}

// addTo has a transaction make the entry. The reads come before the put: a free line is then
// an empty range, which the server answers from its index alone.
func (j *join) addTo(txn *pb.TxnRequest, bare bool) {
	txn.Compare = append(txn.Compare, createdAt(j.key, 0))
	if beside := j.req.Beside; beside != nil {
		txn.Compare = append(txn.Compare, createdAt(keyOf(j.dir, *beside), revisionOf(*beside)))
	}
	if j.listing {
		txn.Success = append(txn.Success, withTrailing(j.dir).get())
	} else {
		txn.Success = append(txn.Success, span{key: j.key}.get(), lineSpan(j.dir+"/").getKeys())
	}
	if bare {
		txn.Success = append(txn.Success, withTrailing(j.dir[1:]).getKeys())
	}
	txn.Success = append(txn.Success, put(j.key, j.req.Data, j.lease.id))
}

// seeMade takes the answers to the join's steps in a transaction that has succeeded at a revision.
func (j *join) seeMade(answers []*pb.ResponseOp, revision int64) {
	j.see(answers, &mvccpb.KeyValue{Key: []byte(j.key), Value: bytes.Clone(j.req.Data), Lease: j.lease.id, CreateRevision: revision})
}

// see takes the answers to the join's reads, and the key that was made after them, if there is one.
func (j *join) see(answers []*pb.ResponseOp, made ...*mvccpb.KeyValue) {
	name := j.key[len(j.dir):] + "/"
	j.line = lineOf(j.dir, append(made, answers[0].GetResponseRange().GetKvs()...))
	j.own = slices.IndexFunc(j.line, func(e driver.Entry) bool { return strings.HasPrefix(e.Name, name) })
	j.suspects = suspectsIn(answers, j.dir)
}

// admit keeps the entry, or removes it again if the join has shown that the line may not have every holder.
func (j *join) admit(ctx context.Context, from origin) error {
	l := j.lease
	if objection := cmp.Or(l.checkSpellings(ctx, j.dir, j.suspects), l.amnesia.Err()); objection != nil {
		if err := j.remove(ctx); err != nil {
			return fmt.Errorf("take back a join: %s", err.Error()) // The outcome is unknown, whatever err says of the delete.
		}
		return objection
	}
	j.line[j.own].ID = j.req.ID
	l.recorder.joined(j.req, j.key, revisionOf(j.line[j.own]), from)
	return nil
}

// remove deletes the entry that the join has seen at its key, unless that has gone.
func (j *join) remove(ctx context.Context) error {
	if err := j.lease.remove(ctx, j.key, revisionOf(j.line[j.own])); !errors.Is(err, driver.ErrNoEntry) {
		return err
	}
	return nil
}

// failed takes the error of a request that had the join in it.
func (j *join) failed(err error, sent time.Time) {
	if driverr.InDoubt(err) {
		j.lease.recorder.unanswered(j.req.ID, sent)
	}
}

// undo takes the doubt out of errFull, by removing what the join may have made.
func (j *join) undo(ctx context.Context, full error) error {
	if j.lease.removeAny(ctx, j.key) != nil {
		return full
	}
	return refused(full)
}
